//! The terminal in raw mode, with rows at the bottom that are drawn anew for each frame.

use std::io::{self, IsTerminal, Write};

use console::{Term, measure_text_width, truncate_str};
use rustix::termios::{OptionalActions, OutputModes, Termios, tcgetattr, tcsetattr};

const MARK_PASTES: &str = "\x1b[?2004h";
const STOP_MARKING_PASTES: &str = "\x1b[?2004l";
/// Terminals that know these show a frame only when it is whole.
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
/// Saves the title, sets ours and rings.
const CALL: &str = "\x1b[22;2t\x1b]2;rejoin needs you\x1b\\\x07";
/// A terminal that cannot restore a title is left with none.
const END_CALL: &str = "\x1b]2;\x1b\\\x1b[23;2t";

pub fn is_usable() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb
}

/// Rows, and the columns that are safe to fill.
pub fn size() -> (usize, usize) {
    let (rows, columns) = Term::stdout().size();
    (usize::from(rows).max(4), usize::from(columns).max(12) - 1)
}

/// Dropping it puts the terminal back as it was.
pub struct Screen {
    original: Termios,
    /// The width of each live row above the cursor. A terminal that is made narrower folds them.
    above: Vec<usize>,
    column: usize,
    is_calling: bool,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let screen = Self {
            original: tcgetattr(io::stdin())?,
            above: Vec::new(),
            column: 0,
            is_calling: false,
        };
        screen.make_raw()?;
        Ok(screen)
    }

    /// Replaces the live rows. The cursor is given as a row of `live`, and a column.
    pub fn draw(
        &mut self,
        settled: &str,
        live: &[String],
        (row, column): (usize, usize),
    ) -> io::Result<()> {
        let (height, width) = size();
        let mut frame = BEGIN_FRAME.to_owned();
        let folded = self
            .above
            .iter()
            .map(|used| used.div_ceil(width + 1).max(1));
        frame += &up(folded.sum::<usize>() + self.column / (width + 1));
        frame += "\r\x1b[J";
        frame += settled;
        // The cursor cannot go back to a row that has left the screen.
        let first = live.len().saturating_sub(height - 1).min(row);
        let shown = live.iter().skip(first).take(height - 1);
        let shown: Vec<_> = shown.map(|line| truncate_str(line, width, "…")).collect();
        frame += &shown.join("\n");
        frame += &up(shown.len().saturating_sub(row - first + 1));
        frame += &format!("\x1b[{}G{END_FRAME}", column + 1);
        let above = shown.iter().take(row - first);
        self.above = above.map(|line| measure_text_width(line)).collect();
        self.column = column;
        write(&frame)
    }

    /// Rings once, and says so in the title for as long as the person is needed.
    pub fn call_person(&mut self, is_needed: bool) -> io::Result<()> {
        match (
            std::mem::replace(&mut self.is_calling, is_needed),
            is_needed,
        ) {
            (false, true) => write(CALL),
            (true, false) => write(END_CALL),
            _ => Ok(()),
        }
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.draw("", &[], (0, 0))?;
        write("\x1b[H\x1b[2J")
    }

    /// Ctrl-Z. It returns when the shell brings the process back.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.draw("", &[], (0, 0))?;
        self.restore()?;
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        self.make_raw()
    }

    fn make_raw(&self) -> io::Result<()> {
        let mut raw = self.original.clone();
        raw.make_raw();
        raw.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        write(MARK_PASTES)
    }

    fn restore(&mut self) -> io::Result<()> {
        tcsetattr(io::stdin(), OptionalActions::Drain, &self.original)?;
        self.call_person(false)?;
        write(STOP_MARKING_PASTES)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _the_terminal_may_be_gone = self.restore();
    }
}

fn up(rows: usize) -> String {
    match rows {
        0 => String::new(),
        rows => format!("\x1b[{rows}A"),
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

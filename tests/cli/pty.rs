//! A command on a pseudo-terminal, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, ExitStatus};

use rejoin::crossbeam_channel::{Receiver, unbounded};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::world::{PATIENCE, Reaped};

const ROWS: u16 = 100;
const COLUMNS: u16 = 80;

pub struct Terminal {
    pub child: Reaped,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    pub emulator: vt100::Parser,
    pub raw: Vec<u8>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        grantpt(&keyboard).and(unlockpt(&keyboard)).unwrap();
        let size = Winsize {
            ws_row: ROWS,
            ws_col: COLUMNS,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&keyboard, size).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let tty = || rustix::fs::open(&name, flags, Mode::empty()).unwrap();
        command.env("TERM", "xterm-256color").env_remove("NO_COLOR");
        command.stdin(tty()).stdout(tty()).stderr(tty());
        let child = Reaped(command.spawn().unwrap());
        let ((sender, output), mut display) = (unbounded(), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                drop(sender.send(bytes[..count].to_vec()));
            }
        });
        Self {
            child,
            keyboard,
            output,
            emulator: vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0),
            raw: Vec::new(),
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn paste(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    /// Waits for the text, and returns the screen.
    pub fn sees(&mut self, text: &str) -> String {
        loop {
            let screen = self.emulator.screen().contents();
            if screen.contains(text) {
                return screen;
            }
            let Ok(bytes) = self.output.recv_timeout(PATIENCE) else {
                panic!("{text:?} never appeared in:\n{screen}");
            };
            self.emulator.process(&bytes);
            self.raw.extend(bytes);
        }
    }

    pub fn colour_of(&self, text: &str) -> vt100::Color {
        let screen = self.emulator.screen();
        let mut rows = (0..).zip(screen.rows(0, COLUMNS));
        let place = rows
            .find_map(|(row, line)| Some((row, line[..line.find(text)?].chars().count() as u16)));
        let (row, column) = place.unwrap();
        screen.cell(row, column).unwrap().fgcolor()
    }

    /// Waits for the end, which must leave the terminal as it was.
    pub fn ends(mut self) -> ExitStatus {
        let status = self.child.0.wait().unwrap();
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        status
    }
}

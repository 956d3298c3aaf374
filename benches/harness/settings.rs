//! The command line.

use std::path::PathBuf;
use std::sync::OnceLock;

use tempfile::TempDir;

use super::{Case, Result, ensure};

const USAGE: &str = "\
Arguments: [CASE[/CONTENDER]]... [--rounds N] [--scale X] [--dir DIR] [--json FILE] [--svg FILE]

  --rounds N   how often each contender runs (9)
  --scale X    multiplies every count of records (1)
  --dir DIR    where the files go; it should be on a real disk (beside this program)
  --json FILE  where every round's figures go (results.json in DIR)
  --svg FILE   where the percentile curves go (latency.svg in DIR)

Cases:";

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub struct Settings {
    filters: Vec<String>,
    pub rounds: usize,
    pub scale: f64,
    pub dir: PathBuf,
    pub json: Option<PathBuf>,
    pub svg: Option<PathBuf>,
}

impl Settings {
    pub fn selects(&self, case: &str, contender: &str) -> bool {
        self.filters.is_empty()
            || self
                .filters
                .iter()
                .any(|filter| matches(filter, case, contender))
    }
}

fn matches(filter: &str, case: &str, contender: &str) -> bool {
    filter == case || filter.split_once('/') == Some((case, contender))
}

pub fn parse(cases: &[Case]) -> Result<&'static Settings> {
    let dir = std::env::current_exe()?.with_file_name("bench-data");
    let mut settings = Settings {
        filters: Vec::new(),
        rounds: 9,
        scale: 1.0,
        dir,
        json: None,
        svg: None,
    };
    let mut arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    while let Some(argument) = arguments.next() {
        let mut value = || {
            arguments
                .next()
                .ok_or_else(|| format!("{argument} needs a value"))
        };
        let names = |case: &Case| {
            case.contenders
                .iter()
                .any(|(name, _)| matches(&argument, case.name, name))
        };
        match argument.as_str() {
            "--rounds" => settings.rounds = value()?.parse()?,
            "--scale" => settings.scale = value()?.parse()?,
            "--dir" => settings.dir = value()?.into(),
            "--json" => settings.json = Some(value()?.into()),
            "--svg" => settings.svg = Some(value()?.into()),
            "--help" | "-h" => {
                println!("{USAGE}");
                cases
                    .iter()
                    .for_each(|case| println!("  {:14} {}", case.name, case.title));
                std::process::exit(0);
            }
            _ if cases.iter().any(names) => settings.filters.push(argument),
            _ => return Err(format!("`{argument}` is no case and no option; try --help").into()),
        }
    }
    ensure(
        settings.rounds > 0 && settings.scale > 0.0,
        "--rounds and --scale must be above zero",
    )?;
    std::fs::create_dir_all(&settings.dir)?;
    settings.dir = settings.dir.canonicalize()?;
    Ok(SETTINGS.get_or_init(|| settings))
}

fn settings() -> &'static Settings {
    SETTINGS
        .get()
        .expect("the command line is parsed before any case runs")
}

pub fn scaled(count: usize) -> usize {
    (count as f64 * settings().scale).ceil() as usize
}

pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(&settings().dir)?)
}

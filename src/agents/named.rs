//! Agents' commands and flags by name, in a TOML file that people may also edit.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use toml_edit::{Array, Document, DocumentMut, Item, Key, Table, value};

use crate::error::{Error, Result};

const LONGEST_NAME: usize = 64;

/// A command and its flags, under a name. It has no environment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NamedAgent {
    /// 1 to 64 letters, digits and characters of `_-.`, the first of which is none of the latter.
    pub name: String,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The flags of whatever hosts it, as on a command line.
    pub flags: Vec<String>,
}

impl NamedAgent {
    /// Fails if the name is not one, or the command is empty.
    pub fn new(name: &str, command: Vec<String>, flags: Vec<String>) -> Result<Self> {
        let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(is_allowed)
            || name.chars().count() > LONGEST_NAME
        {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name an agent: use up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`, and begin with a letter or a digit"
            )));
        }
        if command.first().is_none_or(String::is_empty) {
            return Err(Error::Invalid(format!("the agent `{name}` has no command")));
        }
        Ok(Self {
            name: name.to_owned(),
            command,
            flags,
        })
    }
}

/// The file `agents.toml` of a data directory. It is read anew for each call, and a change keeps
/// its comments and order.
///
/// ```
/// use rejoin::agents::{NamedAgent, NamedAgents};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let agents = NamedAgents::of(dir.path());
/// agents.add(&NamedAgent::new("oc", vec!["opencode".into(), "acp".into()], Vec::new())?)?;
/// assert_eq!(agents.get("oc")?.command, ["opencode", "acp"]);
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct NamedAgents {
    dir: PathBuf,
}

impl NamedAgents {
    /// Neither the directory nor the file need exist.
    pub fn of(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// Where the file is.
    pub fn path(&self) -> PathBuf {
        self.dir.join("agents.toml")
    }

    /// Each entry, in the file's order. One that is malformed spoils no other.
    pub fn list(&self) -> Result<Vec<Result<NamedAgent>>> {
        let file = self.read()?;
        Ok(Vec::from_iter(
            file.iter()
                .map(|(name, item)| self.entry(&file, name, item)),
        ))
    }

    /// Whether there is an entry of this name, malformed or not.
    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.read()?.contains_key(name))
    }

    /// The agent of this name. The error for an unknown one names those that there are.
    pub fn get(&self, name: &str) -> Result<NamedAgent> {
        let file = self.read()?;
        let item = file.get(name).ok_or_else(|| unknown(name, &file))?;
        self.entry(&file, name, item)
    }

    /// Stores the agent. Returns whether it took the place of another of its name.
    pub fn add(&self, agent: &NamedAgent) -> Result<bool> {
        let agent = NamedAgent::new(&agent.name, agent.command.clone(), agent.flags.clone())?;
        self.change(|file| {
            let mut table = Table::new();
            table["command"] = value(Array::from_iter(&agent.command));
            if !agent.flags.is_empty() {
                table["flags"] = value(Array::from_iter(&agent.flags));
            }
            if let Some(earlier) = file.get(&agent.name).and_then(Item::as_table) {
                *table.decor_mut() = earlier.decor().clone();
                table.set_position(earlier.position());
            }
            Ok(file.insert(&agent.name, Item::Table(table)).is_some())
        })
    }

    /// Fails if there is no agent of this name.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.change(|file| match file.remove(name) {
            Some(_) => Ok(()),
            None => Err(unknown(name, file)),
        })
    }

    fn read(&self) -> Result<Document<String>> {
        let path = self.path();
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| Error::io(format!("read {}", path.display()), error))?,
        };
        // The parser's own report quotes the line, which may hold a secret.
        Document::parse(text.clone()).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            self.flaw(&text, at, error.message())
        })
    }

    fn flaw(&self, text: &str, at: usize, what: &str) -> Error {
        let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
        Error::Invalid(format!("{}, line {line}: {what}", self.path().display()))
    }

    fn entry(&self, file: &Document<String>, name: &str, item: &Item) -> Result<NamedAgent> {
        let flaw = |key: Option<&Key>, what: &str| {
            let at = key.and_then(Key::span).map_or(0, |span| span.start);
            self.flaw(file.raw(), at, what)
        };
        let Some(table) = item.as_table_like() else {
            let what = format!("`{name}` must be a table, as in `[NAME]` and then `command = […]`");
            return Err(flaw(file.key(name), &what));
        };
        let (mut command, mut flags) = (Vec::new(), Vec::new());
        for (key, item) in table.iter() {
            let wrong = |what: &str| flaw(table.key(key), &format!("`{key}` of `{name}` {what}"));
            let field = match key {
                "command" => &mut command,
                "flags" => &mut flags,
                _ => return Err(wrong("is unknown; an agent has `command` and `flags`")),
            };
            *field = words(item).ok_or_else(|| {
                wrong("must be a list of strings, or one string that is quoted as in a shell")
            })?;
        }
        NamedAgent::new(name, command, flags).map_err(|why| flaw(file.key(name), &why.to_string()))
    }

    fn change<T>(&self, change: impl FnOnce(&mut DocumentMut) -> Result<T>) -> Result<T> {
        let failed = |error| Error::io(format!("write {}", self.path().display()), error);
        let _alone = self.lock().map_err(failed)?;
        let mut file = self.read()?.into_mut();
        let result = change(&mut file)?;
        replace(&self.path(), file.to_string().trim_start()).map_err(failed)?;
        Ok(result)
    }

    fn lock(&self) -> io::Result<File> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        let lock = create_private(&self.dir.join(".agents.lock"))?;
        lock.lock().map(|()| lock)
    }
}

fn unknown(name: &str, file: &Table) -> Error {
    let known = Vec::from_iter(file.iter().map(|(name, _)| name)).join(", ");
    Error::Invalid(match known.is_empty() {
        true => format!("no agent is named `{name}`"),
        false => format!("no agent is named `{name}`; there are: {known}"),
    })
}

fn words(item: &Item) -> Option<Vec<String>> {
    if let Some(line) = item.as_str() {
        return shlex::split(line);
    }
    let word = |word: &toml_edit::Value| {
        let number = || Some(word.as_integer()?.to_string());
        word.as_str().map(str::to_owned).or_else(number)
    };
    item.as_array()?.iter().map(word).collect()
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path)
}

/// A reader sees the old text or the new, also after a power cut. A symbolic link stays one.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = path.with_file_name(".agents.new");
    let mut file = create_private(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, &path)?;
    path.parent()
        .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

//! Writes a session as one file.

use std::io::Write;

use sha2::{Digest, Sha256};

use super::line::{self, Header};
use super::seal;
use crate::access::PrivateKey;
use crate::error::{Error, Result};
use crate::host::redaction::{Edits, Secrets, find};
use crate::host::sessions::Host;
use crate::id::SessionId;
use crate::journal::{Journal, Record};
use crate::session::{title_by, title_in};
use crate::transcript::{Fold, Markdown};

/// How much is written at once.
const BATCH_BYTES: usize = 64 << 10;

/// The format in which [`Host::export`] writes a session.
#[derive(Debug, Clone)]
pub struct Export {
    format: Format,
    secrets: Option<Secrets>,
}

#[derive(Debug, Clone)]
enum Format {
    Markdown,
    JsonLines,
    Archive(Option<Box<(String, PrivateKey)>>),
}

impl Export {
    /// The conversation, for a person to read. It cannot be imported.
    pub fn markdown() -> Self {
        Self::of(Format::Markdown)
    }

    /// One record on each line.
    pub fn json_lines() -> Self {
        Self::of(Format::JsonLines)
    }

    /// The records, and a checksum of them.
    pub fn archive() -> Self {
        Self::of(Format::Archive(None))
    }

    /// An archive that is signed by the key which has this id in the importer's
    /// [`Keyring`](crate::access::Keyring).
    pub fn signed_archive(key_id: &str, key: &PrivateKey) -> Self {
        let signer = (key_id.to_owned(), key.clone());
        Self::of(Format::Archive(Some(Box::new(signer))))
    }

    /// Takes these out of the export, as [`Host::redact`] would out of the session.
    #[must_use]
    pub fn redacting(mut self, secrets: Secrets) -> Self {
        self.secrets = Some(secrets);
        self
    }

    fn of(format: Format) -> Self {
        let secrets = None;
        Self { format, secrets }
    }
}

impl Host {
    /// Writes the records that a session has now, also while it runs in this process or another.
    /// `progress` is given the records done and their total.
    ///
    /// ```
    /// use rejoin::{Export, Host, Import};
    ///
    /// let (here, there) = (Host::builder().in_memory()?, Host::builder().in_memory()?);
    /// let session = here.create("/")?;
    /// let mut file = Vec::new();
    /// here.export(session.id(), &Export::archive(), &mut file, |_, _| {})?;
    /// assert_eq!(there.import(&file[..], &Import::new(), |_, _| {})?, *session.id());
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn export(
        &self,
        id: &SessionId,
        format: &Export,
        mut out: impl Write,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let journal = self.journal(id)?;
        let last = journal.high();
        let edits = match &format.secrets {
            Some(secrets) => find(&journal, last, secrets, &mut progress)?,
            None => Edits::default(),
        };
        let mut exporter = Exporter {
            id,
            journal: &journal,
            last,
            edits,
            out: &mut out,
            progress: &mut progress,
        };
        match &format.format {
            Format::Markdown => exporter.markdown()?,
            Format::JsonLines => exporter.lines(&mut |_| {})?,
            Format::Archive(signer) => {
                let mut digest = Sha256::new_with_prefix(seal::FIRST_LINE);
                exporter.write(seal::FIRST_LINE.as_bytes())?;
                exporter.lines(&mut |batch| digest.update(batch))?;
                let seal = seal::last_line(&digest.finalize(), signer.as_deref());
                exporter.write(seal.as_bytes())?;
            }
        }
        out.flush().map_err(failed)
    }
}

struct Exporter<'a> {
    id: &'a SessionId,
    journal: &'a Journal,
    last: u64,
    edits: Edits,
    out: &'a mut dyn Write,
    progress: &'a mut dyn FnMut(u64, u64),
}

impl Exporter<'_> {
    fn markdown(&mut self) -> Result<()> {
        let (mut fold, mut markdown) = (Fold::default(), Markdown::default());
        // A later record has not been searched for secrets.
        let title = title_by(self.journal, |record| {
            (self.edits.with(record, title_in)).filter(|_| record.offset.0 <= self.last)
        })?;
        markdown.heading(title.as_deref().unwrap_or(self.id.as_str()));
        let last = self.last;
        let add = |batch: &mut Vec<u8>, record: &Record<'_>| {
            fold.push(record, |change| markdown.draw(change));
            if record.offset.0 == last {
                fold.finish(|change| markdown.draw(change));
                markdown.end_block();
                fold.waiting().for_each(|prompt| markdown.waiting(prompt));
            }
            batch.extend_from_slice(markdown.text.as_bytes());
            markdown.text.clear();
            Ok(())
        };
        self.each_record(add, &mut |_| {})
    }

    fn lines(&mut self, look: &mut dyn FnMut(&[u8])) -> Result<()> {
        let mut header = Some(Header {
            version: line::VERSION,
            session_id: self.id.clone(),
            records: self.last,
        });
        self.each_record(
            |batch, record| line::write(batch, record, header.take().as_ref()).map_err(failed),
            look,
        )
    }

    /// `look` sees whatever is written.
    fn each_record(
        &mut self,
        mut add: impl FnMut(&mut Vec<u8>, &Record<'_>) -> Result<()>,
        look: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let (mut cursor, mut batch) = (self.journal.cursor(1)?, Vec::new());
        while cursor.offset() <= self.last && cursor.has_next() {
            let record = cursor.read()?;
            self.edits.with(&record, |record| add(&mut batch, record))?;
            if batch.len() >= BATCH_BYTES || record.offset.0 == self.last {
                look(&batch);
                self.write(&batch)?;
                batch.clear();
                (self.progress)(record.offset.0, self.last);
            }
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(failed)
    }
}

fn failed(error: std::io::Error) -> Error {
    Error::io("write the export", error)
}

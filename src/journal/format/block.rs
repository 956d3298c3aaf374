//! Records in a checksummed, compressed block. Numbers are little-endian.
//!
//! ```text
//!  0       4      8       16      20        24         28           32
//! | magic | size | first | count | columns | data crc | header crc | data: the columns, deflated
//! ```
//!
//! The columns are the runs, the times and the texts. Consecutive chunks differ only in a few
//! characters, so a text is stored without the start and the end that it shares with the one before.
//! That leaves little to inflate, which is what makes a replay fast.

use std::io;
use std::ops::Range;

use flate2::{Compression, Decompress, FlushDecompress, Status};

use super::frame::{self, NESTINGS, TAINTS};
use super::header::{verified, with_checksum};
use crate::id::{Offset, TurnId};
use crate::journal::record::{Entry, Record, Taint};

/// UTF-8 has neither of its first two bytes.
const MAGIC: &[u8; 4] = b"\xff\xferb";
const HEADER_LEN: usize = 32;
const END_OF_TEXT: u8 = 0xff;
const MOST_RECORDS: usize = 4096;
/// Of a block's columns, and of its texts. Only a block of one record may be larger.
const MOST_BYTES: usize = 1 << 20;
/// A reader inflates a whole block for one record, so the writer keeps well below the limits.
const ENOUGH_TEXT: usize = 256 << 10;
const ENOUGH_TO_INFLATE: usize = 64 << 10;
/// A longer shared part may be chance, and a new run for it would cost more than it saves.
const WORTH_A_RUN: usize = 24;

/// What consecutive records have in common.
#[derive(Clone, Copy, PartialEq)]
struct Form {
    turn: u32,
    taint: Taint,
    flags: u8,
    kind_len: usize,
    meta_len: usize,
    /// How much of its start and of its end a text shares with the one before.
    prefix: usize,
    suffix: usize,
}

/// Gathers records, one offset after another.
#[derive(Default)]
pub(crate) struct BlockWriter {
    first: u64,
    count: usize,
    text_bytes: usize,
    runs: Vec<(usize, Form)>,
    times: Vec<u8>,
    texts: Vec<u8>,
    ts: u64,
    previous: Vec<u8>,
    current: Vec<u8>,
}

impl BlockWriter {
    /// Adds a record, after moving the block to `out` if that has `most_records` or is full.
    pub(crate) fn push(
        &mut self,
        record: &Record<'_>,
        most_records: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let entry = &record.entry;
        if self.count >= most_records.min(MOST_RECORDS)
            || self.text_bytes + entry.text_len() > ENOUGH_TEXT
            || self.texts.len() > ENOUGH_TO_INFLATE
        {
            self.flush(out)?;
        }
        if self.count == 0 {
            self.first = record.offset.0;
        }
        self.current.clear();
        for text in [entry.kind, entry.payload, entry.meta] {
            self.current.extend_from_slice(text.as_bytes());
        }
        let (prefix, suffix) = self.shared();
        let form = Form {
            turn: entry.turn.map_or(0, |turn| turn.0),
            taint: entry.taint,
            flags: frame::flags(entry),
            kind_len: entry.kind.len(),
            meta_len: entry.meta.len(),
            prefix,
            suffix,
        };
        match self.runs.last_mut() {
            Some((count, last)) if *last == form => *count += 1,
            _ => self.runs.push((1, form)),
        }
        let step = record.ts.wrapping_sub(self.ts) as i64;
        put(&mut self.times, (step << 1 ^ step >> 63) as u64);
        (self.texts).extend_from_slice(&self.current[prefix..self.current.len() - suffix]);
        self.texts.push(END_OF_TEXT);
        self.ts = record.ts;
        self.count += 1;
        self.text_bytes += entry.text_len();
        std::mem::swap(&mut self.previous, &mut self.current);
        Ok(())
    }

    /// The current text's prefix and suffix, which are those of the last run if they will do.
    fn shared(&self) -> (usize, usize) {
        let (old, new) = (&self.previous, &self.current);
        let prefix = common_len(old, new, |text, len| text.split_at(len));
        let suffix = common_len(old, new, |text, len| {
            let (rest, end) = text.split_at(text.len() - len);
            (end, rest)
        });
        let fitted = |prefix: usize, suffix: usize| (prefix, suffix.min(new.len() - prefix));
        let longest = fitted(prefix, suffix);
        let last = self.runs.last().map(|(_, form)| form);
        let kept = last.map(|last| fitted(prefix.min(last.prefix), suffix.min(last.suffix)));
        kept.filter(|kept| longest.0 + longest.1 < kept.0 + kept.1 + WORTH_A_RUN)
            .unwrap_or(longest)
    }

    /// Moves the block to `out`, unless it is empty.
    pub(crate) fn flush(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        use io::Write;

        let block = std::mem::take(self);
        if block.count == 0 {
            return Ok(());
        }
        let mut runs = Vec::new();
        for (count, form) in block.runs {
            let (turn, taint, flags) = (form.turn as usize, form.taint as usize, form.flags.into());
            let (kind, meta) = (form.kind_len, form.meta_len);
            for number in [
                count,
                turn,
                taint,
                flags,
                kind,
                meta,
                form.prefix,
                form.suffix,
            ] {
                put(&mut runs, number as u64);
            }
        }
        let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), Compression::default());
        deflater.write_all(&runs)?;
        deflater.write_all(&block.times)?;
        // The texts get a code of their own.
        deflater.flush()?;
        deflater.write_all(&block.texts)?;
        let columns = runs.len() + block.times.len() + block.texts.len();
        seal(out, block.first, block.count, columns, &deflater.finish()?);
        Ok(())
    }
}

/// How many bytes two texts have in common, at the end from which `take` splits some off.
fn common_len<'a>(
    mut old: &'a [u8],
    mut new: &'a [u8],
    take: impl Fn(&'a [u8], usize) -> (&'a [u8], &'a [u8]),
) -> usize {
    let len = old.len();
    for step in [16, 4, 1] {
        while old.len().min(new.len()) >= step {
            let ((one, old_rest), (other, new_rest)) = (take(old, step), take(new, step));
            if one != other {
                break;
            }
            (old, new) = (old_rest, new_rest);
        }
    }
    len - old.len()
}

/// Adds a block whose columns are deflated already.
pub(crate) fn seal(out: &mut Vec<u8>, first: u64, count: usize, columns: usize, data: &[u8]) {
    let mut header = MAGIC.to_vec();
    header.extend((data.len() as u32).to_le_bytes());
    header.extend(first.to_le_bytes());
    for number in [count as u32, columns as u32, crc_fast::crc32_iscsi(data)] {
        header.extend(number.to_le_bytes());
    }
    out.extend(with_checksum(header));
    out.extend_from_slice(data);
}

/// A block's header, whose checksum is right.
pub(crate) struct BlockHeader {
    pub(crate) first: u64,
    pub(crate) last: u64,
    /// Where the block lies.
    pub(crate) span: Range<usize>,
    columns: usize,
    checksum: u32,
}

impl BlockHeader {
    pub(crate) fn at(bytes: &[u8], at: usize) -> Option<Self> {
        let header = verified(bytes.get(at..)?.get(..HEADER_LEN)?)?;
        let short = |at: usize| header[at..].first_chunk().copied().map(u32::from_le_bytes);
        let first = u64::from_le_bytes(*header[8..].first_chunk()?);
        let (count, columns) = (short(16)? as usize, short(20)? as usize);
        let is_sound = header.starts_with(MAGIC)
            && (1..1 << 53).contains(&first)
            && (1..=MOST_RECORDS).contains(&count)
            && columns <= most_bytes(count);
        let end = (at + HEADER_LEN).checked_add(short(4)? as usize)?;
        let checksum = short(24)?;
        is_sound.then(|| Self {
            first,
            last: first + count as u64 - 1,
            span: at..end,
            columns,
            checksum,
        })
    }

    /// Every header from `at` on. Where there is none it looks further, so that damage costs only
    /// the block that it is in.
    pub(crate) fn all(bytes: &[u8], mut at: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let header = Self::at(bytes, at).or_else(|| {
                let mut starts = memchr::memmem::find_iter(bytes.get(at..)?, MAGIC);
                starts.find_map(|start| Self::at(bytes, at + start))
            })?;
            at = header.span.end;
            Some(header)
        })
    }

    /// Memory is taken as the data fills it, and never on the header's word alone.
    fn inflate(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let data = bytes.get(self.span.start + HEADER_LEN..self.span.end)?;
        if crc_fast::crc32_iscsi(data) != self.checksum {
            return None;
        }
        let (mut inflater, mut columns) = (Decompress::new(false), Vec::new());
        loop {
            let (read, written) = (inflater.total_in(), columns.len());
            // One more than is due, to notice data that holds more.
            let left = self.columns.checked_sub(written)? + 1;
            (columns.try_reserve_exact(left.min(written.max(MOST_BYTES)))).ok()?;
            let rest = data.get(read as usize..)?;
            match inflater.decompress_vec(rest, &mut columns, FlushDecompress::None) {
                Ok(Status::StreamEnd) => break,
                Ok(_) if (inflater.total_in(), columns.len()) != (read, written) => {}
                _ => return None,
            }
        }
        let is_exact = columns.len() == self.columns && inflater.total_in() == data.len() as u64;
        is_exact.then_some(columns)
    }
}

fn most_bytes(count: usize) -> usize {
    match count {
        1 => frame::LARGEST_RECORD + MOST_BYTES,
        _ => MOST_BYTES,
    }
}

/// A block that has been checked and inflated.
pub(crate) struct Block {
    first: u64,
    forms: Vec<Form>,
    rows: Vec<Row>,
    text: String,
}

struct Row {
    ts: u64,
    text: Range<u32>,
    form: u16,
}

impl Block {
    pub(crate) fn read(bytes: &[u8], header: &BlockHeader) -> Option<Self> {
        let count = (header.last - header.first) as usize + 1;
        let columns = header.inflate(bytes)?;
        let mut rest = &columns[..];
        let (forms, mut rows) = read_runs(&mut rest, count)?;
        let (mut ts, mut shared) = (0u64, 0);
        for row in &mut rows {
            let step = take(&mut rest)?;
            ts = ts.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
            row.ts = ts;
            let form = &forms[usize::from(row.form)];
            shared += form.prefix as u64 + form.suffix as u64;
        }
        let len = (shared + rest.len() as u64).checked_sub(count as u64)?;
        let (mut text, mut previous) = (Vec::new(), 0..0);
        let len = (len <= most_bytes(count) as u64).then_some(len as usize)?;
        text.try_reserve_exact(len).ok()?;
        let (mut ends, mut from) = (memchr::memchr_iter(END_OF_TEXT, rest), 0);
        for row in &mut rows {
            let (form, start, end) = (&forms[usize::from(row.form)], text.len(), ends.next()?);
            if form.prefix.max(form.suffix) > previous.len() {
                return None;
            }
            text.extend_from_within(previous.start..previous.start + form.prefix);
            text.extend_from_slice(&rest[from..end]);
            text.extend_from_within(previous.end - form.suffix..previous.end);
            (previous, from) = (start..text.len(), end + 1);
            if form.kind_len + form.meta_len > previous.len() {
                return None;
            }
            row.text = start as u32..text.len() as u32;
        }
        let block = Self {
            first: header.first,
            forms,
            rows,
            text: String::from_utf8(text).ok()?,
        };
        // Otherwise a character might lie across two texts.
        let is_whole = block.text.is_ascii() || block.records().count() == count;
        (is_whole && from == rest.len()).then_some(block)
    }

    #[inline]
    pub(crate) fn last(&self) -> u64 {
        self.first + self.rows.len() as u64 - 1
    }

    #[inline]
    pub(crate) fn get(&self, offset: u64) -> Option<Record<'_>> {
        let row = (self.rows).get(usize::try_from(offset.checked_sub(self.first)?).ok()?)?;
        let form = self.forms.get(usize::from(row.form))?;
        let text = (self.text).get(row.text.start as usize..row.text.end as usize)?;
        let (kind, text) = text.split_at_checked(form.kind_len)?;
        let (payload, meta) = text.split_at_checked(text.len().checked_sub(form.meta_len)?)?;
        let entry = Entry {
            kind,
            taint: form.taint,
            turn: (form.turn != 0).then_some(TurnId(form.turn)),
            payload,
            meta,
            nesting: NESTINGS[usize::from(form.flags & 3)],
            headline: form.flags & frame::HEADLINE != 0,
        };
        Some(Record {
            offset: Offset(offset),
            ts: row.ts,
            entry,
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (self.first..).map_while(|offset| self.get(offset))
    }
}

/// The forms, and for each of the `count` records a row that names one.
fn read_runs(rest: &mut &[u8], count: usize) -> Option<(Vec<Form>, Vec<Row>)> {
    let (mut forms, mut rows) = (Vec::new(), Vec::with_capacity(count));
    while rows.len() < count {
        let mut number = |range: Range<usize>| {
            let number = usize::try_from(take(rest)?).ok();
            number.filter(|number| range.contains(number))
        };
        let (run, form) = (number(1..count - rows.len() + 1)?, forms.len() as u16);
        let any_len = || 0..frame::LARGEST_RECORD;
        forms.push(Form {
            turn: number(0..usize::MAX)?.try_into().ok()?,
            taint: TAINTS[number(0..TAINTS.len())?],
            flags: number(0..8)? as u8,
            // In a segment, a frame with no kind is a seal.
            kind_len: number(1..256)?,
            meta_len: number(any_len())?,
            prefix: number(any_len())?,
            suffix: number(any_len())?,
        });
        rows.extend((0..run).map(|_| Row {
            ts: 0,
            text: 0..0,
            form,
        }));
    }
    Some((forms, rows))
}

/// LEB128.
fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

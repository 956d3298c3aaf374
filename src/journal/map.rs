//! A shared mapping. With `ffi`, this is the only place for `unsafe`.
//!
//! The journal keeps the rule that makes these methods sound: one thread writes at a time, only past the last
//! published frame, and a slice is taken only of bytes that were published before or that nobody is writing.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{Advice, MmapOptions, MmapRaw};

#[derive(Debug)]
pub(crate) struct Map {
    raw: MmapRaw,
    writable: bool,
    /// There `msync` stops at the drive's cache.
    #[cfg(target_vendor = "apple")]
    file: Option<File>,
}

impl Map {
    /// Maps the file at its present length, so no byte of the map lies past its end.
    pub(crate) fn of_file(file: File, writable: bool) -> io::Result<Self> {
        let options = MmapOptions::new();
        let raw = if writable { options.map_raw(&file)? } else { options.map_raw_read_only(&file)? };
        Ok(Self {
            raw,
            writable,
            #[cfg(target_vendor = "apple")]
            file: writable.then_some(file),
        })
    }

    pub(crate) fn anonymous(len: usize) -> io::Result<Self> {
        Ok(Self {
            raw: MmapOptions::new().len(len).map_anon()?.into(),
            writable: true,
            #[cfg(target_vendor = "apple")]
            file: None,
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.raw.len()
    }

    #[inline]
    pub(crate) fn bytes(&self, range: Range<usize>) -> Option<&[u8]> {
        let inside = range.start <= range.end && range.end <= self.len();
        // SAFETY: the range lies in the mapping, which lives as long as `self`; by the module's rule nobody writes it.
        inside.then(|| unsafe { slice::from_raw_parts(self.raw.as_ptr().add(range.start), range.len()) })
    }

    #[inline]
    fn atomic(&self, at: usize) -> Option<&AtomicU64> {
        let inside = at.is_multiple_of(8) && self.len().checked_sub(8).is_some_and(|last| at <= last);
        // SAFETY: the word lies in the page-aligned mapping at a multiple of eight.
        inside.then(|| unsafe { AtomicU64::from_ptr(self.raw.as_mut_ptr().add(at).cast()) })
    }

    /// Reads a word that `publish` may be storing, in this process or another.
    #[inline]
    pub(crate) fn word(&self, at: usize) -> Option<u64> {
        // Only a relaxed load is allowed on read-only memory.
        let word = self.atomic(at)?.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Some(u64::from_le(word))
    }

    /// Stores the word that makes everything written before it readable.
    #[inline]
    pub(crate) fn publish(&self, at: usize, word: u64) {
        assert!(self.writable);
        self.atomic(at).expect("the caller checked for room").store(word.to_le(), Ordering::Release);
    }

    #[inline]
    pub(crate) fn fill<T>(&self, range: Range<usize>, write: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(self.writable && range.start <= range.end && range.end <= self.len());
        // SAFETY: the range lies in a writable mapping; by the module's rule nobody else reads or writes it.
        write(unsafe { slice::from_raw_parts_mut(self.raw.as_mut_ptr().add(range.start), range.len()) })
    }

    /// Marks each page of the range dirty. A failed sync leaves pages clean that never reached the disk.
    pub(crate) fn redirty(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        for at in (range.start / page * page..range.end).step_by(page) {
            if let Some(word) = self.atomic(at).filter(|_| self.writable) {
                word.store(std::hint::black_box(word.load(Ordering::Relaxed)), Ordering::Relaxed);
            }
        }
    }

    pub(crate) fn sync(&self, range: Range<usize>) -> io::Result<()> {
        self.raw.flush_range(range.start, range.len())?;
        #[cfg(target_vendor = "apple")]
        self.file.as_ref().map_or(Ok(()), File::sync_data)?;
        Ok(())
    }

    /// Read-ahead fills the cache with large folios, each of which a small commit would then write whole.
    pub(crate) fn set_read_ahead(&self, on: bool) {
        // Advice that is not taken costs only speed.
        drop(self.raw.advise(if on { Advice::Normal } else { Advice::Random }));
    }

    /// Takes the page faults of a range now, on this thread, so that the appender does not.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn prefault(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        drop(self.raw.advise_range(Advice::PopulateWrite, range.start, range.len()));
    }
}

//! A run of writes: a data file of batches as they are served, and an index with one entry each.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::MIN_BUFFER_BYTES;
use super::entry::{ENTRY_BYTES, Entry};
use super::file::BufferedFile;
use crate::error::{Error, Result};
use crate::types::{Offset, Timestamp};

/// All that memory holds about a segment, and all that a checkpoint saves of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentSummary {
    pub base: Offset,
    pub first_arrival: Timestamp,
    pub entries: u64,
    pub last: Entry,
    #[serde(default)]
    pub rewrite: Option<Rewrite>,
}

/// What sets a segment apart that was written again, by compaction or for the archive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    /// Random, and part of the segment's file names.
    pub id: u64,
    /// Compaction has dropped what the records below this offset replaced.
    pub clean_end: Offset,
    /// When the first of the segment's tombstones may go.
    pub delete_horizon: Option<Timestamp>,
}

impl SegmentSummary {
    pub fn end(&self) -> Offset {
        self.last.end_offset()
    }

    pub fn data_bytes(&self) -> u64 {
        self.last.end_position()
    }

    /// The data file and the index.
    pub fn paths(&self, stem: &Path) -> [Arc<Path>; 2] {
        ["batches", "index"].map(|extension| file_path(stem, self.base, self.rewrite, extension))
    }
}

#[derive(Debug)]
pub(super) struct Segment {
    pub(super) summary: SegmentSummary,
    pub(super) data: BufferedFile,
    pub(super) index: BufferedFile,
}

impl Segment {
    pub(super) fn new(stem: &Path, summary: SegmentSummary, data_bytes: u64) -> Self {
        let [data, index] = summary.paths(stem);
        Self {
            summary,
            data: BufferedFile::new(data, data_bytes),
            index: BufferedFile::new(index, summary.entries * ENTRY_BYTES as u64),
        }
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.index.push(&entry.encode());
        self.summary.entries += 1;
        self.summary.last = entry;
    }

    /// Adds an entry's data. Without `data`, its `bytes` are already in the file.
    pub(super) fn write(&mut self, data: Option<&[&[u8]]>, bytes: usize, buffer_bytes: usize) -> Result<()> {
        if self.index.buffered_len() >= buffer_bytes.max(MIN_BUFFER_BYTES) {
            self.index.write_through(&[])?;
        }
        match data {
            None => self.data.skip(bytes)?,
            Some(parts) if self.data.buffered_len() + bytes > buffer_bytes => self.data.write_through(parts)?,
            Some(parts) => parts.iter().for_each(|part| self.data.push(part)),
        }
        Ok(())
    }

    pub(super) fn release_buffers(&mut self) -> Result<()> {
        self.data.release_buffer()?;
        self.index.release_buffer()
    }

    pub(super) fn files(&self) -> [&BufferedFile; 2] {
        [&self.data, &self.index]
    }

    pub(super) fn index_reader(&self) -> IndexReader<'_> {
        IndexReader { segment: self, handle: None }
    }
}

pub(super) struct IndexReader<'a> {
    segment: &'a Segment,
    handle: Option<File>,
}

impl IndexReader<'_> {
    /// The number of the first entry that has `reached` some point. The segment's last entry must have.
    pub(super) fn search(&mut self, reached: impl Fn(&Entry) -> bool) -> Result<u64> {
        let (mut low, mut high) = (0, self.segment.summary.entries - 1);
        // Most readers are near the end, where the entries are still in memory.
        let mut probe = self.segment.index.written_len() / ENTRY_BYTES as u64;
        while low < high {
            if !(low..high).contains(&probe) {
                probe = low.midpoint(high);
            }
            match reached(&self.get(probe)?) {
                true => high = probe,
                false => low = probe + 1,
            }
        }
        Ok(low)
    }

    pub(super) fn get(&mut self, number: u64) -> Result<Entry> {
        let mut bytes = [0; ENTRY_BYTES];
        self.segment.index.read(&mut self.handle, number * ENTRY_BYTES as u64, &mut bytes)?;
        self.decode(&bytes)
    }

    /// Visits the entries from `first` on, until `visit` declines one. Returns whether it took them all.
    pub(super) fn scan(&mut self, first: u64, mut visit: impl FnMut(Entry) -> bool) -> Result<bool> {
        let mut numbers: Range<u64> = first..self.segment.summary.entries;
        let (mut bytes, mut step) = (Vec::new(), 16);
        while !numbers.is_empty() {
            let count = step.min(numbers.end - numbers.start);
            bytes.resize(count as usize * ENTRY_BYTES, 0);
            self.segment.index.read(&mut self.handle, numbers.start * ENTRY_BYTES as u64, &mut bytes)?;
            for entry in bytes.as_chunks().0 {
                if !visit(self.decode(entry)?) {
                    return Ok(false);
                }
            }
            numbers.start += count;
            step = (step * 4).min(1024);
        }
        Ok(true)
    }

    fn decode(&self, bytes: &[u8; ENTRY_BYTES]) -> Result<Entry> {
        Entry::decode(bytes)
            .ok_or_else(|| Error::Unreadable(format!("{}: an entry is damaged", self.segment.index.path.display())))
    }
}

pub(super) fn data_path(stem: &Path, base: Offset) -> Arc<Path> {
    file_path(stem, base, None, "batches")
}

fn file_path(stem: &Path, base: Offset, rewrite: Option<Rewrite>, extension: &str) -> Arc<Path> {
    let mut path = stem.as_os_str().to_owned();
    let id = rewrite.map(|rewrite| format!("-{:016x}", rewrite.id)).unwrap_or_default();
    path.push(format!("-{:020}{id}.{extension}", base.0));
    PathBuf::from(path).into()
}

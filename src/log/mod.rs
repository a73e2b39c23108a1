//! The partition log that every read is served from: the truth on the local backend, a cache on Kinesis.
//!
//! A log neither locks nor flushes. Its owner does both. Memory holds one summary per segment and a
//! small buffer of the newest writes; every search runs over the index files.

mod draft;
mod entry;
mod extent;
mod file;
mod segment;
mod watch;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crc_fast::{CrcAlgorithm, Digest};

pub use self::draft::Draft;
pub use self::entry::{ENTRY_BYTES, Entry, Origin};
pub use self::extent::{Extent, Loaded, Stored};
use self::segment::Segment;
pub use self::segment::{Rewrite, SegmentSummary};
pub use self::watch::EndWatch;
use crate::batch::{Batch, PREFIX_BYTES};
use crate::error::Result;
use crate::types::{Offset, ShardId, Timestamp};

/// What the write buffers of all logs may hold together, unless that leaves each too little.
const TOTAL_BUFFER_BYTES: usize = 32 << 20;
const MIN_BUFFER_BYTES: usize = 2 << 10;
pub const MAX_BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Log {
    /// Segment files are named by adding their base offset to this path.
    stem: PathBuf,
    segments: VecDeque<Segment>,
    start: Offset,
    end: Offset,
    /// The next write begins a segment.
    is_sealed: bool,
}

/// One batch to append, with what the Kinesis API needs to know about it.
#[derive(Debug, Clone, Copy)]
pub struct Write<'a> {
    pub batch: &'a Batch,
    pub original: &'a [u8],
    pub origin: Origin,
    pub shard: ShardId,
}

/// When a segment is closed and the next begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rolling {
    pub bytes: u32,
    pub age: Duration,
}

/// How much one read may return.
#[derive(Debug, Clone, Copy)]
pub struct ReadLimit {
    pub bytes: usize,
    /// Return a first batch even if it is larger, so that a reader can always make progress.
    pub at_least_one: bool,
}

impl Log {
    pub fn new(stem: PathBuf, start: Offset) -> Self {
        Self { stem, segments: VecDeque::new(), start, end: start, is_sealed: false }
    }

    pub fn restore(stem: PathBuf, start: Offset, summaries: &[SegmentSummary]) -> Self {
        let segments = summaries.iter().map(|&s| Segment::new(&stem, s, s.last.end_position())).collect();
        let is_sealed = summaries.last().is_some_and(|last| last.rewrite.is_some());
        Self { stem, segments, start, end: summaries.last().map_or(start, SegmentSummary::end), is_sealed }
    }

    /// The size at which each of `logs` busy logs should write out its buffer.
    pub fn buffer_share(logs: usize) -> usize {
        (TOTAL_BUFFER_BYTES / logs.max(1)).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES)
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn summaries(&self) -> impl DoubleEndedIterator<Item = &SegmentSummary> + ExactSizeIterator {
        self.segments.iter().map(|segment| &segment.summary)
    }

    /// Every file with its length, once the buffers are written out.
    pub fn files(&self) -> impl Iterator<Item = (&Arc<Path>, u64)> {
        self.segments.iter().flat_map(Segment::files).map(|file| (&file.path, file.len()))
    }

    pub fn size_bytes(&self) -> u64 {
        self.files().map(|(_, length)| length).sum()
    }

    /// Appends a write. With `buffer_bytes` at 0 its data is in the file on return.
    ///
    /// `stamp` runs once nothing can fail. It gets the entry, to set the sequence number and a later
    /// arrival time, and the data with the file that takes it.
    pub fn append(
        &mut self,
        write: Write<'_>,
        arrival: Timestamp,
        rolling: Rolling,
        buffer_bytes: usize,
        stamp: impl FnOnce(&mut Entry, &[&[u8]], &Arc<Path>),
    ) -> Result<Entry> {
        let prefix = write.batch.prefix_at(self.end);
        let parts = [&prefix[..], &write.batch.bytes()[PREFIX_BYTES..], write.original];
        let mut entry = Entry {
            offset: self.end,
            count: write.batch.count(),
            position: 0,
            batch_bytes: write.batch.bytes().len() as u32,
            original_bytes: write.original.len() as u32,
            max_timestamp: write.batch.max_timestamp(),
            arrival,
            sequence: 0,
            shard: write.shard,
            origin: write.origin,
            checksum: checksum(&parts),
        };
        let has_room = |open: &&SegmentSummary| {
            !self.is_sealed
                && open.data_bytes() + entry.stored_bytes() as u64 <= u64::from(rolling.bytes)
                && arrival.since(open.first_arrival) < rolling.age
        };
        if let Some(open) = self.summaries().next_back().filter(has_room) {
            entry.position = open.last.end_position() as u32;
            entry.max_timestamp = entry.max_timestamp.max(open.last.max_timestamp);
        }
        self.place(entry, Some(&parts), buffer_bytes, |entry, path| stamp(entry, &parts, path))
    }

    /// Appends an entry again after a crash. Without `data`, that is already in its file.
    pub fn reappend(&mut self, entry: Entry, data: Option<&[u8]>, buffer_bytes: usize) -> Result<()> {
        self.place(entry, data.as_ref().map(std::slice::from_ref), buffer_bytes, |_, _| ()).map(drop)
    }

    /// The file of the segment that begins at `base`.
    pub fn data_path(&self, base: Offset) -> Arc<Path> {
        segment::data_path(&self.stem, base)
    }

    /// Writes out and frees the buffers.
    pub fn release_buffers(&mut self) -> Result<()> {
        self.segments.back_mut().map_or(Ok(()), Segment::release_buffers)
    }

    /// The segments that take no more writes. The last is one of them if it began at `begun_by` or earlier.
    pub fn close_segments(&mut self, begun_by: Timestamp) -> Vec<SegmentSummary> {
        self.is_sealed |= self.segments.back().is_some_and(|open| open.summary.first_arrival <= begun_by);
        self.summaries().rev().skip(usize::from(!self.is_sealed)).rev().copied().collect()
    }

    /// Puts a rewritten segment in the place of the closed ones that it covers, and returns their files.
    pub fn replace(&mut self, summary: SegmentSummary) -> Vec<Arc<Path>> {
        let first = self.segments.partition_point(|old| old.summary.base < summary.base);
        let end = self.segments.partition_point(|old| old.summary.base < summary.end());
        let mut unused: Vec<_> =
            self.segments.drain(first..end).flat_map(|old| old.summary.paths(&self.stem)).collect();
        self.segments.insert(first, Segment::new(&self.stem, summary, summary.data_bytes()));
        // The start may have passed the segment while it was being written.
        unused.extend(self.advance_start(self.start));
        unused
    }

    /// The end of the segments that have been rewritten. They always come first.
    pub fn rewritten_end(&self) -> Offset {
        let count = self.segments.partition_point(|segment| segment.summary.rewrite.is_some());
        count.checked_sub(1).map_or(Offset(0), |last| self.segments[last].summary.end())
    }

    pub fn stem(&self) -> &Path {
        &self.stem
    }

    /// Hides the records below `offset`, and returns the files that the caller may now delete.
    pub fn advance_start(&mut self, offset: Offset) -> Vec<Arc<Path>> {
        self.start = self.start.max(offset.min(self.end));
        let mut unused = Vec::new();
        while let Some(segment) = self.segments.pop_front_if(|s| s.summary.last.end_offset() <= self.start) {
            unused.extend([segment.data.path, segment.index.path]);
        }
        unused
    }

    /// The entries from the one that holds `offset`, below `end` and within one segment.
    pub fn read(&self, offset: Offset, end: Offset, limit: ReadLimit) -> Result<Option<Extent>> {
        if offset >= end {
            return Ok(None);
        }
        let mut bytes = 0;
        self.read_while(
            |entry| entry.end_offset() > offset,
            |entry| {
                let is_first = bytes == 0;
                bytes += entry.batch_bytes as usize;
                entry.offset < end && (bytes <= limit.bytes || is_first && limit.at_least_one)
            },
        )
    }

    /// The entries from the first that has `reached` some point, while `take` holds, within one segment.
    pub fn read_while(
        &self,
        reached: impl Fn(&Entry) -> bool,
        mut take: impl FnMut(&Entry) -> bool,
    ) -> Result<Option<Extent>> {
        let at = self.segments.partition_point(|segment| !reached(&segment.summary.last));
        let Some(segment) = self.segments.get(at) else { return Ok(None) };
        let mut index = segment.index_reader();
        let first = index.search(reached)?;
        let mut entries = Vec::new();
        index.scan(first, |entry| take(&entry).then(|| entries.push(entry)).is_some())?;
        Ok(Extent::new(entries, &segment.data, at + 1 == self.segments.len()))
    }

    /// The first entry at or past the start that has `reached` some point. Within a segment, every
    /// later entry must have reached it too.
    pub fn find(&self, reached: impl Fn(&Entry) -> bool) -> Result<Option<Entry>> {
        let reached = |entry: &Entry| entry.end_offset() > self.start && reached(entry);
        let Some(segment) = self.segments.iter().find(|segment| reached(&segment.summary.last)) else {
            return Ok(None);
        };
        let mut index = segment.index_reader();
        let number = index.search(reached)?;
        index.get(number).map(Some)
    }

    /// The highest start that still leaves at least `bytes` of data.
    pub fn start_keeping(&self, bytes: u64) -> Result<Offset> {
        let mut wanted = bytes;
        for segment in self.segments.iter().rev().take_while(|_| bytes > 0) {
            if let Some(surplus) = segment.data.len().checked_sub(wanted) {
                let mut index = segment.index_reader();
                let number = index.search(|entry| entry.end_position() > surplus)?;
                return Ok(index.get(number)?.offset);
            }
            wanted -= segment.data.len();
        }
        Ok(if bytes == 0 { self.end } else { self.start })
    }

    /// An entry at position 0 begins a segment. After an error the log is as it was.
    fn place(
        &mut self,
        mut entry: Entry,
        data: Option<&[&[u8]]>,
        buffer_bytes: usize,
        stamp: impl FnOnce(&mut Entry, &Arc<Path>),
    ) -> Result<Entry> {
        assert_eq!(entry.offset, self.end, "offsets are consecutive");
        let mut begun = None;
        let segment = match self.segments.back_mut() {
            Some(open) if entry.position > 0 => open,
            _ => {
                self.release_buffers()?;
                let (base, first_arrival) = (entry.offset, entry.arrival);
                let summary = SegmentSummary { base, first_arrival, entries: 0, last: entry, rewrite: None };
                begun.insert(Segment::new(&self.stem, summary, 0))
            }
        };
        assert_eq!(u64::from(entry.position), segment.data.len(), "a segment has no gaps");
        segment.write(data, entry.stored_bytes(), buffer_bytes)?;
        stamp(&mut entry, &segment.data.path);
        segment.push(entry);
        self.segments.extend(begun);
        (self.end, self.is_sealed) = (entry.end_offset(), false);
        Ok(entry)
    }
}

fn checksum(parts: &[&[u8]]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}

#[cfg(test)]
mod tests;

//! A run of entries that has been located under a log's lock, and is read without it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::crc32_iscsi;

use super::entry::{Entry, Origin};
use super::file::BufferedFile;
use crate::batch::{Batch, MAX_INFLATED_BYTES};
use crate::error::{AtPath, Error, Result};
use crate::sequencer::{Aborted, Aborts};

/// This near the end of a log, bytes were written a moment ago and are taken to be in the page cache.
const RECENT_BYTES: u64 = 4 << 20;

/// One or more consecutive entries of one segment.
#[derive(Debug)]
pub struct Extent {
    entries: Vec<Entry>,
    path: Arc<Path>,
    in_file: Range<u64>,
    in_memory: Vec<u8>,
    recent: bool,
}

/// The checked bytes of an extent.
#[derive(Debug)]
pub struct Loaded {
    entries: Vec<Entry>,
    bytes: Bytes,
}

/// One write as it was stored.
#[derive(Debug, Clone)]
pub struct Stored {
    pub entry: Entry,
    pub batch: Batch,
    pub original: Bytes,
}

impl Stored {
    /// The batch's records, decompressed.
    pub fn records(&self) -> Result<Bytes> {
        self.batch.inflate(MAX_INFLATED_BYTES).map_err(|error| Error::Unreadable(error.to_string()))
    }

    /// Whether a `read_committed` consumer gets the write's records.
    pub fn is_delivered(&self, aborted: &[Aborted]) -> bool {
        let producer = self.batch.producer().filter(|_| self.batch.is_transactional()).map(|stamp| stamp.id);
        let holds = |a: &Aborted| Some(a.producer) == producer && (a.first..a.marker).contains(&self.entry.offset);
        self.entry.origin != Origin::Control && !aborted.iter().any(holds)
    }
}

impl Extent {
    pub(super) fn new(entries: Vec<Entry>, data: &BufferedFile, is_last_segment: bool) -> Option<Self> {
        let range = u64::from(entries.first()?.position)..entries.last()?.end_position();
        let recent = is_last_segment && data.len() - range.start <= RECENT_BYTES;
        let (in_file, in_memory) = data.locate(range);
        Some(Self { entries, path: data.path.clone(), in_file, in_memory: in_memory.to_vec(), recent })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The transactions among `aborts` that may have records here.
    pub fn aborted(&self, aborts: &Aborts) -> Vec<Aborted> {
        let ends = self.entries.first().zip(self.entries.last());
        ends.map(|(first, last)| aborts.overlapping(first.offset, last.end_offset())).unwrap_or_default()
    }

    pub fn batch_bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.batch_bytes as usize).sum()
    }

    /// Drops the entries from the first that `keep` declines. Returns whether any is left.
    pub fn keep_while(&mut self, keep: impl FnMut(&Entry) -> bool) -> bool {
        self.entries.truncate(self.entries.partition_point(keep));
        let Some(end) = self.entries.last().map(Entry::end_position) else { return false };
        let length = (end - u64::from(self.entries[0].position)) as usize;
        self.in_file.end = self.in_file.end.min(end);
        self.in_memory.truncate(length - (self.in_file.end - self.in_file.start) as usize);
        true
    }

    /// Whether [`Self::load`] may have to wait for the disk.
    pub fn may_block(&self) -> bool {
        !self.recent && !self.in_file.is_empty()
    }

    /// Reads and checks the entries. It stops short of a damaged one, and fails if that is the first.
    pub fn load(mut self) -> Result<Loaded> {
        let bytes = match self.in_file.is_empty() {
            true => std::mem::take(&mut self.in_memory),
            false => match self.read_file() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Err(Error::Unavailable(format!("{} was removed during the read", self.path.display())));
                }
                read => read.at(&self.path)?,
            },
        };
        let mut rest = &bytes[..];
        let mut is_sound =
            |entry: &&Entry| rest.split_off(..entry.stored_bytes()).map(crc32_iscsi) == Some(entry.checksum);
        let sound = self.entries.iter().take_while(&mut is_sound).count();
        if sound == 0 {
            let (path, offset) = (self.path.display(), self.entries[0].offset);
            return Err(Error::Unreadable(format!("{path}: the batch at offset {offset} is damaged")));
        }
        self.entries.truncate(sound);
        let length: usize = self.entries.iter().map(Entry::stored_bytes).sum();
        Ok(Loaded { entries: self.entries, bytes: Bytes::from(bytes).slice(..length) })
    }

    /// Like [`Self::load`], but off the async threads if it may block.
    pub async fn load_async(self) -> Result<Loaded> {
        match self.may_block() {
            true => crate::blocking::run(|| self.load()).await,
            false => self.load(),
        }
    }

    fn read_file(&self) -> io::Result<Vec<u8>> {
        let length = self.in_file.end - self.in_file.start;
        let mut bytes = Vec::with_capacity(length as usize + self.in_memory.len());
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.in_file.start))?;
        file.take(length).read_to_end(&mut bytes)?;
        bytes.extend_from_slice(&self.in_memory);
        Ok(bytes)
    }
}

impl Loaded {
    /// The batches back to back, as a Kafka consumer is sent them.
    pub fn into_batches(self) -> Bytes {
        if self.entries.iter().all(|entry| entry.original_bytes == 0) {
            return self.bytes;
        }
        self.parts().map(|(_, batch, _)| batch).collect::<Vec<_>>().concat().into()
    }

    pub fn writes(&self) -> impl Iterator<Item = Stored> {
        self.parts().map(|(entry, batch, original)| Stored { entry, batch: Batch::from_log(batch), original })
    }

    fn parts(&self) -> impl Iterator<Item = (Entry, Bytes, Bytes)> {
        let mut rest = self.bytes.clone();
        self.entries.iter().map(move |&entry| {
            (entry, rest.split_to(entry.batch_bytes as usize), rest.split_to(entry.original_bytes as usize))
        })
    }
}

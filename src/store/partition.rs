//! One partition of the local store: its log and its sequencer, changed together with the journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::frame::Change;
use super::journal::Data;
use super::{PartitionKey, Store, Ticket};
use crate::batch::Batch;
use crate::error::{Error, Result};
use crate::folder::sync;
use crate::log::{EndWatch, Entry, Log, MAX_BUFFER_BYTES, Origin, Rolling, SegmentSummary, Write};
use crate::sequencer::{Aborts, Sequencer, Verdict};
use crate::types::Offset;

pub struct Partition {
    pub(super) key: PartitionKey,
    pub(super) inner: Mutex<Contents>,
    /// The end of the flushed records.
    pub end: Arc<EndWatch>,
}

/// A partition under its lock. The log holds records past [`Partition::end`], which must not be served.
pub struct Contents {
    pub log: Log,
    pub sequencer: Sequencer,
    pub aborts: Aborts,
    /// The log's end at the last checkpoint. The files of later records still have to be flushed.
    pub(super) checkpointed: Offset,
    /// Files to delete once a checkpoint no longer lists them.
    pub(super) unused_files: Vec<Arc<Path>>,
    pub(super) is_dirty: bool,
    pub(super) is_dropped: bool,
}

/// What a checkpoint saves of a partition.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub(super) key: PartitionKey,
    pub(super) start: Offset,
    pub(super) segments: Vec<SegmentSummary>,
    pub(super) sequencer: Sequencer,
    #[serde(default)]
    pub(super) aborts: Aborts,
}

/// The outcome of an append, to be reported once its ticket is settled.
#[derive(Debug, Clone, Copy)]
pub struct Appended {
    pub offset: Offset,
    pub log_start: Offset,
    /// The first record's sequence number. A repeat is not stored again, and has none.
    pub sequence: Option<u64>,
    pub ticket: Ticket,
}

impl Partition {
    pub(super) fn new(key: PartitionKey, log: Log, sequencer: Sequencer, aborts: Aborts) -> Arc<Self> {
        let end = Arc::new(EndWatch::default());
        end.advance(log.end());
        let checkpointed = log.end();
        let inner = Contents {
            log,
            sequencer,
            aborts,
            checkpointed,
            unused_files: Vec::new(),
            is_dirty: false,
            is_dropped: false,
        };
        Arc::new(Self { key, inner: Mutex::new(inner), end })
    }

    pub(super) fn empty(key: PartitionKey, stem: PathBuf) -> Arc<Self> {
        Self::new(key, Log::new(stem, Offset(0)), Sequencer::default(), Aborts::default())
    }

    pub fn log(&self) -> Result<MappedMutexGuard<'_, Log>> {
        Ok(MutexGuard::map(self.lock()?, |inner| &mut inner.log))
    }

    pub fn native_end(&self) -> Offset {
        self.inner.lock().sequencer.native_end()
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, Contents>> {
        Some(self.inner.lock()).filter(|inner| !inner.is_dropped).ok_or(Error::UnknownTopic)
    }
}

impl Contents {
    pub(super) fn sequence(&mut self, batch: &Batch, entry: &Entry) {
        match entry.origin {
            Origin::Kafka | Origin::Control => self.aborts.extend(self.sequencer.accept(batch, entry.arrival)),
            Origin::Native | Origin::Aggregate => self.sequencer.accept_native(batch),
            Origin::Rewritten => unreachable!("a rewritten batch is never appended"),
        }
    }

    pub(super) fn advance_start(&mut self, offset: Offset) {
        let unused = self.log.advance_start(offset);
        self.unused_files.extend(unused);
        self.aborts.forget_below(self.log.start());
    }
}

impl Store {
    pub fn append(&self, partition: &Arc<Partition>, write: Write<'_>, rolling: Rolling) -> Result<Appended> {
        self.health()?;
        let mut inner = partition.lock()?;
        let (now, log_start) = (self.clock.now(), inner.log.start());
        let verdict = inner.sequencer.judge(write.batch, now);
        let offset = verdict.offset()?;
        if verdict == Verdict::Repeat(offset) {
            // The first copy may not be on disk yet.
            return Ok(Appended { offset, log_start, sequence: None, ticket: self.latest_ticket() });
        }

        // A large write is stored once, in its segment, and the journal only points to it.
        let open_file = || inner.log.summaries().next_back().map(|open| inner.log.data_path(open.base));
        let in_place = write.batch.bytes().len() >= MAX_BUFFER_BYTES && self.journal.has_room_for(open_file);
        let buffer_bytes = if in_place { 0 } else { self.buffer_bytes() };
        self.mark_dirty(partition, &mut inner);
        let mut ticket = Ticket(0);
        let entry = inner.log.append(write, now, rolling, buffer_bytes, |entry, data, file| {
            let data = if in_place { Data::InPlace(file) } else { Data::Copied(data) };
            ticket = self.journal.add_append(partition.key, entry, data, &partition.end);
        })?;
        inner.sequence(write.batch, &entry);
        Ok(Appended { offset, log_start, sequence: Some(entry.sequence), ticket })
    }

    /// Swaps closed segments for their rewrite. Until the next checkpoint, a crash brings the old ones back.
    pub fn replace_segments(&self, partition: &Arc<Partition>, summary: SegmentSummary) -> Result<()> {
        self.health()?;
        let files = summary.paths(&self.paths.stem(partition.key));
        if self.fsync {
            files[0].ancestors().take(3).chain([&*files[1]]).try_for_each(sync)?;
        }
        let mut inner = partition.lock()?;
        self.mark_dirty(partition, &mut inner);
        let unused = inner.log.replace(summary);
        inner.unused_files.extend(unused);
        inner.aborts.forget_below(summary.end());
        self.journal.checkpoint_wanted.raise();
        Ok(())
    }

    /// Hides the flushed records below `offset`, and frees the segments that hold no others.
    pub fn advance_start(&self, partition: &Arc<Partition>, offset: Offset) -> Result<Ticket> {
        self.health()?;
        let mut inner = partition.lock()?;
        let offset = offset.min(partition.end.get());
        if offset <= inner.log.start() {
            return Ok(self.latest_ticket());
        }
        self.mark_dirty(partition, &mut inner);
        let ticket = self.journal.add(|frame| Change::write_start(frame, partition.key, offset));
        inner.advance_start(offset);
        if !inner.unused_files.is_empty() {
            self.journal.checkpoint_wanted.raise();
        }
        Ok(ticket)
    }
}

//! Moves what the journal holds into the segments and the database, so that the journal can go.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::database::{Base, Checkpoint};
use super::partition::{Partition, Snapshot};
use super::{Store, recovery};
use crate::error::{AtPath, Result};
use crate::folder::{ignore_absent, sync_many};
use crate::types::TopicId;

/// What the next checkpoint must cover.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) dirty: Vec<Arc<Partition>>,
    pub(super) dropped: Vec<TopicId>,
    /// Journal files from before the last restart are still there.
    pub(super) has_old_journals: bool,
}

impl Store {
    /// Snapshots may run ahead of the rotation. Recovery skips what they already hold.
    ///
    /// A failure is final: after a failed flush, the kernel may have dropped the pages for good.
    pub(super) fn checkpoint(&self) -> Result<()> {
        self.health()?;
        // Taken before the rotation, so that no journal that outlives this checkpoint mentions them.
        let (dropped, has_old_journals) = {
            let mut backlog = self.backlog.lock();
            (std::mem::take(&mut backlog.dropped), std::mem::take(&mut backlog.has_old_journals))
        };
        self.journal.flush()?;
        if dropped.is_empty() && !has_old_journals && self.journal.is_empty() && self.backlog.lock().dirty.is_empty() {
            return Ok(());
        }
        self.write_checkpoint(&dropped).map_err(|error| self.journal.fail(error))
    }

    fn write_checkpoint(&self, dropped: &[TopicId]) -> Result<()> {
        let (generation, covered_bytes) = self.journal.rotate()?;
        let dirty = std::mem::take(&mut self.backlog.lock().dirty);
        self.dirty_count.store(0, Ordering::Relaxed);
        let (mut logs, mut unflushed, mut unused) = (Vec::new(), Vec::new(), Vec::new());
        for partition in dirty.iter().filter(|partition| !dropped.contains(&partition.key.topic)) {
            logs.push(self.snapshot(partition, &mut unflushed, &mut unused)?);
        }
        let state = self.overlay.lock().unsaved();
        let base = Base { generation, counters: self.journal.counters() };
        self.journal.flush()?;
        if self.fsync {
            let folders: BTreeSet<&Path> = unflushed.iter().flat_map(|file| file.ancestors().skip(1).take(2)).collect();
            sync_many(unflushed.iter().map(|file| &**file).chain(folders))?;
        }
        self.database.lock().commit(&Checkpoint { base, logs: &logs, state: &state, dropped })?;
        self.overlay.lock().mark_saved(&state);
        self.journal.cover(covered_bytes);

        recovery::remove_journals_before(&self.paths.journals, generation)?;
        unused.iter().try_for_each(|file| ignore_absent(fs::remove_file(file)).at(file))?;
        for folder in dropped.iter().map(|&topic| self.paths.topic(topic)) {
            ignore_absent(fs::remove_dir_all(&folder)).at(&folder)?;
        }
        Ok(())
    }

    fn snapshot(
        &self,
        partition: &Partition,
        unflushed: &mut Vec<Arc<Path>>,
        unused: &mut Vec<Arc<Path>>,
    ) -> Result<Snapshot> {
        let inner = &mut *partition.inner.lock();
        inner.log.release_buffers()?;
        inner.sequencer.forget_expired(self.clock.now());
        let segments: Vec<_> = inner.log.summaries().copied().collect();
        let flushed = segments.iter().take_while(|segment| segment.last.end_offset() <= inner.checkpointed).count();
        unflushed.extend(inner.log.files().skip(flushed * 2).map(|(file, _)| file.clone()));
        unused.append(&mut inner.unused_files);
        (inner.checkpointed, inner.is_dirty) = (inner.log.end(), false);
        let (sequencer, aborts) = (inner.sequencer.clone(), inner.aborts.clone());
        Ok(Snapshot { key: partition.key, start: inner.log.start(), segments, sequencer, aborts })
    }
}

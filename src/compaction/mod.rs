//! Rewrites closed segments, for either backend: it reads as a consumer does, and hands back new segments.
//!
//! A rewritten segment holds committed records only, and none of them is marked as transactional. So it needs
//! neither markers nor a list of aborted transactions.

mod plan;
mod sieve;

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::Duration;

use tokio::task::block_in_place;
use tokio::time::timeout;

pub use self::plan::clean_end;
use self::sieve::Sieve;
use crate::batch::Batch;
use crate::error::{Error, Result};
use crate::log::{Draft, Entry, ReadLimit, SegmentSummary, Stored};
use crate::topics::Topic;
use crate::types::{Offset, PartitionId, Timestamp};

const STEP: ReadLimit = ReadLimit { bytes: 1 << 20, at_least_one: true };
const LOAD_PATIENCE: Duration = Duration::from_secs(120);

/// Where one partition's closed segments are kept.
pub trait Shelf {
    /// Oldest first.
    fn closed_segments(&self) -> Result<Vec<SegmentSummary>>;

    /// Segments are joined up to this size.
    fn segment_bytes(&self) -> u64;

    /// Where a new segment's files are to be written.
    fn stem(&self) -> Result<PathBuf>;

    /// Puts a segment in the place of those that it covers.
    fn replace(&self, stem: PathBuf, segment: SegmentSummary) -> impl Future<Output = Result<()>> + Send;
}

/// One partition, for one pass.
pub struct Rewriter<'a, S> {
    pub topic: &'a Topic,
    pub partition: PartitionId,
    pub shelf: &'a S,
    pub now: Timestamp,
}

impl<S: Shelf> Rewriter<'_, S> {
    /// Compacts the partition if its topic is compacted and it is due.
    pub async fn compact(&self) -> Result<()> {
        let bounds = self.topic.store.known_bounds(self.partition);
        let Some((rules, bounds)) = self.topic.settings.compaction.zip(bounds) else { return Ok(()) };
        let closed = self.shelf.closed_segments()?;
        let Some(plan) = plan::plan(&closed, bounds.stable, rules, self.now) else { return Ok(()) };
        let mut sieve = Sieve::new(plan.dirty.start, self.now, self.now + rules.tombstone_retention);
        let note = |stored: &Stored, is_delivered: bool| {
            if is_delivered {
                sieve.note(stored)?;
            }
            sieve.end = stored.entry.end_offset();
            Ok(if sieve.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        self.scan(plan.dirty, note).await?;
        // Oldest first, so that no tombstone is ever gone while a record that it replaced is not.
        let groups: Vec<_> = plan::groups(plan.segments, self.shelf.segment_bytes()).collect();
        for group in groups.into_iter().take_while(|group| group.start < sieve.end) {
            self.rewrite(group, sieve.end, u64::MAX, |stored| sieve.sift(stored)).await?;
        }
        Ok(())
    }

    /// Shelves the committed records of `range` as one segment, or as many as make `max_bytes`.
    pub async fn copy(&self, range: Range<Offset>, max_bytes: u64) -> Result<()> {
        self.rewrite(range.clone(), range.start, max_bytes, |stored| Ok(Some(stored.batch.clone()))).await
    }

    async fn rewrite(
        &self,
        range: Range<Offset>,
        clean_end: Offset,
        max_bytes: u64,
        keep: impl Fn(&Stored) -> Result<Option<Batch>>,
    ) -> Result<()> {
        let stem = self.shelf.stem()?;
        let (mut draft, mut last) = (Draft::new(stem.clone(), range.start), None::<Entry>);
        // Joined segments expire as one, so a record that is past retention has to go here.
        let expired_before = self.topic.settings.retention.map(|retention| self.now - retention);
        let add = |stored: &Stored, is_delivered: bool| {
            last = Some(stored.entry);
            if is_delivered
                && Some(stored.entry.arrival) >= expired_before
                && let Some(batch) = keep(stored)?
            {
                draft.push(stored.entry, &batch.settled())?;
            }
            Ok(if draft.data_bytes() >= max_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        self.scan(range, add).await?;
        match last {
            Some(last) => self.shelf.replace(stem, block_in_place(|| draft.finish(last, clean_end))?).await,
            None => Ok(()),
        }
    }

    /// Visits each retained write of `range`, and says whether consumers get its records.
    async fn scan(
        &self,
        range: Range<Offset>,
        mut visit: impl FnMut(&Stored, bool) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut next = range.start.max(self.topic.store.start(self.partition)?);
        while next < range.end {
            let loaded = timeout(LOAD_PATIENCE, self.topic.load(self.partition, next, STEP)).await;
            let (loaded, aborted) =
                loaded.map_err(|_| Error::TimedOut(format!("offset {next} could not be read")))??;
            let visit_all = || -> Result<Offset> {
                for stored in loaded.writes() {
                    if stored.entry.offset >= range.end || visit(&stored, stored.is_delivered(&aborted))?.is_break() {
                        return Ok(range.end);
                    }
                    next = stored.entry.end_offset();
                }
                Ok(next)
            };
            next = block_in_place(visit_all)?;
        }
        Ok(())
    }
}

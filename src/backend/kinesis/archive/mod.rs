//! Lets a topic outlast its stream: copies its committed records to the archive, and compacts them there.

mod manifest;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};

pub use self::manifest::{Manifest, remove_objects, space};
use super::Shared;
use super::provision::MAX_RETENTION_HOURS;
use super::topic::KinesisTopic;
use crate::compaction::{Rewriter, Shelf, clean_end};
use crate::error::{Error, Result};
use crate::log::{Draft, Entry, ReadLimit, SegmentSummary};
use crate::topics::settings::Settings;
use crate::topics::{Topic, TopicStore};
use crate::trouble::Trouble;
use crate::types::{Offset, PartitionId, Timestamp};

const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// A pass after a failure lists every object.
const FAILING_INTERVAL: Duration = Duration::from_secs(3);
/// A busy partition costs one object and one item in this time.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A read fetches a whole segment.
const SEGMENT_BYTES: u64 = 16 << 20;
const CONCURRENT_PARTITIONS: usize = 4;

/// Compaction happens in the archive, so a compacted topic needs one however briefly it keeps records.
pub fn is_archived(settings: &Settings) -> bool {
    settings.compaction.is_some()
        || settings.retention.is_none_or(|kept| kept > Duration::from_hours(MAX_RETENTION_HOURS))
}

pub fn check(shared: &Shared, settings: &Settings) -> Result<()> {
    match is_archived(settings) && shared.archive.is_none() {
        true => Err(Error::InvalidSetting(
            "a topic that is compacted, or kept over the 365 days that a stream can keep, needs `archive` in the config"
                .into(),
        )),
        false => Ok(()),
    }
}

struct Archive<'a> {
    owner: &'a KinesisTopic,
    partition: PartitionId,
}

impl KinesisTopic {
    pub(super) async fn keep_archiving(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), format!("the archive of topic '{}'", self.name));
        loop {
            tokio::time::sleep(PASS_INTERVAL).await;
            let Some(topic) = self.shared.catalog.get_by_id(self.id) else { continue };
            if !is_archived(&topic.settings) && self.manifest.lock().is_empty() {
                continue;
            }
            // After a start or a failure, the state store and the objects may hold more than memory knows.
            let outcome = self.pass(&topic, self.is_archive_in_doubt.swap(false, Ordering::AcqRel)).await;
            self.is_archive_in_doubt.fetch_or(outcome.is_err(), Ordering::AcqRel);
            match outcome {
                Ok(()) => trouble.clear(&subject),
                Err(error) => {
                    trouble.report(&subject, &error);
                    tokio::time::sleep(FAILING_INTERVAL).await;
                }
            }
        }
    }

    async fn pass(&self, topic: &Topic, is_in_doubt: bool) -> Result<()> {
        if is_in_doubt {
            let saved = self.saved_manifest().await?;
            self.remove_strays(&saved).await?;
            self.adopt_manifest(saved, |_| true);
        }
        let tend = async |partition| Archive { owner: self, partition }.tend(topic).await;
        let passes: Vec<_> = topic.partition_ids().map(tend).collect();
        let outcomes: Vec<_> = stream::iter(passes).buffer_unordered(CONCURRENT_PARTITIONS).collect().await;
        outcomes.into_iter().collect()
    }
}

impl Archive<'_> {
    async fn tend(&self, topic: &Topic) -> Result<()> {
        let Some(bounds) = self.owner.known_bounds(self.partition) else { return Ok(()) };
        let rewriter = Rewriter { topic, partition: self.partition, shelf: self, now: self.owner.shared.clock.now() };
        self.enforce_retention(&topic.settings, rewriter.now).await?;
        self.bridge_loss(rewriter.now).await?;
        let due_by = rewriter.now - topic.settings.max_open_time().min(MAX_WAIT);
        while is_archived(&topic.settings)
            && let Some(from) = self.due_from(bounds.stable, due_by)?
        {
            rewriter.copy(from..bounds.stable, SEGMENT_BYTES).await?;
        }
        rewriter.compact().await
    }

    /// Where the next segment begins, if records have waited since `due_by`.
    ///
    /// It takes in the segments before it for as long as none is twice the size of what follows. So a quiet
    /// partition has few objects, and a record is copied a few times at most.
    fn due_from(&self, stable: Offset, due_by: Timestamp) -> Result<Option<Offset>> {
        let mut segments = self.closed_segments()?;
        let start = self.owner.start(self.partition)?;
        let mut from = segments.last().map_or(start, SegmentSummary::end).max(start);
        let waiting =
            self.owner.peek(self.partition, from, ReadLimit { bytes: SEGMENT_BYTES as usize, at_least_one: true });
        let waiting = waiting.and_then(|slice| slice.extent);
        if from >= stable || waiting.as_ref().is_some_and(|extent| extent.entries()[0].arrival > due_by) {
            return Ok(None);
        }
        let mut bytes = waiting.map_or(0, |extent| extent.batch_bytes() as u64);
        while let Some(joined) = segments.pop_if(|last| {
            clean_end(last) == last.base && last.data_bytes() < 2 * bytes && last.data_bytes() + bytes < SEGMENT_BYTES
        }) {
            (from, bytes) = (joined.base, bytes + joined.data_bytes());
        }
        Ok(Some(from))
    }

    /// Offsets that left the stream before they were archived become empty, or consumers could never pass them.
    async fn bridge_loss(&self, now: Timestamp) -> Result<()> {
        let Some(last) = self.closed_segments()?.pop() else { return Ok(()) };
        let lost = self.owner.partition(self.partition).stream_start().0 - last.end().0;
        if lost <= 0 {
            return Ok(());
        }
        let empty = Entry { offset: last.end(), count: lost.min(i32::MAX.into()) as u32, arrival: now, ..last.last };
        let (name, partition, from, to) = (&self.owner.name, self.partition, empty.offset, empty.end_offset());
        tracing::warn!("offsets {from} up to {to} of {name}-{partition} are in neither the archive nor the stream");
        let stem = self.stem()?;
        self.replace(stem.clone(), Draft::new(stem, from).finish(empty, from)?).await
    }

    async fn enforce_retention(&self, settings: &Settings, now: Timestamp) -> Result<()> {
        let mut later_bytes = 0;
        let is_unwanted = |segment: &SegmentSummary| {
            let is_surplus = settings.retention_bytes.is_some_and(|limit| later_bytes >= limit);
            later_bytes += segment.data_bytes();
            is_surplus || settings.retention.is_some_and(|retention| now.since(segment.last.arrival) > retention)
        };
        if let Some(unwanted) = self.closed_segments()?.into_iter().rev().find(is_unwanted) {
            self.owner.raise_start(self.partition, unwanted.end()).await?;
        }
        let floor = self.owner.partition(self.partition).floor();
        match self.closed_segments()?.first().is_some_and(|first| first.end() <= floor) {
            true => self.owner.remove_unused(self.partition).await,
            false => Ok(()),
        }
    }
}

impl Shelf for Archive<'_> {
    fn closed_segments(&self) -> Result<Vec<SegmentSummary>> {
        Ok(self.owner.partition(self.partition).archived())
    }

    fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES
    }

    fn stem(&self) -> Result<PathBuf> {
        Ok(self.owner.shared.cache.new_stem())
    }

    async fn replace(&self, stem: PathBuf, segment: SegmentSummary) -> Result<()> {
        self.owner.add_segment(self.partition, stem, segment).await
    }
}

//! Answers questions about a partition's past from its marks, and moves its log start.

use std::sync::Arc;
use std::time::Duration;

use super::marks::Mark;
use super::numbering::PartitionState;
use super::record::starts_space;
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::error::{Error, Result};
use crate::log::SegmentSummary;
use crate::state::Key;
use crate::topics::TopicStore;
use crate::trouble::Trouble;
use crate::types::{Offset, PartitionId, Timestamp};

const RETENTION_INTERVAL: Duration = Duration::from_secs(2);
const MARKS_PER_PAGE: usize = 500;

impl KinesisTopic {
    pub(super) async fn keep_enforcing_retention(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), format!("retention of topic '{}'", self.name));
        let mut sizes_checked = Vec::new();
        loop {
            let enforce = async {
                // A finished shard concerns every gateway that leads a partition of it.
                for shard in self.shards().into_iter().filter(|shard| shard.is_finished() || self.holds(shard)) {
                    self.trim(&shard).await?;
                }
                self.forget_expired_aborts().await?;
                self.enforce_size(&mut sizes_checked).await
            };
            match enforce.await {
                Ok(()) => trouble.clear(&subject),
                Err(error) => trouble.report(&subject, &error),
            }
            tokio::time::sleep(RETENTION_INTERVAL).await;
        }
    }

    /// Finds the oldest mark that is still wanted and safe to replay from. Returns whether it moved.
    pub(super) async fn advance_oldest(&self, shard: &Shard) -> Result<bool> {
        match self.search_oldest(shard).await {
            // Another gateway has removed the marks, or all of an expired shard.
            Err(Error::Unavailable(_)) if self.shared.cluster.is_shared() => {
                let oldest = shard.marks.oldest().await?.unwrap_or_else(|| shard.newest());
                if oldest.number > 0 && oldest.number <= shard.newest().number {
                    self.note_oldest(shard, oldest);
                }
                Ok(false)
            }
            outcome => outcome,
        }
    }

    async fn search_oldest(&self, shard: &Shard) -> Result<bool> {
        let (horizon, ends) = (self.horizon(), shard.ends());
        let unwanted_before = self.settings().retention.map(|retention| self.shared.clock.now() - retention);
        let cuts_off = |mark: &Mark| mark.cuts_off_earlier(horizon) || Some(mark.state.clock) < unwanted_before;
        if ends.oldest.number == ends.newest.number {
            return Ok(false);
        }
        let second = match ends.second {
            Some(second) => second,
            None => shard.marks.get(ends.oldest.number + 1).await?,
        };
        if !cuts_off(&second) {
            shard.note_oldest(ends.oldest, Some(second));
            return Ok(false);
        }
        self.note_oldest(shard, shard.marks.search(second, ends.newest, cuts_off).await?);
        Ok(true)
    }

    /// Hides a partition's records below `offset`, for good.
    pub(super) async fn raise_start(&self, partition: PartitionId, offset: Offset) -> Result<()> {
        if offset > self.partition(partition).start() {
            let key = Key::new(starts_space(self.id), partition.to_string());
            self.shared.state.update(&key, |saved: Option<Offset>| Ok(offset.max(saved.unwrap_or_default()))).await?;
            self.partition(partition).raise_floor(offset);
        }
        Ok(())
    }

    /// The bytes written since the oldest mark, and those in the archive.
    pub(super) fn retained_bytes(&self, partition: PartitionId) -> u64 {
        let oldest = self
            .chain(partition)
            .first()
            .and_then(|shard| figure(&shard.ends().oldest, partition, |state| state.bytes));
        let archived: u64 = self.partition(partition).archived().iter().map(SegmentSummary::data_bytes).sum();
        archived + self.partition(partition).totals().bytes.saturating_sub(oldest.unwrap_or(0))
    }

    /// An offset before which no record is as late as `time`.
    pub(super) async fn offset_before(&self, partition: PartitionId, time: Timestamp) -> Result<Option<Offset>> {
        if let Some(segment) = self.partition(partition).archived().iter().find(|s| s.last.max_timestamp >= time) {
            return Ok(Some(segment.base));
        }
        if self.partition(partition).totals().max_timestamp < Some(time) {
            return Ok(None);
        }
        let is_earlier = |mark: &Mark| figure(mark, partition, |state| state.max_timestamp).flatten() < Some(time);
        match self.last_mark_where(partition, is_earlier).await? {
            Some(mark) => Ok(Some(mark.state.next_offset(partition))),
            // The latest record may have expired, so the running maximum says nothing.
            None => Ok(self.spans(partition).await?.into_iter().find(|&(_, max)| max >= time).map(|(start, _)| start)),
        }
    }

    pub(super) async fn latest_timestamp(&self, partition: PartitionId) -> Result<Option<Timestamp>> {
        let overall = self.partition(partition).totals().max_timestamp;
        let expired = self
            .chain(partition)
            .first()
            .and_then(|s| figure(&s.ends().oldest, partition, |state| state.max_timestamp));
        let in_stream = match overall > expired.flatten() {
            true => overall,
            false => self.spans(partition).await?.into_iter().map(|(_, max)| max).max(),
        };
        Ok(self.partition(partition).archived().iter().map(|segment| segment.last.max_timestamp).chain(in_stream).max())
    }

    /// The partition's last mark for which `holds` is true, if it is for the oldest. Once false, it must stay so.
    pub(super) async fn last_mark_where(
        &self,
        partition: PartitionId,
        holds: impl Fn(&Mark) -> bool,
    ) -> Result<Option<Arc<Mark>>> {
        let Some(shard) = self.chain(partition).into_iter().rfind(|shard| holds(&shard.ends().oldest)) else {
            return Ok(None);
        };
        let ends = shard.ends();
        shard.marks.search(ends.oldest, ends.newest, holds).await.map(Some)
    }

    /// The first offset and latest timestamp of each span that has records. This reads every mark.
    async fn spans(&self, partition: PartitionId) -> Result<Vec<(Offset, Timestamp)>> {
        let unmarked = self.partition(partition).totals().unmarked_max_timestamp;
        let (mut spans, mut start) = (Vec::new(), Offset(0));
        for shard in self.chain(partition) {
            let mut last = shard.ends().oldest;
            start = last.state.next_offset(partition);
            loop {
                let page = shard.marks.after(last.number, MARKS_PER_PAGE).await?;
                let is_last_page = page.len() < MARKS_PER_PAGE;
                for mark in page {
                    spans.extend(
                        figure(&mark, partition, |state| state.span_max_timestamp).flatten().map(|max| (start, max)),
                    );
                    (start, last) = (mark.state.next_offset(partition), mark);
                }
                if is_last_page {
                    break;
                }
            }
        }
        spans.extend(unmarked.map(|max| (start, max)));
        Ok(spans)
    }

    async fn trim(&self, shard: &Arc<Shard>) -> Result<()> {
        if self.advance_oldest(shard).await? {
            shard.marks.delete_before(shard.ends().oldest.number).await?;
        }
        let oldest = shard.ends().oldest;
        if oldest.is_final && oldest.read_up_to <= self.horizon() {
            self.forget_if_superseded(shard).await?;
        }
        Ok(())
    }

    /// `checked` holds, by partition, the limit and the marked bytes that were last looked at.
    async fn enforce_size(&self, checked: &mut Vec<(u64, u64)>) -> Result<()> {
        let Some(limit) = self.settings().retention_bytes else { return Ok(()) };
        checked.resize(self.binding().layout.partition_count() as usize, (0, 0));
        for (partition, checked) in (0..).map(PartitionId).zip(checked) {
            let bytes = |mark: &Mark| figure(mark, partition, |state| state.bytes).unwrap_or(0);
            let marked = self.chain(partition).last().map_or(0, |shard| bytes(&shard.newest()));
            if self.leadership(partition).is_err() {
                continue;
            }
            if *checked != (limit, marked)
                && let Some(mark) =
                    self.last_mark_where(partition, |mark| bytes(mark).saturating_add(limit) <= marked).await?
            {
                self.raise_start(partition, mark.state.next_offset(partition)).await?;
            }
            *checked = (limit, marked);
        }
        Ok(())
    }
}

fn figure<T>(mark: &Mark, partition: PartitionId, pick: impl FnOnce(&PartitionState) -> T) -> Option<T> {
    mark.state.partitions.get(&partition).map(pick)
}

//! Reads records again that are no longer cached, numbering them from the mark before them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::cache::CachedLog;
use super::marks::Mark;
use super::numbering::{Numbered, Position, Routes};
use super::poller::Poller;
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::aws::kinesis::{MAX_PAGE_RECORDS, ShardRecord};
use crate::error::{Error, Result};
use crate::log::SegmentSummary;
use crate::types::{Offset, PartitionId};

/// A reply of several MiB would get every reader of the shard throttled for seconds.
const PAGE_BYTES: u64 = 512 << 10;
/// A replay goes on past the span it was asked for until it has read this many pages.
const READ_AHEAD_PAGES: u32 = 4;
const MAX_MARKS: usize = 200;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

struct Replay<'a> {
    topic: &'a KinesisTopic,
    shard: &'a Shard,
    routes: Routes,
    progress: Mark,
    poller: Poller,
    unnumbered: VecDeque<ShardRecord>,
    pages: u32,
    is_exhausted: bool,
    logs: BTreeMap<PartitionId, CachedLog>,
}

/// `archived` is the segment that holds the offset, if that is to be read from the archive.
pub async fn run(topic: Arc<KinesisTopic>, partition: PartitionId, offset: Offset, archived: Option<SegmentSummary>) {
    let failure = match archived {
        Some(segment) => topic.load_segment(partition, segment).await.err(),
        None => replay(&topic, partition, offset).await.err(),
    };
    if let Some(error) = &failure {
        tracing::warn!("cannot read offset {offset} of {}-{partition} again: {error}", topic.name);
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    topic.partition(partition).end_replay(failure.filter(|error| !error.is_transient()));
}

async fn replay(topic: &KinesisTopic, partition: PartitionId, offset: Offset) -> Result<()> {
    let is_not_past = |mark: &Mark| mark.state.next_offset(partition) <= offset;
    let shard = topic.chain(partition).into_iter().find(|shard| !is_not_past(&shard.newest()));
    let expired = || Error::Unavailable("it has just expired".into());
    let shard = shard.ok_or_else(expired)?;
    let _turn = shard.replay_turn.lock().await;
    if topic.partition(partition).is_cached(offset) {
        return Ok(());
    }
    let ends = shard.ends();
    if !is_not_past(&ends.oldest) {
        return Err(expired());
    }
    let from = shard.marks.search(ends.oldest, ends.newest, is_not_past).await?;
    let mut replay = Replay {
        topic,
        shard: &shard,
        routes: topic.routes(&shard, &topic.binding()),
        progress: Mark::clone(&from),
        poller: Poller::default(),
        unnumbered: VecDeque::new(),
        pages: 0,
        is_exhausted: false,
        logs: BTreeMap::new(),
    };
    let marks = shard.marks.after(from.number, MAX_MARKS).await?;
    let page_records = page_records(&marks);
    for mark in marks {
        replay.read_up_to(&mark, page_records).await?;
        if replay.pages >= READ_AHEAD_PAGES || topic.partition(partition).is_cached(mark.state.next_offset(partition)) {
            break;
        }
    }
    // Nothing is served until it has been checked against a mark.
    for (id, log) in replay.logs {
        topic.partition(id).add_replay(log, replay.progress.state.next_offset(id));
    }
    Ok(())
}

/// How many records make a page of about [`PAGE_BYTES`], going by the spans ahead.
fn page_records(marks: &[Arc<Mark>]) -> usize {
    let (records, bytes) =
        marks.iter().fold((0, 1), |(records, bytes), mark| (records + mark.span.records, bytes + mark.span.bytes));
    ((records * PAGE_BYTES / bytes) as usize).clamp(1, MAX_PAGE_RECORDS)
}

impl Replay<'_> {
    async fn read_up_to(&mut self, mark: &Mark, page_records: usize) -> Result<()> {
        while self.progress.state.position != mark.state.position {
            match self.unnumbered.pop_front() {
                Some(record) if matches!(&mark.state.position, Position::After(last) if record.sequence <= *last) => {
                    self.number(&record)?;
                }
                None if !self.is_exhausted => {
                    let page = self.poller.next(self.topic, self.shard, &self.progress, page_records).await?;
                    self.is_exhausted = page.is_last || page.records.is_empty() && page.behind.is_zero();
                    self.pages += u32::from(!page.records.is_empty());
                    self.unnumbered = page.records.into();
                }
                _ => return Err(self.mismatch()),
            }
        }
        let agrees =
            |&partition: &PartitionId| self.progress.state.next_offset(partition) == mark.state.next_offset(partition);
        if self.routes.partitions.iter().all(agrees) { Ok(()) } else { Err(self.mismatch()) }
    }

    fn number(&mut self, record: &ShardRecord) -> Result<()> {
        let mut numbered = Numbered::default();
        self.progress.state.number(&self.routes, record, &mut numbered).map_err(|_| self.mismatch())?;
        for batch in &numbered.batches {
            let log = match self.logs.entry(batch.partition) {
                Entry::Occupied(log) => log.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.topic.shared.cache.new_log(batch.offset)),
            };
            log.append(batch, self.shard.id())?;
        }
        Ok(())
    }

    fn mismatch(&self) -> Error {
        // The likely cause is a shorter retention than the gateway last saw.
        self.topic.lineage_changed.notify_one();
        Error::Unreadable(format!("{} no longer holds the records that were numbered", self.topic.subject(self.shard)))
    }
}

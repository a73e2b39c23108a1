//! Marks: saved points in a shard's numbering, from which it can be resumed or repeated.
//!
//! A shard's marks are numbered consecutively, and each is written only if its number is free. So two
//! gateways cannot fork the series, and a search needs no index.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::numbering::{Position, ShardState};
use crate::aws::kinesis::ShardRecord;
use crate::error::{Error, Result};
use crate::state::{Key, Page, State};
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

/// Kinesis drops expired records silently. Nothing is read from a point that is this close to expiry.
pub const EXPIRY_MARGIN: Duration = Duration::from_secs(15 * 60);

/// How far a mark's ceiling lies beyond each partition's next offset.
const RESERVED_OFFSETS: u32 = 10_000_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub number: u64,
    pub state: ShardState,
    /// Every record that arrived before this time has been numbered.
    pub read_up_to: Timestamp,
    /// The stream's retention when the mark was saved. Raising it later does not bring back what has expired.
    pub retention: Duration,
    /// The records since the previous mark.
    pub span: Span,
    /// The shard is closed, and has no more records.
    pub is_final: bool,
    /// The records before this mark were lost, so no earlier mark leads up to it.
    pub is_jump: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first_arrival: Option<Timestamp>,
    pub records: u64,
    pub bytes: u64,
}

impl Span {
    /// A span expires with its first record, so a long one would take its later records with it far too soon.
    pub fn has_room_for(&self, record: &ShardRecord) -> bool {
        self.first_arrival.is_none_or(|first| record.arrival.since(first) < EXPIRY_MARGIN)
    }

    pub fn add(&mut self, record: &ShardRecord) {
        self.first_arrival = Some(self.first_arrival.map_or(record.arrival, |first| first.min(record.arrival)));
        self.records += 1;
        self.bytes += record.data.len() as u64;
    }
}

impl Mark {
    /// The first mark of a shard, with nothing read.
    pub fn first(state: ShardState, read_up_to: Timestamp, retention: Duration) -> Self {
        Self { number: 0, state, read_up_to, retention, span: Span::default(), is_final: false, is_jump: false }
    }

    /// Prepares this mark to gather what follows it, as the next one.
    pub fn advance(&mut self) {
        (self.number, self.span, self.is_jump) = (self.number + 1, Span::default(), false);
        self.state.partitions.values_mut().for_each(|state| state.span_max_timestamp = None);
    }

    pub fn reserve_offsets(&mut self) {
        for state in self.state.partitions.values_mut() {
            state.ceiling = state.ceiling.max(state.sequencer.next_offset() + RESERVED_OFFSETS);
        }
    }

    /// Turns the mark into one that abandons all records before `time`, and every offset they may have had.
    pub fn jump_to(&mut self, time: Timestamp) {
        self.state.partitions.values_mut().for_each(|state| state.jump_to_ceiling());
        (self.state.position, self.read_up_to, self.is_jump) = (Position::From(time), time, true);
    }

    pub fn ceiling(&self, partition: PartitionId) -> Offset {
        self.state.partitions.get(&partition).map_or(Offset(0), |state| state.ceiling)
    }

    /// Whether the previous mark can no longer be replayed up to this one, given the oldest safe time.
    pub fn cuts_off_earlier(&self, horizon: Timestamp) -> bool {
        self.is_jump || self.span.first_arrival.unwrap_or(self.read_up_to) <= horizon
    }
}

/// The saved marks of one shard.
#[derive(Clone)]
pub struct Marks {
    state: State,
    space: String,
}

impl Marks {
    pub fn new(state: State, topic: TopicId, shard: ShardId) -> Self {
        Self { state, space: format!("marks/{topic}/{}", shard.0) }
    }

    /// Fails with [`Error::Conflict`] if another mark has that number.
    pub async fn save(&self, mark: &Mark) -> Result<()> {
        let stored = self.state.save_once(&self.key(mark.number), mark.clone()).await?;
        if stored == *mark { Ok(()) } else { Err(Error::Conflict) }
    }

    pub async fn oldest(&self) -> Result<Option<Arc<Mark>>> {
        Ok(self.page(Page::After { name: None, limit: 1 }).await?.pop())
    }

    pub async fn newest(&self) -> Result<Option<Arc<Mark>>> {
        Ok(self.page(Page::Last).await?.pop())
    }

    pub async fn get(&self, number: u64) -> Result<Arc<Mark>> {
        let mark = self.state.load(&self.key(number)).await?.map(|item| Arc::new(item.value));
        mark.ok_or_else(|| Error::Unavailable(format!("mark {number} of {} has been removed", self.space)))
    }

    pub async fn after(&self, number: u64, limit: usize) -> Result<Vec<Arc<Mark>>> {
        self.page(Page::After { name: Some(&name(number)), limit }).await
    }

    /// The last mark for which `holds` is true, given that it is for `low` and, once false, stays so.
    pub async fn search(
        &self,
        mut low: Arc<Mark>,
        newest: Arc<Mark>,
        holds: impl Fn(&Mark) -> bool,
    ) -> Result<Arc<Mark>> {
        if holds(&newest) {
            return Ok(newest);
        }
        let (mut high, mut step) = (newest.number, 1);
        while low.number + 1 < high {
            // Steps start small, because retention moves on by a mark or two at a time.
            let probe = self.get((low.number + step).min(low.number.midpoint(high))).await?;
            match holds(&probe) {
                true => (low, step) = (probe, step.saturating_mul(8).min(high)),
                false => high = probe.number,
            }
        }
        Ok(low)
    }

    pub async fn delete_before(&self, number: u64) -> Result<()> {
        let first_kept = name(number);
        self.state.delete_until(&self.space, |name| *name >= *first_kept).await
    }

    async fn page(&self, page: Page<'_>) -> Result<Vec<Arc<Mark>>> {
        Ok(self.state.load_page(&self.space, page).await?.into_iter().map(|(_, item)| Arc::new(item.value)).collect())
    }

    fn key(&self, number: u64) -> Key {
        Key::new(&self.space, name(number))
    }
}

fn name(number: u64) -> String {
    format!("{number:020}")
}

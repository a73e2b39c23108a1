//! Gives offsets to a shard's records.
//!
//! The result depends only on the records, the shard's saved ranges and the state it starts from:
//! never on a clock or a setting. So a replay, or another gateway, numbers them the same way.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::aws::kinesis::ShardRecord;
use crate::batch::{Batch, BatchBuilder, MAX_INFLATED_BYTES};
use crate::error::{Error, Result};
use crate::format::{self, Contents, Packing, Part, Put, PutId, plain};
use crate::layout::{HashKey, HashRange, Layout, Owner, Range, range_for};
use crate::log::Origin;
use crate::sequencer::{Sequencer, Verdict};
use crate::types::{Offset, PartitionId, SequenceNumber, Timestamp, TopicId};

/// A batch whose last piece has not arrived within this time is dropped.
const PIECES_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ASSEMBLED_BYTES: usize = 2 * MAX_INFLATED_BYTES;

/// How far a shard has been numbered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// Nothing yet. Numbering begins with the first record that arrived at this time or later.
    From(Timestamp),
    After(SequenceNumber),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardState {
    pub position: Position,
    /// The latest arrival time so far. Arrival times themselves can go backwards.
    pub clock: Timestamp,
    pub partitions: BTreeMap<PartitionId, PartitionState>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    pub sequencer: Sequencer,
    last_put: PutId,
    unfinished: Option<Unfinished>,
    /// No offset from this one on has been served.
    pub ceiling: Offset,
    /// The size of all batches so far.
    pub bytes: u64,
    pub max_timestamp: Option<Timestamp>,
    /// The same, since the last mark only.
    pub span_max_timestamp: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Unfinished {
    began: Timestamp,
    pieces: Vec<Bytes>,
}

/// Which partition takes which of a shard's records.
#[derive(Debug, Clone)]
pub struct Routes {
    topic: TopicId,
    ranges: Vec<Range>,
    pub partitions: BTreeSet<PartitionId>,
    /// Set if another gateway may have added partitions from this number on.
    pub unknown_from: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Numbered {
    pub batches: Vec<NumberedBatch>,
    pub puts: Vec<ReadBack>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NumberedBatch {
    pub partition: PartitionId,
    pub offset: Offset,
    pub batch: Batch,
    pub origin: Origin,
    pub arrival: Timestamp,
}

/// The fate of a put.
#[derive(Debug, PartialEq, Eq)]
pub struct ReadBack {
    pub partition: PartitionId,
    pub id: PutId,
    /// One for each batch that ends in the put. None if a later epoch has shut the put out.
    pub outcomes: Option<Vec<Result<Offset>>>,
}

/// Why a record cannot be numbered yet. The state is as it was before that record.
#[derive(Debug, PartialEq, Eq)]
pub enum Blocked {
    /// The range that starts here must become a partition first.
    Dormant(HashKey),
    /// The layout must be read again first.
    UnknownPartition,
    UnknownVersion(u8),
}

impl Routes {
    pub fn new(topic: TopicId, shard: HashRange, saved_ranges: &[Range], layout: &Layout) -> Self {
        let resolve = |range: &Range| Range {
            owner: layout.owner_of(range).map_or_else(|| range.owner.clone(), Owner::Partition),
            ..*range
        };
        Self {
            topic,
            ranges: saved_ranges.iter().map(resolve).collect(),
            partitions: layout.anchored_in(shard).collect(),
            unknown_from: None,
        }
    }

    pub fn partition_for(&self, key: Option<&[u8]>) -> Result<PartitionId, Blocked> {
        let range = &self.ranges[key.map_or(0, |key| range_for(&self.ranges, key))];
        match range.owner {
            Owner::Partition(id) => Ok(id),
            Owner::Dormant(_) => Err(Blocked::Dormant(range.keys.first)),
        }
    }
}

impl Position {
    pub fn is_before(&self, record: &ShardRecord) -> bool {
        match self {
            Self::From(time) => record.arrival >= *time,
            Self::After(sequence) => record.sequence > *sequence,
        }
    }
}

impl ShardState {
    pub fn next_offset(&self, partition: PartitionId) -> Offset {
        self.partitions.get(&partition).map_or(Offset(0), |state| state.sequencer.next_offset())
    }

    pub fn has_unfinished_batch(&self) -> bool {
        self.partitions.values().any(|state| state.unfinished.is_some())
    }

    /// Drops what has expired. It changes no outcome, so it may be called at any point.
    pub fn sweep(&mut self) {
        for state in self.partitions.values_mut() {
            state.sequencer.forget_expired(self.clock);
            state.forget_expired_pieces(self.clock);
        }
    }

    /// Numbers the shard's next record. One that is not past the position is passed over.
    pub fn number(&mut self, routes: &Routes, record: &ShardRecord, out: &mut Numbered) -> Result<(), Blocked> {
        if !self.position.is_before(record) {
            return Ok(());
        }
        let clock = self.clock.max(record.arrival);
        let is_unknown = Cell::new(false);
        let lives_here = |partition: PartitionId| {
            is_unknown.set(routes.unknown_from.is_some_and(|from| partition.0 >= from));
            routes.partitions.contains(&partition)
        };
        match format::decode(routes.topic, &record.data, lives_here) {
            _ if is_unknown.get() => return Err(Blocked::UnknownPartition),
            Contents::UnknownVersion(version) => return Err(Blocked::UnknownVersion(version)),
            Contents::Put(put) => self.partitions.entry(put.partition).or_default().apply(put, clock, out),
            Contents::Native => {
                let only = (record.partition_key.as_ref().map(String::as_bytes), &record.data[..]);
                self.number_native(routes, [only], Origin::Native, record.arrival, out)?;
            }
            Contents::Aggregate(records) => {
                let records = records.iter().map(|record| (Some(&record.partition_key[..]), &record.data[..]));
                self.number_native(routes, records, Origin::Aggregate, record.arrival, out)?;
            }
        }
        (self.position, self.clock) = (Position::After(record.sequence.clone()), clock);
        Ok(())
    }

    fn number_native<'a>(
        &mut self,
        routes: &Routes,
        records: impl IntoIterator<Item = (Option<&'a [u8]>, &'a [u8])>,
        origin: Origin,
        arrival: Timestamp,
        out: &mut Numbered,
    ) -> Result<(), Blocked> {
        let mut builders = BTreeMap::new();
        for (key, data) in records {
            builders
                .entry(routes.partition_for(key)?)
                .or_insert_with(|| BatchBuilder::new(arrival))
                .push(key.filter(|key| !plain::is_stand_in_key(key)), data);
        }
        for (partition, builder) in builders {
            let (state, batch) = (self.partitions.entry(partition).or_default(), builder.finish());
            let offset = state.sequencer.next_offset();
            state.sequencer.accept_native(&batch);
            state.tally(&batch);
            out.batches.push(NumberedBatch { partition, offset, batch, origin, arrival });
        }
        Ok(())
    }
}

impl PartitionState {
    /// Gives up the offsets below the ceiling, whose records can no longer be read.
    pub fn jump_to_ceiling(&mut self) {
        self.sequencer = Sequencer::starting_at(self.ceiling);
        self.unfinished = None;
    }

    fn apply(&mut self, put: Put, clock: Timestamp, out: &mut Numbered) {
        let Put { partition, id, packing, parts } = put;
        if id.epoch < self.last_put.epoch {
            out.puts.push(ReadBack { partition, id, outcomes: None });
        }
        if id <= self.last_put {
            return;
        }
        if id.epoch > self.last_put.epoch {
            self.unfinished = None;
        }
        self.last_put = id;
        self.forget_expired_pieces(clock);
        let mut outcomes = Vec::new();
        for part in parts {
            let Some(assembled) = self.assemble(packing, part, clock) else { continue };
            outcomes.push(assembled.and_then(|batch| {
                let verdict = self.sequencer.judge(&batch, clock);
                if let Verdict::Accepted(offset) = verdict {
                    self.sequencer.accept(&batch, clock);
                    self.tally(&batch);
                    let origin = Origin::of(&batch);
                    out.batches.push(NumberedBatch { partition, offset, batch, origin, arrival: clock });
                }
                verdict.offset()
            }));
        }
        out.puts.push(ReadBack { partition, id, outcomes: Some(outcomes) });
    }

    /// None until the batch's last piece.
    fn assemble(&mut self, packing: Packing, part: Part, clock: Timestamp) -> Option<Result<Batch>> {
        let continued = |unfinished: &Unfinished| {
            unfinished.pieces.len() == part.index as usize
                && unfinished.pieces.iter().map(Bytes::len).sum::<usize>() <= MAX_ASSEMBLED_BYTES
        };
        let earlier = self.unfinished.take().filter(continued);
        let mut batch = earlier.or_else(|| (part.index == 0).then(|| Unfinished { began: clock, pieces: Vec::new() }));
        if let Some(batch) = &mut batch {
            batch.pieces.push(part.bytes);
        }
        if !part.is_last {
            self.unfinished = batch;
            return None;
        }
        let joined = batch.map(|mut batch| match batch.pieces.len() {
            1 => batch.pieces.remove(0),
            _ => batch.pieces.concat().into(),
        });
        let assembled = joined.and_then(|joined| packing.assemble(joined).ok());
        Some(assembled.ok_or_else(|| Error::Unavailable("a piece of the batch did not reach the stream".into())))
    }

    fn forget_expired_pieces(&mut self, clock: Timestamp) {
        self.unfinished.take_if(|unfinished| clock.since(unfinished.began) >= PIECES_LIFETIME);
    }

    fn tally(&mut self, batch: &Batch) {
        self.bytes += batch.bytes().len() as u64;
        self.max_timestamp = self.max_timestamp.max(Some(batch.max_timestamp()));
        self.span_max_timestamp = self.span_max_timestamp.max(Some(batch.max_timestamp()));
    }
}

#[cfg(test)]
mod tests;

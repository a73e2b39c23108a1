//! Turns a partition's ordered writes into offsets and verdicts, by Kafka's producer rules.
//!
//! On Kinesis a replay must reach the same verdicts as the first reading, so the constants here are
//! part of the stored format.

mod aborts;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::aborts::{Aborted, Aborts};
use crate::batch::{Batch, Decision, ProducerStamp};
use crate::error::{Error, Result};
use crate::types::{Offset, Timestamp};

/// Clients keep at most this many batches in flight per partition.
const REMEMBERED_BATCHES: usize = 5;

/// Kafka's default `producer.id.expiration.ms`.
const PRODUCER_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// Past this many producers in a partition, the one that has been quiet longest is forgotten.
const MAX_PRODUCERS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Accepted(Offset),
    /// The batch is already in the log, at this offset.
    Repeat(Offset),
    OutOfOrder,
    Fenced,
    /// The producer has a transaction open, and the batch is not part of it.
    OutsideTransaction,
}

impl Verdict {
    pub fn offset(self) -> Result<Offset> {
        match self {
            Self::Accepted(offset) | Self::Repeat(offset) => Ok(offset),
            Self::OutOfOrder => Err(Error::OutOfOrder),
            Self::Fenced => Err(Error::ProducerFenced),
            Self::OutsideTransaction => Err(Error::OutsideTransaction),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequencer {
    next_offset: Offset,
    /// The offset after the last record that a Kinesis producer wrote.
    native_end: Offset,
    producers: BTreeMap<i64, Producer>,
    /// By producer id. Only a marker ends one, however long its producer has been quiet.
    #[serde(default)]
    open: BTreeMap<i64, OpenTransaction>,
    /// The offset after the last marker.
    #[serde(default)]
    marker_end: Offset,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub first: Offset,
    pub began: Timestamp,
}

/// A producer as admin tools are shown it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerView {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_write: Timestamp,
    pub transaction: Option<OpenTransaction>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    last_write: Timestamp,
    batches: VecDeque<WrittenBatch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct WrittenBatch {
    first_sequence: i32,
    count: u32,
    offset: Offset,
}

impl Sequencer {
    /// A sequencer that knows no producer and continues at `offset`.
    pub fn starting_at(offset: Offset) -> Self {
        Self { next_offset: offset, ..Self::default() }
    }

    pub fn next_offset(&self) -> Offset {
        self.next_offset
    }

    pub fn native_end(&self) -> Offset {
        self.native_end
    }

    pub fn marker_end(&self) -> Offset {
        self.marker_end
    }

    /// The transaction that holds `read_committed` consumers back.
    pub fn oldest_open(&self) -> Option<OpenTransaction> {
        self.open.values().min().copied()
    }

    pub fn producers(&self) -> Vec<ProducerView> {
        let view = |(&id, producer): (&i64, &Producer)| ProducerView {
            id,
            epoch: producer.epoch,
            last_sequence: producer.batches.back().map(|_| producer.next_sequence().wrapping_sub(1) & i32::MAX),
            last_write: producer.last_write,
            transaction: self.open.get(&id).copied(),
        };
        self.producers.iter().map(view).collect()
    }

    /// Decides on a batch that arrives at `now`, which must never go backwards.
    ///
    /// Nothing changes until [`Self::accept`] is called, so a batch that cannot be stored leaves no trace.
    pub fn judge(&self, batch: &Batch, now: Timestamp) -> Verdict {
        let accepted = Verdict::Accepted(self.next_offset);
        let Some(stamp) = batch.producer().filter(|_| !batch.is_control()) else { return accepted };
        // As in Kafka, a producer that is not remembered may continue at any sequence number.
        let Some(producer) = self.producers.get(&stamp.id).filter(|producer| !producer.is_expired(now)) else {
            return accepted;
        };
        if stamp.epoch < producer.epoch {
            return Verdict::Fenced;
        }
        if let Some(offset) = producer.offset_of(stamp, batch.count()) {
            return Verdict::Repeat(offset);
        }
        let expected = if stamp.epoch > producer.epoch { 0 } else { producer.next_sequence() };
        if stamp.first_sequence != expected {
            return Verdict::OutOfOrder;
        }
        if !batch.is_transactional() && self.open.contains_key(&stamp.id) {
            Verdict::OutsideTransaction
        } else {
            accepted
        }
    }

    /// Gives the next offsets to a Kafka producer's batch, or to a marker. Returns what that aborted.
    pub fn accept(&mut self, batch: &Batch, now: Timestamp) -> Option<Aborted> {
        let offset = self.next_offset;
        self.next_offset = offset + batch.count();
        let stamp = batch.producer()?;
        let producer = self.producers.entry(stamp.id).or_default();
        if producer.epoch < stamp.epoch || producer.is_expired(now) {
            producer.batches.clear();
            producer.epoch = stamp.epoch;
        }
        producer.last_write = now;
        if !batch.is_control() {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            producer.batches.push_back(WrittenBatch {
                first_sequence: stamp.first_sequence,
                count: batch.count(),
                offset,
            });
        }
        if self.producers.len() > MAX_PRODUCERS {
            self.forget_quietest();
        }
        let Some(decision) = batch.decision() else {
            if batch.is_transactional() {
                self.open.entry(stamp.id).or_insert(OpenTransaction { first: offset, began: now });
            }
            return None;
        };
        self.marker_end = self.next_offset;
        let ended = self.open.remove(&stamp.id).filter(|_| decision == Decision::Abort)?;
        let stable = self.oldest_open().map_or(self.next_offset, |open| open.first);
        Some(Aborted { producer: stamp.id, first: ended.first, marker: offset, stable })
    }

    /// Gives the next offsets to records from a Kinesis producer.
    pub fn accept_native(&mut self, batch: &Batch) {
        self.next_offset = self.next_offset + batch.count();
        self.native_end = self.next_offset;
    }

    /// Frees memory. It changes no verdict, so it may be called at any point.
    pub fn forget_expired(&mut self, now: Timestamp) {
        self.producers.retain(|id, producer| !producer.is_expired(now) || self.open.contains_key(id));
    }

    fn forget_quietest(&mut self) {
        let quietest = self.producers.iter().min_by_key(|(_, producer)| producer.batches.back().map(|b| b.offset));
        if let Some((&id, _)) = quietest {
            self.producers.remove(&id);
        }
    }
}

impl Producer {
    fn is_expired(&self, now: Timestamp) -> bool {
        now.since(self.last_write) >= PRODUCER_LIFETIME
    }

    fn offset_of(&self, stamp: ProducerStamp, count: u32) -> Option<Offset> {
        let same = |batch: &&WrittenBatch| batch.first_sequence == stamp.first_sequence && batch.count == count;
        self.batches.iter().find(same).filter(|_| stamp.epoch == self.epoch).map(|batch| batch.offset)
    }

    /// Sequence numbers wrap from `i32::MAX` to 0.
    fn next_sequence(&self) -> i32 {
        self.batches.back().map_or(0, |last| last.first_sequence.wrapping_add_unsigned(last.count) & i32::MAX)
    }
}

#[cfg(test)]
mod tests;

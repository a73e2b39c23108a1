//! Turns a partition's ordered writes into offsets and verdicts, by Kafka's producer rules.
//!
//! On Kinesis a replay must reach the same verdicts as the first reading, so the constants here are
//! part of the stored format.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, ProducerStamp};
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
}

impl Verdict {
    pub fn offset(self) -> Result<Offset> {
        match self {
            Self::Accepted(offset) | Self::Repeat(offset) => Ok(offset),
            Self::OutOfOrder => Err(Error::OutOfOrder),
            Self::Fenced => Err(Error::ProducerFenced),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequencer {
    next_offset: Offset,
    /// The offset after the last record that a Kinesis producer wrote.
    native_end: Offset,
    producers: BTreeMap<i64, Producer>,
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

    /// Decides on a batch that arrives at `now`, which must never go backwards.
    ///
    /// Nothing changes until [`Self::accept`] is called, so a batch that cannot be stored leaves no trace.
    pub fn judge(&self, batch: &Batch, now: Timestamp) -> Verdict {
        let accepted = Verdict::Accepted(self.next_offset);
        let Some(stamp) = batch.producer() else { return accepted };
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
        if stamp.first_sequence == expected { accepted } else { Verdict::OutOfOrder }
    }

    /// Gives the next offsets to a Kafka producer's batch.
    pub fn accept(&mut self, batch: &Batch, now: Timestamp) {
        if let Some(stamp) = batch.producer() {
            let producer = self.producers.entry(stamp.id).or_default();
            if producer.epoch != stamp.epoch || producer.is_expired(now) {
                producer.batches.clear();
            } else if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            (producer.epoch, producer.last_write) = (stamp.epoch, now);
            let (first_sequence, offset) = (stamp.first_sequence, self.next_offset);
            producer.batches.push_back(WrittenBatch { first_sequence, count: batch.count(), offset });
            if self.producers.len() > MAX_PRODUCERS {
                self.forget_quietest();
            }
        }
        self.next_offset = self.next_offset + batch.count();
    }

    /// Gives the next offsets to records from a Kinesis producer.
    pub fn accept_native(&mut self, batch: &Batch) {
        self.next_offset = self.next_offset + batch.count();
        self.native_end = self.next_offset;
    }

    /// Frees memory. It changes no verdict, so it may be called at any point.
    pub fn forget_expired(&mut self, now: Timestamp) {
        self.producers.retain(|_, producer| !producer.is_expired(now));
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
mod tests {
    use super::*;
    use crate::batch::testing::{batch_of, stamped};

    /// Offers a batch of two records.
    fn offer(sequencer: &mut Sequencer, id: i64, epoch: i16, sequence: i32, now: i64) -> Verdict {
        let batch = stamped(&batch_of(0, ["a", "b"]), id, epoch, sequence);
        let verdict = sequencer.judge(&batch, Timestamp(now));
        if matches!(verdict, Verdict::Accepted(_)) {
            sequencer.accept(&batch, Timestamp(now));
        }
        verdict
    }

    #[test]
    fn the_last_five_batches_are_recognised_as_repeats() {
        let mut sequencer = Sequencer::default();
        for n in 0..6 {
            assert_eq!(offer(&mut sequencer, 1, 0, n * 2, 0), Verdict::Accepted(Offset(i64::from(n) * 2)));
        }
        assert_eq!(offer(&mut sequencer, 1, 0, 2, 0), Verdict::Repeat(Offset(2)));
        assert_eq!(offer(&mut sequencer, 1, 0, 0, 0), Verdict::OutOfOrder);
        assert_eq!(offer(&mut sequencer, 1, 0, 14, 0), Verdict::OutOfOrder);
        assert_eq!(sequencer.next_offset(), Offset(12));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        let mut sequencer = Sequencer::default();
        offer(&mut sequencer, 1, 0, 0, 0);
        assert_eq!(offer(&mut sequencer, 1, 1, 2, 0), Verdict::OutOfOrder);
        assert_eq!(offer(&mut sequencer, 1, 1, 0, 0), Verdict::Accepted(Offset(2)));
        assert_eq!(offer(&mut sequencer, 1, 0, 2, 0), Verdict::Fenced);
    }

    #[test]
    fn sequence_numbers_wrap() {
        let mut sequencer = Sequencer::default();
        offer(&mut sequencer, 1, 0, i32::MAX, 0);
        assert_eq!(offer(&mut sequencer, 1, 0, 1, 0), Verdict::Accepted(Offset(2)));
    }

    #[test]
    fn an_expired_producer_may_continue_anywhere_whether_or_not_it_was_swept() {
        let day = PRODUCER_LIFETIME.as_millis() as i64;
        let mut kept = Sequencer::default();
        offer(&mut kept, 1, 0, 0, 0);
        assert_eq!(offer(&mut kept, 1, 0, 50, day - 1), Verdict::OutOfOrder);
        let mut swept = kept.clone();
        swept.forget_expired(Timestamp(day));
        for sequencer in [&mut kept, &mut swept] {
            assert_eq!(offer(sequencer, 1, 0, 50, day), Verdict::Accepted(Offset(2)));
        }
        assert_eq!(kept, swept);
    }

    #[test]
    fn a_full_table_forgets_the_quietest_producer() {
        let mut sequencer = Sequencer::default();
        for id in 0..MAX_PRODUCERS as i64 {
            offer(&mut sequencer, id, 0, 0, 0);
        }
        offer(&mut sequencer, 0, 0, 2, 0);
        offer(&mut sequencer, 9_999, 0, 0, 0);
        assert_eq!(sequencer.producers.len(), MAX_PRODUCERS);
        assert!(sequencer.producers.contains_key(&0) && !sequencer.producers.contains_key(&1));
    }
}

//! Finds a consumer's oldest unread record, and counts the offsets ahead of it that hold nothing for it.

use crate::log::{Entry, Origin, ReadLimit};
use crate::topics::{Bounds, Slice, Topic};
use crate::types::{Offset, PartitionId, Timestamp};

/// What one snapshot looks through for one consumer. The next goes on from there if the consumer has not moved.
const STEPS: usize = 4;
const STEP_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Survey {
    pub(super) reached: Offset,
    /// Markers, aborted records and gaps, between the consumer and `reached`.
    pub(super) passed_over: i64,
    pub(super) oldest_arrival: Option<Timestamp>,
    /// The records at `reached` have to be read from the stream first.
    pub(super) is_stuck: bool,
}

impl Survey {
    pub(super) fn starting_at(offset: Offset) -> Self {
        Self { reached: offset, passed_over: 0, oldest_arrival: None, is_stuck: false }
    }

    /// Whether the oldest unread record is found, or there is none.
    pub(super) fn is_dated(&self, bounds: Bounds) -> bool {
        self.oldest_arrival.is_some() || self.reached >= bounds.stable
    }

    pub(super) fn advance(&mut self, topic: &Topic, partition: PartitionId, bounds: Bounds) {
        for _ in 0..STEPS {
            let is_sparse = self.reached < bounds.dense_from.min(bounds.stable);
            if self.is_dated(bounds) && !is_sparse {
                return;
            }
            let limit = ReadLimit { bytes: if is_sparse { STEP_BYTES } else { 0 }, at_least_one: true };
            let Some(writes) = topic.store.peek(partition, self.reached, limit).and_then(stable_writes) else {
                return self.is_stuck = self.oldest_arrival.is_none();
            };
            self.is_stuck = false;
            for (entry, is_delivered) in writes {
                let first_record = if is_delivered { entry.offset.max(self.reached) } else { entry.end_offset() };
                self.passed_over += first_record.0 - self.reached.0;
                self.reached = entry.end_offset();
                self.oldest_arrival = self.oldest_arrival.or(is_delivered.then_some(entry.arrival));
            }
        }
    }
}

/// Each write, and whether consumers get its records. Unless a transaction was aborted, the index tells that.
fn stable_writes(mut slice: Slice) -> Option<Vec<(Entry, bool)>> {
    slice.keep_stable();
    let extent = slice.extent?;
    Some(match slice.aborted.is_empty() {
        true => extent.entries().iter().map(|&entry| (entry, entry.origin != Origin::Control)).collect(),
        false => {
            extent.load().ok()?.writes().map(|stored| (stored.entry, stored.is_delivered(&slice.aborted))).collect()
        }
    })
}

//! The writes of a `plain` topic, from their admission until they are stored. A state machine without I/O.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::queue::{Caller, backoff};
use crate::aws::{AwsError, Kind};
use crate::batch::ProducerStamp;
use crate::error::{Error, Result};
use crate::format::plain::BareRecord;
use crate::topics::Written;
use crate::types::{Offset, PartitionId};

/// A retry of one of this many finished batches is still recognised.
const REMEMBERED_BATCHES: usize = 1024;

/// Names an idempotent producer's batch.
pub type BatchName = (PartitionId, ProducerStamp);

#[derive(Default)]
pub struct PlainQueue {
    batches: HashMap<u64, Running>,
    next_batch: u64,
    ready: VecDeque<Item>,
    delayed: BTreeMap<Instant, Vec<Item>>,
    /// For each key that has a record under way, those waiting behind it.
    lanes: HashMap<String, VecDeque<Item>>,
    finished: VecDeque<BatchName>,
    bytes: usize,
}

struct Running {
    name: Option<BatchName>,
    callers: Vec<Caller>,
    deadline: Instant,
    unstored: usize,
    has_begun: bool,
    may_be_stored: bool,
    throttled_since: Option<Instant>,
}

#[derive(Debug)]
pub struct Item {
    pub record: BareRecord,
    batch: u64,
    holds_lane: bool,
    failures: u32,
}

impl Item {
    pub fn size(&self) -> usize {
        self.record.partition_key.len() + self.record.data.len()
    }
}

impl PlainQueue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_idle(&self) -> bool {
        self.bytes == 0
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.delayed.keys().next().copied()
    }

    pub fn push(
        &mut self,
        name: Option<BatchName>,
        records: Vec<BareRecord>,
        is_ordered: bool,
        deadline: Instant,
        caller: Caller,
    ) {
        if let Some(name) = name {
            if self.finished.contains(&name) {
                return caller.answer(Ok(stored(Duration::ZERO)));
            }
            // A batch that is about to be dropped with its pipeline is no use to a retry.
            let is_running = |running: &&mut Running| running.name == Some(name) && !running.is_doomed();
            if let Some(running) = self.batches.values_mut().find(is_running) {
                running.deadline = running.deadline.max(deadline);
                return running.callers.push(caller);
            }
        }
        self.next_batch += 1;
        let running = Running {
            name,
            callers: vec![caller],
            deadline,
            unstored: records.len(),
            has_begun: false,
            may_be_stored: false,
            throttled_since: None,
        };
        self.batches.insert(self.next_batch, running);
        for record in records {
            let item = Item { record, batch: self.next_batch, holds_lane: is_ordered, failures: 0 };
            self.bytes += item.size();
            match is_ordered.then(|| self.lanes.entry(item.record.partition_key.clone())) {
                Some(Entry::Occupied(lane)) => lane.into_mut().push_back(item),
                Some(Entry::Vacant(lane)) => {
                    lane.insert(VecDeque::new());
                    self.ready.push_back(item);
                }
                None => self.ready.push_back(item),
            }
        }
    }

    /// Drops the unsent batches that have expired, and those pipelined with a refused one.
    pub fn expire(&mut self, now: Instant) {
        for running in self.batches.values().filter(|running| running.deadline <= now && !running.has_begun) {
            running.callers.iter().for_each(Caller::break_pipeline);
        }
        for (_, running) in self.batches.extract_if(|_, running| running.is_doomed()) {
            running.answer(&Err(Error::TimedOut("the batch, or one before it, could not be sent in time".into())));
        }
    }

    /// The records for one call, within its limits.
    pub fn poll_call(&mut self, now: Instant, max_items: usize, max_bytes: usize) -> Vec<Item> {
        while let Some(due) = self.delayed.first_entry().filter(|entry| *entry.key() <= now) {
            due.remove().into_iter().rev().for_each(|item| self.ready.push_front(item));
        }
        let (mut call, mut bytes) = (Vec::new(), 0);
        while let Some(item) = self
            .ready
            .pop_front_if(|item| call.is_empty() || call.len() < max_items && bytes + item.size() <= max_bytes)
        {
            match self.batches.get_mut(&item.batch) {
                Some(running) => {
                    running.has_begun = true;
                    bytes += item.size();
                    call.push(item);
                }
                None => self.release(&item),
            }
        }
        call
    }

    /// `jitter` is from 0 to 1.
    pub fn handle_result(&mut self, now: Instant, mut item: Item, result: Result<(), &AwsError>, jitter: f64) {
        let Entry::Occupied(mut running) = self.batches.entry(item.batch) else { return self.release(&item) };
        running.get_mut().may_be_stored |= result.err().is_none_or(|error| error.kind == Kind::Unknown);
        match result {
            Err(error) if error.kind.is_transient() => {
                if error.kind == Kind::Throttled {
                    running.get_mut().throttled_since.get_or_insert(now);
                }
                item.failures += 1;
                return self.delayed.entry(now + backoff(item.failures - 1, jitter)).or_default().push(item);
            }
            Err(error) if running.get().may_be_stored => {
                running.remove().answer(&Err(Error::TimedOut(error.message.clone())));
            }
            Err(error) => running.remove().answer(&Err(error.clone().into())),
            Ok(()) if running.get().unstored > 1 => running.get_mut().unstored -= 1,
            Ok(()) => {
                let running = running.remove();
                self.finished.extend(running.name);
                self.finished.drain(..self.finished.len().saturating_sub(REMEMBERED_BATCHES));
                let throttled = running.throttled_since.map_or(Duration::ZERO, |since| now - since);
                running.answer(&Ok(stored(throttled)));
            }
        }
        self.release(&item);
    }

    pub fn fail(&mut self, error: &Error) {
        for (_, running) in self.batches.drain() {
            let outcome = Err(if running.has_begun { Error::TimedOut(error.to_string()) } else { error.clone() });
            running.answer(&outcome);
        }
    }

    /// Lets the next record of the item's key go.
    fn release(&mut self, item: &Item) {
        self.bytes -= item.size();
        if let Some(lane) = self.lanes.get_mut(&item.record.partition_key).filter(|_| item.holds_lane) {
            match lane.pop_front() {
                Some(next) => self.ready.push_back(next),
                None => drop(self.lanes.remove(&item.record.partition_key)),
            }
        }
    }
}

impl Running {
    fn is_doomed(&self) -> bool {
        !self.has_begun && self.callers.iter().all(|caller| caller.pipeline.is_broken())
    }

    fn answer(self, outcome: &Result<Written>) {
        self.callers.into_iter().for_each(|caller| caller.answer(outcome.clone()));
    }
}

/// The records' offsets are not known: their keys, not their producer, decide their partitions.
fn stored(throttled: Duration) -> Written {
    Written { offset: Offset(-1), log_start: Offset(-1), throttled }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::{Semaphore, oneshot};

    use super::*;

    const NAME: BatchName = (PartitionId(0), ProducerStamp { id: 1, epoch: 0, first_sequence: 0 });

    fn push(queue: &mut PlainQueue, keys: &str, is_ordered: bool) -> oneshot::Receiver<Result<Written>> {
        let (answer, outcome) = oneshot::channel();
        let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let records =
            keys.chars().zip(0..).map(|(key, n)| BareRecord { partition_key: key.into(), data: vec![n].into() });
        let deadline = Instant::now() + Duration::from_secs(60);
        queue.push(
            Some(NAME),
            records.collect(),
            is_ordered,
            deadline,
            Caller { answer, pipeline: Default::default(), room },
        );
        outcome
    }

    /// Runs the queue dry, with the first record failing once. Returns the order in which records were stored.
    fn drain(queue: &mut PlainQueue) -> Vec<u8> {
        let (mut now, mut order) = (Instant::now(), Vec::new());
        let throttled = AwsError { kind: Kind::Throttled, message: String::new() };
        while !queue.is_idle() {
            for item in queue.poll_call(now, 500, 1 << 20) {
                let fails = item.record.data[0] == 0 && item.failures == 0;
                order.extend((!fails).then(|| item.record.data[0]));
                queue.handle_result(now, item, if fails { Err(&throttled) } else { Ok(()) }, 0.0);
            }
            now += Duration::from_secs(1);
        }
        order
    }

    #[test]
    fn a_failed_record_holds_back_its_key_and_no_other() {
        for (is_ordered, expected) in [(true, [2, 0, 1]), (false, [1, 2, 0])] {
            let mut queue = PlainQueue::default();
            push(&mut queue, "aab", is_ordered);
            assert_eq!(drain(&mut queue), expected);
        }
    }

    #[test]
    fn a_refusal_is_definite_only_if_none_of_the_batch_is_stored() {
        let denied = AwsError { kind: Kind::Denied, message: String::new() };
        for first in [Ok(()), Err(&denied)] {
            let (mut queue, now) = (PlainQueue::default(), Instant::now());
            let mut outcome = push(&mut queue, "ab", true);
            for (item, result) in queue.poll_call(now, 500, 1 << 20).into_iter().zip([first, Err(&denied)]) {
                queue.handle_result(now, item, result, 0.0);
            }
            assert_eq!(matches!(outcome.try_recv().unwrap(), Err(Error::TimedOut(_))), first.is_ok());
        }
    }

    #[test]
    fn a_retry_joins_its_batch_whether_it_is_running_or_done() {
        let mut queue = PlainQueue::default();
        let running = [push(&mut queue, "ab", true), push(&mut queue, "ab", true)];
        assert_eq!(drain(&mut queue).len(), 2);
        for mut outcome in running.into_iter().chain([push(&mut queue, "ab", true)]) {
            assert_eq!(outcome.try_recv().unwrap().unwrap().offset, Offset(-1));
        }
        assert!(queue.is_idle());
    }
}

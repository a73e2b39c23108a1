//! One partition's writes, from their admission until they have been read back. A state machine without I/O.
//!
//! PutRecords promises no order, so at most one put is in flight, and it is sent again, unchanged,
//! until it is known to be stored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::numbering::ReadBack;
use crate::aws::{AwsError, Kind};
use crate::error::{Error, Result};
use crate::format::{Piece, PutId};
use crate::topics::{Pipeline, Written};
use crate::types::Offset;

/// Batches are packed together up to this size. Larger puts would be throttled in coarser steps.
const PACKING_BYTES: usize = 256 << 10;

/// Sending pauses when this many puts have not been read back.
const MAX_UNREAD_PUTS: usize = 1024;

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiting>,
    in_flight: Option<InFlight>,
    unread: VecDeque<Unread>,
    throttled_since: Option<Instant>,
}

pub struct Waiting {
    pub pieces: VecDeque<Piece>,
    pub deadline: Instant,
    pub caller: Caller,
}

pub struct Caller {
    pub answer: oneshot::Sender<Result<Written>>,
    pub pipeline: Pipeline,
    /// The batch's share of the memory for queued writes.
    pub room: OwnedSemaphorePermit,
}

#[derive(Debug, Clone)]
pub struct Outgoing {
    pub id: PutId,
    pub pieces: Arc<[Piece]>,
}

struct InFlight {
    put: Outgoing,
    /// None while a call is carrying it.
    retry_at: Option<Instant>,
    failures: u32,
    may_be_stored: bool,
}

struct Unread {
    id: PutId,
    /// One for each batch that ends in the put.
    callers: Vec<Caller>,
    throttled: Duration,
}

impl Caller {
    pub fn break_pipeline(&self) {
        self.pipeline.refuse(Error::TimedOut(String::new()));
    }

    pub fn answer(self, outcome: Result<Written>) {
        // The caller may have timed out already.
        let _ = self.answer.send(outcome.map_err(|error| self.pipeline.refuse(error)));
    }
}

impl Waiting {
    fn has_begun(&self) -> bool {
        self.pieces.front().is_some_and(|piece| piece.index > 0)
    }
}

impl Outgoing {
    pub fn size(&self) -> usize {
        self.pieces.iter().map(|piece| piece.size).sum()
    }
}

impl Queue {
    pub fn push(&mut self, waiting: Waiting) {
        self.waiting.push_back(waiting);
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.caller.room.num_permits()).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_none() && self.unread.is_empty()
    }

    /// Whether a put that may be in the shard is still to be read back.
    pub fn awaits_read_back(&self) -> bool {
        let unsent = self.in_flight.as_ref().is_some_and(|in_flight| !in_flight.may_be_stored);
        self.unread.len() > usize::from(unsent)
    }

    /// Whether a put that is known to be in the shard is still to be read back.
    pub fn has_stored_put(&self) -> bool {
        self.unread.len() > usize::from(self.in_flight.is_some())
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.in_flight.as_ref()?.retry_at
    }

    /// Drops the unsent batches that have expired, and those pipelined with a refused one.
    pub fn expire(&mut self, now: Instant) {
        for waiting in self.waiting.iter().filter(|waiting| waiting.deadline <= now && !waiting.has_begun()) {
            waiting.caller.break_pipeline();
        }
        let is_dropped = |waiting: &Waiting| waiting.caller.pipeline.is_broken() && !waiting.has_begun();
        if self.waiting.iter().any(is_dropped) {
            let (dropped, kept): (VecDeque<_>, _) = self.waiting.drain(..).partition(is_dropped);
            self.waiting = kept;
            let unsent = || Err(Error::TimedOut("the batch, or one before it, could not be sent in time".into()));
            dropped.into_iter().for_each(|waiting| waiting.caller.answer(unsent()));
        }
    }

    /// The put to send now, if any. `next_id` names a new one.
    pub fn poll_put(&mut self, now: Instant, next_id: impl FnOnce() -> PutId) -> Option<Outgoing> {
        if let Some(in_flight) = &mut self.in_flight {
            return in_flight.retry_at.take_if(|retry_at| *retry_at <= now).map(|_| in_flight.put.clone());
        }
        if self.waiting.is_empty() || self.unread.len() >= MAX_UNREAD_PUTS {
            return None;
        }
        let (mut pieces, mut callers, mut size) = (Vec::new(), Vec::new(), 0);
        while let Some(waiting) = self.waiting.front_mut() {
            let Some(piece) = waiting.pieces.pop_front_if(|piece| size == 0 || size + piece.size <= PACKING_BYTES)
            else {
                break;
            };
            size += piece.size;
            callers.extend(self.waiting.pop_front_if(|_| piece.is_last).map(|waiting| waiting.caller));
            pieces.push(piece);
        }
        let put = Outgoing { id: next_id(), pieces: pieces.into() };
        self.unread.push_back(Unread { id: put.id, callers, throttled: Duration::ZERO });
        self.in_flight = Some(InFlight { put: put.clone(), retry_at: None, failures: 0, may_be_stored: false });
        Some(put)
    }

    /// `jitter` is from 0 to 1.
    pub fn handle_result(&mut self, now: Instant, id: PutId, result: Result<(), &AwsError>, jitter: f64) {
        // The put may have been read back while the call was still out.
        let Some(in_flight) = self.in_flight.as_mut().filter(|in_flight| in_flight.put.id == id) else { return };
        match result {
            Ok(()) => {
                self.in_flight = None;
                if let (Some(since), Some(unread)) = (self.throttled_since.take(), self.unread.back_mut()) {
                    unread.throttled = now - since;
                }
            }
            Err(error) if error.kind.is_transient() => {
                in_flight.may_be_stored |= error.kind == Kind::Unknown;
                if error.kind == Kind::Throttled {
                    self.throttled_since.get_or_insert(now);
                }
                in_flight.retry_at = Some(now + backoff(in_flight.failures, jitter));
                in_flight.failures += 1;
            }
            Err(error) => self.abandon_put(&error.clone().into()),
        }
    }

    pub fn handle_read_back(&mut self, read_back: ReadBack, log_start: Offset) {
        self.in_flight.take_if(|in_flight| in_flight.put.id <= read_back.id).inspect(|_| self.throttled_since = None);
        while let Some(missed) = self.unread.pop_front_if(|unread| unread.id < read_back.id) {
            missed.answer_all(&Error::TimedOut("the write was not seen in the stream".into()));
        }
        let Some(unread) = self.unread.pop_front_if(|unread| unread.id == read_back.id) else { return };
        let Some(outcomes) = read_back.outcomes else {
            return unread.answer_all(&Error::Elsewhere);
        };
        for (caller, outcome) in unread.callers.into_iter().zip(outcomes) {
            caller.answer(outcome.map(|offset| Written { offset, log_start, throttled: unread.throttled }));
        }
    }

    /// Answers everyone, because nothing will be read back for now.
    pub fn fail(&mut self, error: &Error) {
        self.in_flight = None;
        self.unread.drain(..).for_each(|unread| unread.answer_all(&Error::TimedOut(error.to_string())));
        self.waiting.drain(..).for_each(|waiting| waiting.caller.answer(Err(error.clone())));
    }

    fn abandon_put(&mut self, error: &Error) {
        let (Some(in_flight), Some(unread)) = (self.in_flight.take(), self.unread.pop_back()) else { return };
        self.throttled_since = None;
        // A refusal now says nothing about an earlier attempt whose reply was lost.
        unread.answer_all(&if in_flight.may_be_stored { Error::TimedOut(error.to_string()) } else { error.clone() });
        if let Some(rest) = self.waiting.pop_front_if(|waiting| waiting.has_begun()) {
            rest.caller.answer(Err(error.clone()));
        }
    }
}

impl Unread {
    fn answer_all(self, error: &Error) {
        self.callers.into_iter().for_each(|caller| caller.answer(Err(error.clone())));
    }
}

/// How long to wait before sending again. `jitter` is from 0 to 1.
pub fn backoff(earlier_failures: u32, jitter: f64) -> Duration {
    (FIRST_BACKOFF * (1 << earlier_failures.min(8))).min(MAX_BACKOFF).mul_f64(0.5 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;
    use crate::batch::testing::batch_of;
    use crate::format::{DEFAULT_RECORD_BYTES, Packing};
    use crate::types::PartitionId;

    const SECOND: Duration = Duration::from_secs(1);

    type Outcome = oneshot::Receiver<Result<Written>>;

    fn push(queue: &mut Queue, bytes: usize, deadline: Instant, pipeline: &Pipeline) -> Outcome {
        let batch = batch_of(0, [vec![0; bytes]]).validate(0).unwrap();
        let pieces = Packing::Kafka.split(&batch, DEFAULT_RECORD_BYTES).unwrap().into();
        let (answer, outcome) = oneshot::channel();
        let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        queue.push(Waiting { pieces, deadline, caller: Caller { answer, pipeline: pipeline.clone(), room } });
        outcome
    }

    fn id(counter: u64) -> PutId {
        PutId { epoch: 1, counter }
    }

    fn failure(kind: Kind) -> AwsError {
        AwsError { kind, message: "kinesis:PutRecords failed".into() }
    }

    fn read_back(queue: &mut Queue, counter: u64, offsets: &[i64]) {
        let outcomes = Some(offsets.iter().map(|&offset| Ok(Offset(offset))).collect());
        queue.handle_read_back(ReadBack { partition: PartitionId(0), id: id(counter), outcomes }, Offset(0));
    }

    #[test]
    fn a_failed_put_is_sent_again_before_the_batches_behind_it() {
        let (mut queue, now, pipeline) = (Queue::default(), Instant::now(), Pipeline::default());
        let mut outcomes = vec![push(&mut queue, 10, now + SECOND * 9, &pipeline)];
        queue.poll_put(now, || id(1)).unwrap();
        outcomes.extend((0..4).map(|_| push(&mut queue, 10, now + SECOND * 9, &pipeline)));
        assert!(queue.poll_put(now, || id(2)).is_none());

        queue.handle_result(now, id(1), Err(&failure(Kind::Throttled)), 1.0);
        assert!(queue.poll_put(now, || id(2)).is_none());
        assert_eq!(queue.poll_put(now + SECOND, || id(2)).unwrap().id, id(1));
        queue.handle_result(now + SECOND, id(1), Ok(()), 1.0);
        assert_eq!(queue.poll_put(now + SECOND, || id(2)).unwrap().pieces.len(), 4);

        read_back(&mut queue, 1, &[0]);
        read_back(&mut queue, 2, &[1, 2, 3, 4]);
        let written: Vec<_> = outcomes.iter_mut().map(|outcome| outcome.try_recv().unwrap().unwrap()).collect();
        assert_eq!(written.iter().map(|written| written.offset.0).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
        assert!(written[0].throttled == SECOND && queue.is_idle());
    }

    #[test]
    fn an_expired_batch_takes_its_pipeline_along_and_leaves_others() {
        let (mut queue, now, pipeline) = (Queue::default(), Instant::now(), Pipeline::default());
        let dropped = [SECOND, SECOND * 9].map(|patience| push(&mut queue, 10, now + patience, &pipeline));
        let _other = push(&mut queue, 10, now + SECOND * 9, &Pipeline::default());
        queue.expire(now + SECOND);
        for mut outcome in dropped {
            assert!(matches!(outcome.try_recv(), Ok(Err(Error::TimedOut(_)))));
        }
        assert_eq!(queue.poll_put(now + SECOND, || id(1)).unwrap().pieces.len(), 1);
    }

    #[test]
    fn a_refusal_is_definite_only_if_no_attempt_may_have_landed() {
        for earlier in [Kind::Throttled, Kind::Unknown] {
            let (mut queue, now) = (Queue::default(), Instant::now());
            let mut outcome = push(&mut queue, 10, now + SECOND * 9, &Pipeline::default());
            for (attempt, kind) in [(0, earlier), (1, Kind::Denied)] {
                queue.poll_put(now + SECOND * attempt, || id(1)).unwrap();
                queue.handle_result(now, id(1), Err(&failure(kind)), 0.0);
            }
            assert_eq!(matches!(outcome.try_recv(), Ok(Err(Error::Denied(_)))), earlier == Kind::Throttled);
            assert!(queue.is_idle());
        }
    }

    #[test]
    fn a_batch_whose_first_piece_has_left_is_finished_past_its_deadline() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut outcome = push(&mut queue, 1_500_000, now + SECOND, &Pipeline::default());
        queue.poll_put(now, || id(1)).unwrap();
        read_back(&mut queue, 1, &[]);
        queue.expire(now + SECOND * 2);
        assert!(queue.poll_put(now + SECOND * 2, || id(2)).unwrap().pieces[0].is_last);
        read_back(&mut queue, 2, &[7]);
        assert_eq!(outcome.try_recv().unwrap().unwrap().offset, Offset(7));
    }
}

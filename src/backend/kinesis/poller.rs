//! Reads a shard with GetRecords, within a share of the calls that all its readers must divide.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::marks::{EXPIRY_MARGIN, Mark};
use super::numbering::Position;
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::aws::kinesis::{Page, StartAt};
use crate::aws::{AwsError, Kind};
use crate::types::SequenceNumber;

/// Reading from a time starts this much earlier. Arrival times are not in order, and AWS accepts calls from a clock
/// that is up to five minutes off.
const TIME_SLACK: Duration = Duration::from_secs(6 * 60);
const ATTEMPTS: u32 = 5;
const BACKOFF: Duration = Duration::from_millis(200);

/// Spaces out the GetRecords calls on one shard, in the order they ask. Two may go back to back.
pub struct Budget {
    interval: Duration,
    next_free: Mutex<Instant>,
}

impl Budget {
    pub fn new(calls_per_second: u32) -> Self {
        Self { interval: Duration::from_secs(1) / calls_per_second, next_free: Mutex::new(Instant::now()) }
    }

    async fn spend(&self) {
        let (now, wait) = {
            let (now, mut next_free) = (Instant::now(), self.next_free.lock());
            let wait = next_free.saturating_duration_since(now + self.interval);
            *next_free = now.max(*next_free) + self.interval;
            (now, wait)
        };
        if !wait.is_zero() {
            sleep_until(now + wait).await;
        }
    }
}

#[derive(Default)]
pub struct Poller {
    iterator: Option<String>,
    /// Where to start, if not after the caller's position.
    start: Option<StartAt>,
    /// When the last page was asked for.
    pub asked_at: Option<Instant>,
}

impl Poller {
    pub fn starting_at(start: StartAt) -> Self {
        Self { start: Some(start), ..Self::default() }
    }

    /// The next page. It may begin with records that are not past `reached`, where the caller stands.
    ///
    /// Throttling is waited out. Other passing errors are tried a few times.
    pub async fn next(
        &mut self,
        topic: &KinesisTopic,
        shard: &Shard,
        reached: &Mark,
        limit: usize,
    ) -> Result<Page, AwsError> {
        let (mut failures, mut throttles) = (0, 0);
        loop {
            let error = match self.try_next(topic, shard, reached, limit).await {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            match error.kind {
                Kind::Throttled => {
                    throttles += 1;
                    shard.meter.read_throttles.add(1);
                }
                _ => failures += 1,
            }
            if error.kind == Kind::ExpiredIterator {
                self.iterator = None;
            } else if !error.kind.is_transient() {
                return Err(error);
            }
            if failures == ATTEMPTS || throttles == ATTEMPTS * 8 {
                return Err(error);
            }
            sleep(BACKOFF.mul_f64(0.5 + fastrand::f64()) * (failures + throttles).min(ATTEMPTS)).await;
        }
    }

    async fn try_next(
        &mut self,
        topic: &KinesisTopic,
        shard: &Shard,
        reached: &Mark,
        limit: usize,
    ) -> Result<Page, AwsError> {
        let iterator = match &mut self.iterator {
            Some(iterator) => iterator,
            None => {
                let start = self.start.clone().unwrap_or_else(|| start_at(topic, reached));
                self.iterator.insert(topic.stream.iterator(shard.id(), &start).await?)
            }
        };
        shard.budget.spend().await;
        self.asked_at = Some(Instant::now());
        let mut page = topic.stream.read(iterator, limit).await?;
        // The end of a shard is saved for good, so a reply that merely lacks an iterator is not taken for it.
        if page.is_last {
            self.iterator = None;
            page.is_last =
                !topic.stream.list_shards().await?.iter().any(|listed| listed.id == shard.id() && listed.is_open);
        }
        Ok(page)
    }
}

/// Where to ask Kinesis to start, so that nothing past `reached` is missed.
pub fn start_at(topic: &KinesisTopic, reached: &Mark) -> StartAt {
    match &reached.state.position {
        // Crossing an idle stretch again would take hundreds of empty pages.
        Position::After(_) if reached.read_up_to.since(reached.state.clock) > TIME_SLACK => {
            StartAt::Time(reached.read_up_to - TIME_SLACK)
        }
        Position::From(time) => StartAt::Time(reached.read_up_to.max(*time) - TIME_SLACK),
        Position::After(_) => last_retained(topic, reached).map_or(StartAt::Oldest, StartAt::After),
    }
}

/// The last record that a mark covers, unless it may have expired. AWS does not say what it does with such a number.
pub fn last_retained(topic: &KinesisTopic, mark: &Mark) -> Option<SequenceNumber> {
    match &mark.state.position {
        Position::After(sequence) if mark.state.clock > topic.horizon() + EXPIRY_MARGIN => Some(sequence.clone()),
        _ => None,
    }
}

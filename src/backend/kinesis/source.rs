//! Where a reader's pages come from: a subscription while there is a working one, and polling otherwise.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::ReadMode;
use super::fan_out::{Subscription, broken};
use super::marks::Mark;
use super::poller::{Poller, start_at};
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::aws::AwsError;
use crate::aws::kinesis::{MAX_PAGE_RECORDS, Page};
use crate::cluster::Epoch;
use crate::types::{PartitionId, Timestamp};

const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Fan-out delivers in about 70 ms. One that has not brought a stored put in this time is given up.
const READ_BACK_PATIENCE: Duration = Duration::from_secs(2);

/// An idle shard may never report zero. After this long with nothing but empty pages, a small distance is the tip.
const TIP_PATIENCE: Duration = Duration::from_secs(30);

/// After a pause this long, the events that a subscription has buffered no longer say where the tip is.
const MAX_PAUSE: Duration = Duration::from_secs(60);

const FIRST_RETRY: Duration = Duration::from_secs(6);
const MAX_RETRY: Duration = Duration::from_secs(600);

pub struct Source<'a> {
    topic: &'a Arc<KinesisTopic>,
    shard: &'a Shard,
    epoch: Epoch,
    poller: Poller,
    subscription: Option<Subscription>,
    /// Since when the subscription has brought the pages. Until its first, polling goes on.
    delivering_since: Option<Instant>,
    retry_at: Instant,
    retry_interval: Duration,
    /// What the last page showed.
    is_at_tip: bool,
    was_empty: bool,
    empty_run: Option<EmptyRun>,
    crossed: Duration,
    last_call: Timestamp,
}

/// Consecutive empty pages, none of which claimed to be at the tip.
struct EmptyRun {
    since: Instant,
    first_behind: Duration,
    last_behind: Duration,
}

impl<'a> Source<'a> {
    pub fn new(topic: &'a Arc<KinesisTopic>, shard: &'a Shard, epoch: Epoch) -> Self {
        Self {
            topic,
            shard,
            epoch,
            poller: Poller::default(),
            subscription: None,
            delivering_since: None,
            retry_at: Instant::now(),
            retry_interval: FIRST_RETRY,
            is_at_tip: false,
            was_empty: false,
            empty_run: None,
            crossed: Duration::ZERO,
            last_call: topic.shared.clock.now(),
        }
    }

    /// The next page, and a time before which it misses nothing if it reaches the tip.
    ///
    /// It may begin with records that are not past `reached`, where the caller stands.
    pub async fn next(
        &mut self,
        reached: &Mark,
        partitions: &BTreeSet<PartitionId>,
    ) -> Result<(Page, Instant), AwsError> {
        let now = self.topic.shared.clock.now();
        if now.since(std::mem::replace(&mut self.last_call, now)) > MAX_PAUSE && self.subscription.is_some() {
            *self = Self::new(self.topic, self.shard, self.epoch);
        }
        let is_forced = self.topic.shared.options.read == ReadMode::FanOut;
        let is_wanted =
            self.topic.shared.options.read == ReadMode::Auto && self.topic.format.is_some() && self.is_at_tip;
        if self.subscription.is_none() && (is_forced || is_wanted && Instant::now() >= self.retry_at) {
            self.subscription =
                Some(Subscription::start(self.topic.clone(), self.shard.id(), start_at(self.topic, reached)));
        }
        let delivered = match is_forced || self.delivering_since.is_some() {
            true => Some(self.await_delivery(partitions, is_forced).await),
            false => self.rest(partitions).await,
        };
        let (mut page, asked_at) = match delivered {
            Some(Ok(page)) => {
                self.delivering_since.get_or_insert_with(Instant::now);
                (page, Instant::now())
            }
            Some(Err(error)) if is_forced => return Err(error),
            failed => {
                failed.and_then(Result::err).inspect(|error| self.fall_back(error));
                let page = self.poller.next(self.topic, self.shard, reached, MAX_PAGE_RECORDS).await?;
                (page, self.poller.asked_at.unwrap_or_else(Instant::now))
            }
        };
        self.note_empty_run(&mut page);
        (self.is_at_tip, self.was_empty) = (page.is_at_tip(), page.records.is_empty());
        Ok((page, asked_at))
    }

    /// How much of the shard's past the empty pages just before the last page covered, at least.
    pub fn crossed_empty(&self) -> Duration {
        self.crossed
    }

    fn note_empty_run(&mut self, page: &mut Page) {
        self.crossed =
            self.empty_run.as_ref().map_or(Duration::ZERO, |run| run.first_behind.saturating_sub(run.last_behind));
        if !page.records.is_empty() || page.behind.is_zero() {
            return self.empty_run = None;
        }
        let behind = page.behind;
        let run =
            self.empty_run.get_or_insert(EmptyRun { since: Instant::now(), first_behind: behind, last_behind: behind });
        run.last_behind = behind;
        if run.since.elapsed() >= TIP_PATIENCE && behind < TIP_PATIENCE {
            (page.behind, run.first_behind) = (Duration::ZERO, behind);
        }
    }

    async fn await_delivery(&mut self, partitions: &BTreeSet<PartitionId>, is_forced: bool) -> Result<Page, AwsError> {
        let mut overdue_at = None;
        loop {
            if !is_forced && self.topic.writer.awaits_read_back(partitions) {
                overdue_at.get_or_insert_with(|| Instant::now() + READ_BACK_PATIENCE);
            }
            tokio::select! {
                biased;
                page = receive(self.topic, &mut self.subscription) => return page,
                // With pushed records there is nothing to ask for: the tip is where the reader stands.
                () = self.shard.has_news.notified() => if self.is_at_tip {
                    self.topic.note_tip(partitions, Instant::now(), self.epoch);
                },
                () = sleep_until(overdue_at.unwrap_or_else(Instant::now)), if overdue_at.is_some() => {
                    overdue_at = None;
                    if self.topic.writer.has_stored_put(partitions) {
                        return Err(broken(self.topic, "did not deliver a stored record"));
                    }
                }
            }
        }
    }

    /// Waits until there is a reason to poll, unless a new subscription delivers first.
    async fn rest(&mut self, partitions: &BTreeSet<PartitionId>) -> Option<Result<Page, AwsError>> {
        let is_idle = self.is_at_tip && self.was_empty && !self.topic.writer.awaits_read_back(partitions);
        tokio::select! {
            biased;
            page = receive(self.topic, &mut self.subscription) => Some(page),
            () = std::future::ready(()), if !is_idle => None,
            () = self.shard.has_news.notified() => None,
            () = sleep(IDLE_POLL_INTERVAL) => None,
        }
    }

    fn fall_back(&mut self, error: &AwsError) {
        if let Some(since) = self.delivering_since.take() {
            self.poller = Poller::default();
            if since.elapsed() > FIRST_RETRY * 10 {
                self.retry_interval = FIRST_RETRY;
            }
        }
        if self.retry_interval == FIRST_RETRY {
            tracing::info!("{}: polling, since fan-out cannot be had now: {error}", self.topic.subject(self.shard));
        }
        (self.subscription, self.retry_at) = (None, Instant::now() + self.retry_interval);
        self.retry_interval = (self.retry_interval * 3).min(MAX_RETRY);
    }
}

async fn receive(topic: &KinesisTopic, subscription: &mut Option<Subscription>) -> Result<Page, AwsError> {
    match subscription {
        Some(subscription) => subscription.pages.recv().await.unwrap_or_else(|| Err(broken(topic, "ended"))),
        None => pending().await,
    }
}

//! One delivery on the gateway that holds its lease: it starts again from its book after any error.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::book::Book;
use super::leaders::Leaders;
use super::{Spec, Work, buffered, function};
use crate::checkpoints::Offsets;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::meters::Tally;
use crate::state::State;
use crate::tasks::Tasks;
use crate::trouble::Trouble;
use crate::types::{Offset, PartitionId, TopicId};

const RESTART_INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENT_LOOKUPS: usize = 32;
/// Firehose's contract for HTTP destinations.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
const JITTER: f64 = 0.15;

pub struct Run {
    pub spec: Spec,
    /// What has been delivered, once that is known.
    pub place: Mutex<Option<(TopicId, Offsets)>>,
    pub trouble: Trouble,
    pub delivered: Tally,
    pub failed: Tally,
    pub dropped: Tally,
    pub expired: Tally,
    pub(super) leaders: Arc<Leaders>,
    pub(super) clock: Clock,
    pub(super) tasks: Tasks,
}

/// Counts the attempts at one thing, and spaces them out.
pub(super) struct Backoff {
    pub attempts: u32,
    began: tokio::time::Instant,
}

impl Run {
    pub(super) fn start(spec: Spec, leaders: Arc<Leaders>, state: State, clock: Clock, tasks: Tasks) -> Arc<Self> {
        let (place, trouble, delivered, failed, dropped, expired) = Default::default();
        let run = Arc::new(Self { spec, place, trouble, delivered, failed, dropped, expired, leaders, clock, tasks });
        let this = run.clone();
        run.tasks.spawn(async move {
            loop {
                let Err(error) = this.follow(&state).await;
                this.report(&error);
                sleep(RESTART_INTERVAL).await;
            }
        });
        run
    }

    pub(super) fn report(&self, error: &Error) {
        self.trouble.report(&self.subject(), error);
    }

    pub(super) fn note_success(&self) {
        self.trouble.clear(&self.subject());
    }

    pub(super) fn note_expired(&self, partition: PartitionId, from: Offset, to: Offset) {
        self.expired.add((to.0 - from.0) as usize);
        tracing::error!(
            "{}: offsets {from} up to {to} of partition {partition} expired before they were delivered",
            self.subject()
        );
    }

    /// Tries until it works, because the records are safe in the topic meanwhile.
    pub(super) async fn persist<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> T {
        let mut backoff = Backoff::new();
        loop {
            match attempt().await {
                Ok(done) => return done,
                Err(error) => backoff.wait(self, &error).await,
            }
        }
    }

    async fn follow(&self, state: &State) -> Result<Infallible> {
        let Spec { topic, start, work, .. } = &self.spec;
        let topic = self
            .leaders
            .catalog
            .get(topic)
            .ok_or_else(|| Error::Unavailable(format!("topic '{topic}' does not exist")))?;
        let locate =
            async |partition| self.leaders.locate(&topic, partition, *start).await.map(|offset| (partition, offset));
        let lookups: Vec<_> = topic.partition_ids().map(locate).collect();
        let book = Book::open(
            state.clone(),
            &self.spec,
            topic.id,
            stream::iter(lookups).buffer_unordered(CONCURRENT_LOOKUPS).try_collect(),
        )
        .await?;
        *self.place.lock() = Some((topic.id, book.progress.offsets.clone()));
        drop(topic);
        self.note_success();
        match work {
            Work::Buffered(pipeline) => buffered::run(self, pipeline, book).await,
            Work::Function(function) => function::run(self, function, book).await,
        }
    }

    fn subject(&self) -> String {
        format!("delivery '{}'", self.spec.name)
    }
}

impl Backoff {
    pub fn new() -> Self {
        Self { attempts: 1, began: tokio::time::Instant::now() }
    }

    pub fn has_outlasted(&self, patience: Option<Duration>) -> bool {
        patience.is_some_and(|patience| self.began.elapsed() >= patience)
    }

    pub async fn wait(&mut self, run: &Run, error: &Error) {
        run.report(error);
        let pause = MAX_BACKOFF.min(FIRST_BACKOFF * 2u32.pow(self.attempts.min(10) - 1));
        sleep(pause.mul_f64(1.0 + JITTER * (2.0 * fastrand::f64() - 1.0))).await;
        self.attempts += 1;
    }
}

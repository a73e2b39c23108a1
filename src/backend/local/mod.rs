//! The local backend: topics are logs in the store on disk, and the log is the truth.

mod record;
mod topic;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use dashmap::DashMap;

use self::record::{Moment, TopicRecord};
use self::topic::LocalTopic;
use super::TOPICS;
use crate::blocking;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::state::{Expect, Key, State};
use crate::store::Store;
use crate::topics::{Backend, Catalog, TopicSpec};
use crate::types::TopicId;

const RETENTION_INTERVAL: Duration = Duration::from_secs(1);

/// With very many partitions, retention runs less often rather than take more than this share of a core.
const RETENTION_REST_FACTOR: u32 = 50;

pub struct LocalBackend {
    shared: Arc<Shared>,
    state: State,
}

struct Shared {
    store: Arc<Store>,
    catalog: Arc<Catalog>,
    clock: Clock,
    topics: DashMap<TopicId, Weak<LocalTopic>>,
}

impl LocalBackend {
    pub async fn open(store: Arc<Store>, catalog: Arc<Catalog>, clock: Clock) -> Result<Arc<Self>> {
        let state = State::new(store.clone());
        let backend = Self { shared: Arc::new(Shared { store, catalog, clock, topics: DashMap::new() }), state };
        for (_, item) in backend.state.load_all(TOPICS).await? {
            backend.open_topic(item.value)?;
        }
        // A crash may have come between a topic's deletion and that of its logs.
        backend.shared.store.retain_topics(|id| backend.shared.topics.contains_key(&id));
        Ok(Arc::new(backend))
    }

    pub async fn keep_enforcing_retention(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            let topics: Vec<_> = self.shared.topics.iter().filter_map(|topic| topic.upgrade()).collect();
            blocking::run(move || {
                for topic in topics {
                    match topic.enforce_retention() {
                        Ok(()) | Err(Error::UnknownTopic | Error::Unavailable(_)) => {}
                        Err(error) => tracing::warn!("cannot enforce retention: {error}"),
                    }
                }
            })
            .await;
            tokio::time::sleep(RETENTION_INTERVAL.max(began.elapsed() * RETENTION_REST_FACTOR)).await;
        }
    }

    fn open_topic(&self, record: TopicRecord) -> Result<()> {
        let id = record.id;
        let topic = LocalTopic::open(self.shared.clone(), record)?;
        self.shared.topics.insert(id, Arc::downgrade(&topic));
        Ok(())
    }
}

impl Shared {
    fn now(&self) -> Moment {
        Moment { sequence: self.store.latest_ticket().0, time: self.clock.now() }
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn check(&self, _: &TopicSpec) -> Result<()> {
        Ok(())
    }

    async fn create(&self, spec: TopicSpec) -> Result<()> {
        let record = TopicRecord::new(spec, self.shared.now());
        self.state.save(&record_key(&record.name), &record, Expect::Absent).await?;
        self.open_topic(record)
    }

    async fn await_acknowledged(&self) {
        self.shared.store.await_acknowledged().await;
    }

    fn obstacles(&self) -> Vec<String> {
        self.shared.store.health().err().iter().map(Error::to_string).collect()
    }
}

fn record_key(topic: &str) -> Key {
    Key::new(TOPICS, topic)
}

//! The local backend: topics are logs in the store on disk, and the log is the truth.

mod native;
mod readers;
mod record;
mod sequence_number;
mod shard_reader;
mod shelf;
mod topic;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use dashmap::DashMap;

pub use self::native::{NativeRecord, Placed};
pub use self::record::{Consumer, Edit, Moment, Shard, StreamAttributes, Tags, TopicRecord};
pub use self::sequence_number::LocalSequenceNumber;
pub use self::shard_reader::{Cursor, PageLimit, ShardPage, StreamRecord};
pub use self::topic::LocalTopic;
use super::TOPICS;
use crate::blocking;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::live::Live;
use crate::state::{Expect, Key, State};
use crate::store::Store;
use crate::topics::{Backend, Catalog, Mappings, TopicSpec};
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
    mappings: Live<Mappings>,
    clock: Clock,
    topics: DashMap<TopicId, Weak<LocalTopic>>,
}

impl LocalBackend {
    pub async fn open(
        store: Arc<Store>,
        catalog: Arc<Catalog>,
        mappings: Live<Mappings>,
        clock: Clock,
    ) -> Result<Arc<Self>> {
        let state = State::new(store.clone());
        let backend =
            Self { shared: Arc::new(Shared { store, catalog, mappings, clock, topics: DashMap::new() }), state };
        for (_, item) in backend.state.load_all(TOPICS).await? {
            let topic = LocalTopic::open(backend.shared.clone(), item.value)?;
            if let Some(readers) = backend.state.load(&readers::readers_key(topic.record().id)).await? {
                *topic.readers.lock() = readers.value;
            }
        }
        // A crash may have come between a topic's deletion and that of its logs.
        backend.shared.store.retain_topics(|id| backend.shared.topics.contains_key(&id));
        Ok(Arc::new(backend))
    }

    pub async fn keep_enforcing_retention(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            let topics = self.topics();
            blocking::run(move || {
                for topic in topics {
                    match topic.enforce_retention().and_then(|()| topic.save_readers()) {
                        Ok(()) | Err(Error::UnknownTopic | Error::Unavailable(_)) => {}
                        Err(error) => tracing::warn!("cannot enforce retention: {error}"),
                    }
                }
            })
            .await;
            tokio::time::sleep(RETENTION_INTERVAL.max(began.elapsed() * RETENTION_REST_FACTOR)).await;
        }
    }

    pub fn topic(&self, id: TopicId) -> Option<Arc<LocalTopic>> {
        self.shared.topics.get(&id)?.upgrade()
    }

    pub fn topics(&self) -> Vec<Arc<LocalTopic>> {
        self.shared.topics.iter().filter_map(|topic| topic.upgrade()).collect()
    }

    pub async fn create_stream(&self, spec: TopicSpec, stream: StreamAttributes) -> Result<()> {
        let record = TopicRecord::new(spec, stream, self.shared.now());
        self.state.save(&record_key(&record.name), &record, Expect::Absent).await?;
        LocalTopic::open(self.shared.clone(), record).map(drop)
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
        self.create_stream(spec, StreamAttributes::default()).await
    }

    async fn outdated(&self) -> Result<Vec<String>> {
        Ok(self.topics().iter().map(|topic| topic.record().name.clone()).collect())
    }

    async fn refresh(&self, topic: &str) -> Result<()> {
        self.shared.catalog.get(topic).and_then(|topic| self.topic(topic.id)).inspect(|topic| topic.follow_mapping());
        Ok(())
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

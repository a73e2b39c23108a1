//! The Kinesis backend: the shard is the log, and offsets are a pure function of what it holds.
//!
//! A write goes through its partition's `queue` and the `writer` into the stream. The shard's `reader`
//! gets it back, `numbering` gives it offsets, and only then is it acknowledged.

mod aborts;
mod archive;
mod cache;
mod fan_out;
mod history;
mod inspect;
mod leading;
mod lineage;
mod marks;
mod numbering;
mod partition;
mod plain_queue;
mod plain_writer;
mod poller;
mod provision;
mod queue;
mod reader;
mod record;
mod refresh;
#[cfg(test)]
mod released_formats;
mod replay;
mod shard;
mod source;
mod topic;
mod trace;
mod translate;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use dashmap::DashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::archive::is_archived;
use self::cache::Cache;
pub use self::inspect::{Saved, inspect};
pub use self::provision::stream_retention;
use self::record::{Binding, Creation, DELETED, Plan, TopicRecord};
pub use self::topic::KinesisTopic;
use super::TOPICS;
use crate::aws::kinesis::Kinesis;
use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::live::Live;
use crate::objects::Objects;
use crate::state::{Expect, Item, State};
use crate::tasks::Tasks;
use crate::topics::settings::Settings;
use crate::topics::{Backend, Catalog, Mappings, TopicSpec};
use crate::types::TopicId;

const CONCURRENT_OPENS: usize = 8;

/// Clients ask for a missing topic many times a second. Kinesis is asked once in this time.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(1);
const MAX_ABSENCES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub read: ReadMode,
    pub polls_per_second: u32,
    pub cache_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum ReadMode {
    /// Fan-out on writable topics where it can be had, and otherwise polling.
    Auto,
    FanOut,
    Poll,
}

/// What the backend is built from.
pub struct Parts {
    pub kinesis: Kinesis,
    pub state: State,
    pub cluster: Arc<Cluster>,
    pub catalog: Arc<Catalog>,
    pub mappings: Live<Mappings>,
    pub cache_folder: PathBuf,
    pub archive: Option<Objects>,
    pub clock: Clock,
    pub tasks: Tasks,
    pub options: Options,
}

pub struct KinesisBackend {
    shared: Arc<Shared>,
    absent_streams: DashMap<String, Instant>,
    has_caught_up: AtomicBool,
}

struct Shared {
    kinesis: Kinesis,
    state: State,
    catalog: Arc<Catalog>,
    mappings: Live<Mappings>,
    cache: Arc<Cache>,
    archive: Option<Objects>,
    clock: Clock,
    tasks: Tasks,
    options: Options,
    cluster: Arc<Cluster>,
    /// The gateway is about to leave, and takes no more writes.
    is_handing_over: CancellationToken,
    queue_room: Arc<Semaphore>,
    topics: DashMap<TopicId, Weak<KinesisTopic>>,
}

impl Shared {
    fn new(parts: Parts) -> Arc<Self> {
        let Parts { kinesis, state, cluster, catalog, mappings, cache_folder, archive, clock, tasks, options } = parts;
        let cache = Cache::new(cache_folder, options.cache_bytes, clock.clone());
        let (queue_room, topics) = (Arc::new(Semaphore::new(writer::MAX_QUEUED_BYTES)), DashMap::new());
        Arc::new(Self {
            kinesis,
            state,
            catalog,
            mappings,
            cache,
            archive,
            clock,
            tasks,
            options,
            cluster,
            is_handing_over: CancellationToken::new(),
            queue_room,
            topics,
        })
    }
}

impl KinesisBackend {
    pub async fn open(parts: Parts) -> Result<Arc<Self>> {
        let records = parts.state.load_all::<TopicRecord>(TOPICS).await?;
        records.iter().try_for_each(|(name, record)| check_mapping(&parts.mappings.get(), name, &record.value))?;
        let shared = Shared::new(parts);
        shared.tasks.spawn(shared.cache.clone().keep_evicting());

        for (_, deleted) in shared.state.load_all::<TopicId>(DELETED).await? {
            if records.iter().all(|(_, record)| record.value.id() != deleted.value) {
                shared.tasks.spawn(provision::purge(shared.clone(), deleted.value));
            }
        }
        let opens: Vec<_> = records.into_iter().map(|(name, record)| reopen(&shared, name, record)).collect();
        stream::iter(opens).buffer_unordered(CONCURRENT_OPENS).try_collect::<()>().await?;
        Ok(Arc::new(Self { shared, absent_streams: DashMap::new(), has_caught_up: false.into() }))
    }

    /// Loads one topic for reading its marks and its stream. It takes nothing from a gateway that is running.
    pub async fn observe(parts: Parts, name: &str) -> Result<Arc<KinesisTopic>> {
        match parts.state.load(&TopicRecord::key(name)).await?.map(|item| item.value) {
            Some(TopicRecord::Bound(binding)) => KinesisTopic::load(Shared::new(parts), name.into(), binding).await,
            _ => Err(unknown_topic(name)),
        }
    }

    /// The bytes in use, and the limit.
    pub fn cache_use(&self) -> (u64, u64) {
        self.shared.cache.usage()
    }

    pub fn topic(&self, name: &str) -> Result<Arc<KinesisTopic>> {
        self.topics().into_iter().find(|topic| topic.name == name).ok_or_else(|| unknown_topic(name))
    }

    /// Has each shard's reader save a mark and stop, so that its next holder has little to read again.
    pub async fn hand_over(&self) {
        self.shared.is_handing_over.cancel();
        for shard in self.topics().iter().flat_map(|topic| topic.shards()) {
            drop(shard.reading.lock().await);
        }
    }

    /// Refuses mappings that would give a topic another stream.
    pub fn check_mappings(&self, mappings: &Mappings) -> Result<()> {
        self.topics().iter().try_for_each(|topic| {
            check_mapping(mappings, &topic.name, &TopicRecord::Bound(Binding::clone(&topic.binding())))
        })
    }

    fn topics(&self) -> Vec<Arc<KinesisTopic>> {
        self.shared.topics.iter().filter_map(|topic| topic.upgrade()).collect()
    }

    /// Opens the topic if it has a record, as after a creation that was cut short.
    async fn resume(&self, name: &str) -> Result<bool> {
        match self.shared.state.load(&TopicRecord::key(name)).await? {
            Some(record) if is_visible(&self.shared.mappings.get(), name, &record.value) => {
                provision::open(&self.shared, name, record).await.map(|()| true)
            }
            Some(_) => Err(provision::foreign_stream(&self.shared.kinesis.stream(name))),
            None => Ok(false),
        }
    }

    async fn carry_out(&self, name: &str, plan: Plan) -> Result<()> {
        if let Some(other) = self.topics().iter().find(|topic| topic.stream.name == plan.stream) {
            return Err(Error::Refused(format!("stream '{}' already belongs to topic '{}'", plan.stream, other.name)));
        }
        let value = TopicRecord::Planned(plan);
        match self.shared.state.save(&TopicRecord::key(name), &value, Expect::Absent).await {
            // Another gateway was quicker.
            Err(Error::Conflict) if self.resume(name).await? => Err(Error::TopicExists(name.into())),
            saved => provision::open(&self.shared, name, Item { value, version: saved? }).await,
        }
    }
}

#[async_trait]
impl Backend for KinesisBackend {
    fn check(&self, spec: &TopicSpec) -> Result<()> {
        archive::check(&self.shared, &spec.settings)
    }

    async fn create(&self, spec: TopicSpec) -> Result<()> {
        let is_bound = |record: Item<TopicRecord>| matches!(record.value, TopicRecord::Bound(_));
        let existed = self.shared.state.load(&TopicRecord::key(&spec.name)).await?.is_some_and(is_bound);
        if self.resume(&spec.name).await? {
            return if existed { Err(Error::TopicExists(spec.name)) } else { Ok(()) };
        }
        let stream = self.shared.kinesis.stream(&self.shared.mappings.get().stream_for(&spec.name));
        if provision::describe_settled(&stream).await?.is_some() {
            self.absent_streams.remove(&stream.name);
            return Err(match self.resume(&spec.name).await? || self.adopt(&spec.name).await? {
                true => Error::TopicExists(spec.name),
                false => provision::foreign_stream(&stream),
            });
        }
        let plan = Plan {
            id: TopicId::random(),
            stream: stream.name,
            overrides: spec.settings.overrides,
            partitions: Some(spec.partitions),
            creation: Some(Creation { shards: spec.shards, asked_at: None }),
        };
        self.carry_out(&spec.name, plan).await
    }

    async fn adopt(&self, topic: &str) -> Result<bool> {
        let mappings = self.shared.mappings.get();
        let Some(mapping) = mappings.find(topic) else { return Ok(false) };
        let stream = self.shared.kinesis.stream(&mappings.stream_for(topic));
        self.absent_streams.retain(|_, seen| seen.elapsed() < ABSENCE_LIFETIME);
        if self.absent_streams.contains_key(&stream.name) || self.absent_streams.len() >= MAX_ABSENCES {
            return Ok(false);
        }
        if self.resume(topic).await? {
            return Ok(true);
        }
        if provision::describe_settled(&stream).await?.is_none() {
            self.absent_streams.insert(stream.name, Instant::now());
            return Ok(false);
        }
        let (overrides, partitions) = (mapping.config.clone(), mapping.partitions);
        archive::check(&self.shared, &Settings::new(overrides.clone())?)?;
        let plan = Plan { id: TopicId::random(), stream: stream.name, overrides, partitions, creation: None };
        match self.carry_out(topic, plan).await {
            Ok(()) | Err(Error::TopicExists(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn outdated(&self) -> Result<Vec<String>> {
        self.outdated_topics().await
    }

    async fn refresh(&self, topic: &str) -> Result<()> {
        self.refresh_topic(topic).await
    }

    async fn exists(&self, topic: TopicId) -> Result<bool> {
        Ok(self
            .shared
            .state
            .load_all::<TopicRecord>(TOPICS)
            .await?
            .iter()
            .any(|(_, record)| record.value.id() == topic))
    }

    async fn adoptable(&self) -> Result<Vec<String>> {
        let mappings = self.shared.mappings.get();
        let mut topics: Vec<String> = mappings.exact().map(|mapping| mapping.topic.clone()).collect();
        if mappings.patterns().next().is_some() {
            topics.extend(
                self.shared.kinesis.list_streams().await?.iter().filter_map(|stream| mappings.topic_for(stream)),
            );
        }
        Ok(topics)
    }

    /// One broken topic does not take the gateway out of service, and neither does a topic made later.
    fn obstacles(&self) -> Vec<String> {
        let topics = self.topics();
        let mut obstacles: Vec<String> = Vec::new();
        if !self.has_caught_up.load(Ordering::Relaxed) {
            let behind = topics.iter().filter(|topic| topic.format.is_some() && topic.is_catching_up());
            obstacles.extend(behind.map(|topic| format!("topic '{}' is catching up with its stream", topic.name)));
            self.has_caught_up.store(obstacles.is_empty(), Ordering::Relaxed);
        }
        let failure =
            |topic: &Arc<KinesisTopic>| Some(topic.shards().iter().find_map(|shard| shard.trouble.get())?.to_string());
        obstacles.extend(topics.iter().map(failure).collect::<Option<Vec<_>>>().unwrap_or_default());
        obstacles
    }
}

async fn reopen(shared: &Arc<Shared>, name: String, record: Item<TopicRecord>) -> Result<()> {
    if !is_visible(&shared.mappings.get(), &name, &record.value) {
        return Ok(());
    }
    let was_planned = matches!(record.value, TopicRecord::Planned(_));
    match provision::open(shared, &name, record).await {
        // Another gateway has deleted it meanwhile.
        Err(Error::UnknownTopic) => {}
        Err(error) if was_planned => tracing::warn!("cannot finish creating topic '{name}': {error}"),
        opened => opened?,
    }
    Ok(())
}

/// An adopted stream is hidden while no mapping names it. Its offsets are kept for when one does again.
fn is_visible(mappings: &Mappings, name: &str, record: &TopicRecord) -> bool {
    let is_owned = match record {
        TopicRecord::Planned(plan) => plan.creation.is_some(),
        TopicRecord::Bound(binding) => binding.is_owned,
    };
    is_owned || mappings.find(name).is_some()
}

fn check_mapping(mappings: &Mappings, name: &str, record: &TopicRecord) -> Result<()> {
    let mapped = mappings.find(name).map(|_| mappings.stream_for(name));
    match (record, mapped) {
        (TopicRecord::Bound(binding), Some(mapped)) if mapped != binding.stream => Err(Error::Failed(format!(
            "the offsets of topic '{name}' belong to stream '{}', but its mapping now names '{mapped}': \
             restore the mapping, or give the new stream another topic name",
            binding.stream
        ))),
        _ => Ok(()),
    }
}

fn unknown_topic(name: &str) -> Error {
    Error::Refused(format!("the gateway has no topic '{name}'"))
}

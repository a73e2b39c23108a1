//! The Kinesis backend: the shard is the log, and offsets are a pure function of what it holds.
//!
//! A write goes through its partition's `queue` and the `writer` into the stream. The shard's `reader`
//! gets it back, `numbering` gives it offsets, and only then is it acknowledged.

mod aborts;
mod archive;
mod cache;
mod fan_out;
mod history;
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

use self::cache::Cache;
use self::record::{Creation, DELETED, Plan, TopicRecord};
pub use self::topic::KinesisTopic;
use super::TOPICS;
use crate::aws::kinesis::Kinesis;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::objects::Objects;
use crate::state::{Expect, Key, State};
use crate::tasks::Tasks;
use crate::topics::settings::Settings;
use crate::topics::{Backend, Catalog, Mappings, TopicSpec};
use crate::trouble::Trouble;
use crate::types::TopicId;

const LEASE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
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
    pub catalog: Arc<Catalog>,
    pub mappings: Arc<Mappings>,
    pub cache_folder: PathBuf,
    pub archive: Option<Objects>,
    pub clock: Clock,
    pub tasks: Tasks,
    pub options: Options,
}

pub struct KinesisBackend {
    shared: Arc<Shared>,
    absent_streams: DashMap<String, Instant>,
    state_trouble: Trouble,
    has_caught_up: AtomicBool,
}

struct Shared {
    kinesis: Kinesis,
    state: State,
    catalog: Arc<Catalog>,
    mappings: Arc<Mappings>,
    cache: Arc<Cache>,
    archive: Option<Objects>,
    clock: Clock,
    tasks: Tasks,
    options: Options,
    /// Higher than that of every earlier gateway on this state, so their late puts are dropped.
    epoch: u64,
    queue_room: Arc<Semaphore>,
    topics: DashMap<TopicId, Weak<KinesisTopic>>,
}

impl Shared {
    fn new(parts: Parts, epoch: u64) -> Arc<Self> {
        let Parts { kinesis, state, catalog, mappings, cache_folder, archive, clock, tasks, options } = parts;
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
            epoch,
            queue_room,
            topics,
        })
    }
}

impl KinesisBackend {
    pub async fn open(parts: Parts) -> Result<Arc<Self>> {
        parts.kinesis.check_reachable().await?;
        let records = parts.state.load_all::<TopicRecord>(TOPICS).await?;
        records.iter().try_for_each(|(name, record)| check_mapping(&parts.mappings, name, &record.value))?;
        let epoch = parts.state.update(&lease_key(), |last: Option<u64>| Ok(last.unwrap_or(0) + 1)).await?;
        let shared = Shared::new(parts, epoch);
        shared.tasks.spawn(shared.cache.clone().keep_evicting());

        for (_, deleted) in shared.state.load_all::<TopicId>(DELETED).await? {
            if records.iter().all(|(_, record)| record.value.id() != deleted.value) {
                shared.tasks.spawn(provision::purge(shared.clone(), deleted.value));
            }
        }
        let opens: Vec<_> = records.into_iter().map(|(name, record)| reopen(&shared, name, record.value)).collect();
        stream::iter(opens).buffer_unordered(CONCURRENT_OPENS).try_collect::<()>().await?;
        let (absent_streams, state_trouble) = Default::default();
        Ok(Arc::new(Self { shared, absent_streams, state_trouble, has_caught_up: false.into() }))
    }

    /// Loads one topic for reading its marks and its stream. It takes nothing from a gateway that is running.
    pub async fn observe(parts: Parts, name: &str) -> Result<Arc<KinesisTopic>> {
        match parts.state.load(&TopicRecord::key(name)).await?.map(|item| item.value) {
            Some(TopicRecord::Bound(binding)) => KinesisTopic::load(Shared::new(parts, 0), name.into(), binding).await,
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

    /// Returns once another gateway has started on the same state. Its epoch shuts this one's writes out.
    pub async fn superseded(&self) -> Error {
        loop {
            tokio::time::sleep(LEASE_CHECK_INTERVAL).await;
            match self.shared.state.load::<u64>(&lease_key()).await {
                Ok(Some(lease)) if lease.value == self.shared.epoch => self.state_trouble.clear("the state store"),
                Ok(_) => {
                    return Error::Failed("another gateway has taken over the state table, so this one stops".into());
                }
                Err(error) => self.state_trouble.report("the state store", &error),
            }
        }
    }

    fn topics(&self) -> Vec<Arc<KinesisTopic>> {
        self.shared.topics.iter().filter_map(|topic| topic.upgrade()).collect()
    }

    /// Opens the topic if it has a record, as after a creation that was cut short.
    async fn resume(&self, name: &str) -> Result<bool> {
        match self.shared.state.load(&TopicRecord::key(name)).await?.map(|item| item.value) {
            Some(record) if is_visible(&self.shared.mappings, name, &record) => {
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
        let record = TopicRecord::Planned(plan);
        self.shared.state.save(&TopicRecord::key(name), &record, Expect::Absent).await?;
        provision::open(&self.shared, name, record).await
    }
}

#[async_trait]
impl Backend for KinesisBackend {
    fn check(&self, spec: &TopicSpec) -> Result<()> {
        archive::check(&self.shared, &spec.settings)
    }

    async fn create(&self, spec: TopicSpec) -> Result<()> {
        if self.resume(&spec.name).await? {
            return Ok(());
        }
        let stream = self.shared.kinesis.stream(&self.shared.mappings.stream_for(&spec.name));
        if provision::describe_settled(&stream).await?.is_some() {
            self.absent_streams.remove(&stream.name);
            return Err(match self.adopt(&spec.name).await? {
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
        let Some(mapping) = self.shared.mappings.find(topic) else { return Ok(false) };
        let stream = self.shared.kinesis.stream(&self.shared.mappings.stream_for(topic));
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
        self.carry_out(
            topic,
            Plan { id: TopicId::random(), stream: stream.name, overrides, partitions, creation: None },
        )
        .await?;
        Ok(true)
    }

    async fn adoptable(&self) -> Result<Vec<String>> {
        let mappings = &self.shared.mappings;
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
        let mut obstacles: Vec<String> = self.state_trouble.get().iter().map(Error::to_string).collect();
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

async fn reopen(shared: &Arc<Shared>, name: String, record: TopicRecord) -> Result<()> {
    if !is_visible(&shared.mappings, &name, &record) {
        return Ok(());
    }
    let was_planned = matches!(record, TopicRecord::Planned(_));
    match provision::open(shared, &name, record).await {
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

fn lease_key() -> Key {
    Key::new("cluster", "epoch")
}

fn unknown_topic(name: &str) -> Error {
    Error::Refused(format!("the gateway has no topic '{name}'"))
}

//! Topics, whichever backend holds them: finding, creating, changing and deleting them.

mod catalog;
mod internal;
mod mapping;
pub mod settings;
mod store;
mod topic;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

pub use self::catalog::Catalog;
pub use self::mapping::{MAX_STREAM_NAME_CHARS, Mapping, Mappings, Start, check_stream_name};
use self::settings::{Overrides, Settings};
pub use self::store::{
    Backend, Bounds, Leadership, Pipeline, Receipt, ShardView, Slice, StreamView, TopicSpec, TopicStore, WriteOptions,
    Written,
};
pub use self::topic::Topic;
use crate::error::{Error, Result};
use crate::live::Live;
use crate::types::TopicId;

pub const MAX_PARTITIONS: u32 = 10_000;
pub const MAX_TOTAL_PARTITIONS: u32 = 200_000;
pub const MAX_NAME_CHARS: usize = 249;

/// AWS lets an account have five streams in creation.
const CONCURRENT_DECLARATIONS: usize = 4;
const CONCURRENT_REFRESHES: usize = 16;
const REFRESH_PATIENCE: Duration = Duration::from_secs(1);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Topics {
    pub catalog: Arc<Catalog>,
    pub backend: Arc<dyn Backend>,
    pub policy: Policy,
    /// Changes to a topic take the lock that its name hashes to.
    locks: [Mutex<()>; 256],
    hasher: RandomState,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub mappings: Live<Mappings>,
    pub auto_create: bool,
    pub default_partitions: u32,
}

impl Topics {
    pub fn new(catalog: Arc<Catalog>, backend: Arc<dyn Backend>, policy: Policy) -> Arc<Self> {
        let locks = std::array::from_fn(|_| Mutex::new(()));
        Arc::new(Self { catalog, backend, policy, locks, hasher: RandomState::new() })
    }

    pub fn get(&self, name: &str) -> Result<Arc<Topic>> {
        self.catalog.get(name).ok_or(Error::UnknownTopic)
    }

    /// None if the topic has been deleted. One that is only out of sight is an error.
    pub async fn find_unless_deleted(&self, id: TopicId) -> Result<Option<Arc<Topic>>> {
        match self.catalog.get_by_id(id) {
            None if self.backend.exists(id).await? => {
                Err(Error::Unavailable(format!("topic {id} is not mapped, or not open yet")))
            }
            found => Ok(found),
        }
    }

    /// Fills in what a request leaves open from the topic's mapping, and checks the result.
    pub fn specify(&self, name: &str, partitions: Option<u32>, overrides: Overrides) -> Result<TopicSpec> {
        check_name(name)?;
        if self.catalog.get(name).is_some() {
            return Err(Error::TopicExists(name.into()));
        }
        if name == internal::NAME {
            return internal::refusal();
        }
        let Mapping { partitions: mapped, shards, mut config, .. } =
            self.policy.mappings.get().find(name).cloned().unwrap_or_default();
        let partitions = partitions.or(mapped).or(shards).unwrap_or(self.policy.default_partitions);
        self.check_room(0, partitions)?;
        config.extend(overrides);
        let spec = TopicSpec {
            name: name.into(),
            partitions,
            shards: shards.unwrap_or(partitions),
            settings: Settings::new(config)?,
        };
        self.backend.check(&spec).map(|()| spec)
    }

    pub async fn create(self: &Arc<Self>, spec: TopicSpec) -> Result<Arc<Topic>> {
        let backend = self.backend.clone();
        self.create_by(spec, async move |spec| backend.create(spec).await).await
    }

    /// For a caller that knows the backend, and has more to tell it than a spec holds.
    pub async fn create_by<F: Future<Output = Result<()>> + Send>(
        self: &Arc<Self>,
        spec: TopicSpec,
        create: impl FnOnce(TopicSpec) -> F + Send + 'static,
    ) -> Result<Arc<Topic>> {
        self.exclusively(&spec.name.clone(), async |topics, name| {
            if topics.catalog.get(&name).is_some() || topics.backend.adopt(&name).await? {
                return Err(Error::TopicExists(name));
            }
            topics.check_room(0, spec.partitions)?;
            create(spec).await?;
            topics.get(&name)
        })
        .await
    }

    /// Finds a topic, by adopting its mapped stream if need be, or else by creating it if `create` is set.
    pub async fn resolve(self: &Arc<Self>, name: &str, create: bool) -> Result<Arc<Topic>> {
        if let Some(topic) = self.catalog.get(name) {
            return Ok(topic);
        }
        check_name(name)?;
        if name == internal::NAME {
            self.catalog.show_internal();
            return self.get(name);
        }
        if !create && self.policy.mappings.get().find(name).is_none() {
            return Err(Error::UnknownTopic);
        }
        self.exclusively(name, async move |topics, name| {
            if topics.catalog.get(&name).is_none() && !topics.backend.adopt(&name).await? && create {
                match topics.backend.create(topics.specify(&name, None, Overrides::new())?).await {
                    // Another gateway was quicker.
                    Ok(()) | Err(Error::TopicExists(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            topics.get(&name)
        })
        .await
    }

    /// Applies `change` to the topic's configs, or with `check_only` just tries it.
    pub async fn configure(
        self: &Arc<Self>,
        name: &str,
        check_only: bool,
        change: impl FnOnce(&mut Overrides) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.exclusively(name, async move |topics, name| {
            let topic = topics.get(&name)?;
            let mut overrides = topic.settings.overrides.clone();
            change(&mut overrides)?;
            let settings = Settings::new(overrides)?;
            topic.store.check_settings(&settings)?;
            if check_only { Ok(()) } else { topic.store.configure(settings).await }
        })
        .await
    }

    pub async fn grow(self: &Arc<Self>, name: &str, partitions: u32, check_only: bool) -> Result<()> {
        self.exclusively(name, async move |topics, name| {
            let topic = topics.get(&name)?;
            if partitions <= topic.partitions {
                let count = topic.partitions;
                return Err(Error::InvalidPartitions(format!("topic '{name}' already has {count} partitions")));
            }
            topics.check_room(topic.partitions, partitions)?;
            if !check_only {
                topic.store.grow(partitions).await?;
                tracing::info!("topic '{name}' grew to {partitions} partitions, so keys now hash to other partitions");
            }
            Ok(())
        })
        .await
    }

    pub async fn delete(self: &Arc<Self>, topic: &Topic) -> Result<()> {
        let id = topic.id;
        self.exclusively(&topic.name, async move |topics, _| {
            topics.catalog.get_by_id(id).ok_or(Error::UnknownTopic)?.store.delete().await
        })
        .await
    }

    /// Makes every topic exist that the mappings name. With `create_all`, also those they give no size.
    pub async fn declare(self: &Arc<Self>, create_all: bool) -> Result<()> {
        let declare = async |mapping: Mapping| match self
            .resolve(&mapping.topic, create_all || mapping.gives_size())
            .await
        {
            Err(Error::UnknownTopic) => {
                let (topic, stream) = (&mapping.topic, self.policy.mappings.get().stream_for(&mapping.topic));
                tracing::error!(
                    "stream '{stream}' of topic '{topic}' does not exist: create either, or give the mapping `partitions`"
                );
                Ok(())
            }
            Ok(topic) if mapping.partitions.is_some_and(|wanted| wanted != topic.partitions) => {
                let (name, count) = (&topic.name, topic.partitions);
                tracing::warn!(
                    "topic '{name}' keeps its {count} partitions: a mapping's count applies only to a new topic"
                );
                Ok(())
            }
            other => other.map(drop),
        };
        let mappings: Vec<Mapping> = self.policy.mappings.get().exact().cloned().collect();
        stream::iter(mappings).map(declare).buffer_unordered(CONCURRENT_DECLARATIONS).try_collect::<()>().await?;
        self.discover().await
    }

    /// Takes in what other gateways, or a reload of the mappings, have changed.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        let refresh = |name: String| async move {
            // A stream that takes minutes to create must not hold up the news of other topics.
            let busy = |_| Error::Unavailable(format!("topic '{name}' is being changed"));
            drop(tokio::time::timeout(REFRESH_PATIENCE, self.lock_of(&name).lock()).await.map_err(busy)?);
            self.exclusively(&name, async |topics, name| topics.backend.refresh(&name).await).await
        };
        let outcomes: Vec<_> = stream::iter(self.backend.outdated().await?)
            .map(refresh)
            .buffer_unordered(CONCURRENT_REFRESHES)
            .collect()
            .await;
        outcomes.into_iter().collect()
    }

    /// Adopts mapped streams as they appear.
    pub async fn keep_discovering(self: Arc<Self>) {
        loop {
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
            if let Err(error) = self.discover().await {
                tracing::warn!("cannot look for new streams: {error}");
            }
        }
    }

    async fn discover(self: &Arc<Self>) -> Result<()> {
        for name in self.backend.adoptable().await? {
            match self.resolve(&name, false).await {
                Ok(_) | Err(Error::UnknownTopic) => {}
                Err(error) => tracing::warn!("cannot adopt the stream of topic '{name}': {error}"),
            }
        }
        Ok(())
    }

    fn check_room(&self, from: u32, to: u32) -> Result<()> {
        if !(1..=MAX_PARTITIONS).contains(&to) {
            return Err(Error::InvalidPartitions(format!("a topic has from 1 to {MAX_PARTITIONS} partitions")));
        }
        if self.catalog.partition_count() + (to - from) > MAX_TOTAL_PARTITIONS {
            return Err(Error::Refused(format!("all topics together may have {MAX_TOTAL_PARTITIONS} partitions")));
        }
        Ok(())
    }

    fn lock_of(&self, name: &str) -> &Mutex<()> {
        &self.locks[self.hasher.hash_one(name) as usize % self.locks.len()]
    }

    /// Runs a change under the name's lock, and to its end even if the caller stops waiting.
    async fn exclusively<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        name: &str,
        change: impl FnOnce(Arc<Self>, String) -> F + Send + 'static,
    ) -> Result<T> {
        let (topics, name) = (self.clone(), name.to_owned());
        let task = tokio::spawn(async move {
            let _guard = topics.lock_of(&name).lock().await;
            change(topics.clone(), name).await
        });
        task.await.unwrap_or_else(|error| Err(Error::Failed(error.to_string())))
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_CHARS).contains(&name.len()) && name.bytes().all(is_name_byte) && name != "." && name != ".." {
        return Ok(());
    }
    let shown: String = name.escape_debug().take(MAX_NAME_CHARS + 1).collect();
    Err(Error::InvalidName(format!(
        "'{shown}' is not a topic name: those have 1 to {MAX_NAME_CHARS} letters, digits, '.', '_' or '-'"
    )))
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(&byte)
}

//! What is saved about a local topic: its settings, its layout, and the stream that it also is.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::layout::{HashKey, HashRange, Layout};
use crate::topics::TopicSpec;
use crate::topics::settings::Overrides;
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

pub type Tags = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub name: String,
    pub created: Timestamp,
    pub overrides: Overrides,
    pub layout: Layout,
    /// In order of id. The open ones tile the hash space.
    pub shards: Vec<Shard>,
    pub stream: StreamAttributes,
}

/// What only the Kinesis API sees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamAttributes {
    pub is_on_demand: bool,
    /// `AUTO` record distribution.
    pub ignores_hash_keys: bool,
    pub max_record_kib: u32,
    pub tags: Tags,
    pub shard_metrics: BTreeSet<String>,
    /// Fan-out consumers, by name.
    pub consumers: BTreeMap<String, Consumer>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    pub created: Timestamp,
    pub tags: Tags,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub id: ShardId,
    pub keys: HashRange,
    pub parents: Vec<ShardId>,
    pub opened: Moment,
    pub closed: Option<Moment>,
}

/// A point in the store's order. Writes before it have lower sequence numbers, and later ones higher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub sequence: u64,
    pub time: Timestamp,
}

/// The point at which a record is being changed. No write can happen meanwhile.
pub struct Edit<'a> {
    pub now: Moment,
    pub native_end: &'a dyn Fn(PartitionId) -> Offset,
}

impl Default for StreamAttributes {
    fn default() -> Self {
        let (tags, shard_metrics, consumers) = Default::default();
        Self { is_on_demand: false, ignores_hash_keys: false, max_record_kib: 1024, tags, shard_metrics, consumers }
    }
}

impl StreamAttributes {
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_kib as usize * 1024
    }
}

impl TopicRecord {
    pub fn new(spec: TopicSpec, stream: StreamAttributes, now: Moment) -> Self {
        let ranges = HashRange::ALL.divide(spec.shards);
        let mut record = Self {
            id: TopicId::random(),
            name: spec.name,
            created: now.time,
            overrides: spec.settings.overrides,
            layout: Layout::new(&ranges, spec.partitions),
            shards: Vec::new(),
            stream,
        };
        ranges.into_iter().for_each(|keys| record.open_shard(keys, Vec::new(), now));
        record
    }

    pub fn shard(&self, id: ShardId) -> Option<&Shard> {
        self.shards.binary_search_by_key(&id, |shard| shard.id).ok().map(|at| &self.shards[at])
    }

    pub fn open_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(|shard| shard.closed.is_none())
    }

    pub fn children_of(&self, id: ShardId) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(move |shard| shard.parents.contains(&id))
    }

    /// Adds one partition: a dormant range if there is one, or else half of the widest range.
    pub fn add_partition(&mut self, at: &Edit<'_>) {
        if self.layout.wake_widest().is_some() {
            return;
        }
        if self.stream.is_on_demand {
            return self.layout.add_without_range();
        }
        self.split(self.layout.next_split(), at);
        self.layout.wake_widest();
    }

    /// Splits the open shard that holds `key`, so that its upper child starts there.
    pub fn split(&mut self, key: HashKey, at: &Edit<'_>) {
        let parent = self.holder_of(key);
        let Some((lower, upper)) = parent.keys.split_at(key) else { return };
        parent.closed = Some(at.now);
        let parent = parent.id;
        for keys in [lower, upper] {
            self.open_shard(keys, vec![parent], at.now);
            self.layout.fit(keys, at.native_end);
        }
    }

    /// Merges the open shards that hold these two keys, which must be neighbours.
    pub fn merge(&mut self, keys: [HashKey; 2], at: &Edit<'_>) {
        let [(first, a), (second, b)] = keys.map(|key| {
            let parent = self.holder_of(key);
            parent.closed = Some(at.now);
            (parent.id, parent.keys)
        });
        let keys = HashRange { first: a.first.min(b.first), last: a.last.max(b.last) };
        self.open_shard(keys, vec![first, second], at.now);
        self.layout.fit(keys, at.native_end);
    }

    /// Reaches `count` equal shards as AWS does, by splits and then merges, through short-lived shards.
    pub fn rescale(&mut self, count: u32, at: &Edit<'_>) {
        let wanted = HashRange::ALL.divide(count);
        wanted.iter().for_each(|keys| self.split(keys.first, at));
        for keys in wanted {
            while let Some(last) = Some(self.holder_of(keys.first).keys.last).filter(|&last| last < keys.last) {
                self.merge([keys.first, HashKey(last.0 + 1)], at);
            }
        }
    }

    /// Every descendant of a shard has a higher id, so the last that holds a key is the open one.
    fn holder_of(&mut self, key: HashKey) -> &mut Shard {
        self.shards.iter_mut().rfind(|shard| shard.keys.contains(key)).expect("open shards tile the hash space")
    }

    fn open_shard(&mut self, keys: HashRange, parents: Vec<ShardId>, opened: Moment) {
        let id = ShardId(self.shards.last().map_or(0, |last| last.id.0 + 1));
        self.shards.push(Shard { id, keys, parents, opened, closed: None });
    }
}

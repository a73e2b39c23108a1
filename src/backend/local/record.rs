//! What is saved about a local topic: its settings, its layout and its shards.

use serde::{Deserialize, Serialize};

use crate::layout::{HashKey, HashRange, Layout};
use crate::topics::TopicSpec;
use crate::topics::settings::Overrides;
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub name: String,
    pub created: Timestamp,
    pub overrides: Overrides,
    pub layout: Layout,
    /// In order of id. The open ones tile the hash space.
    pub shards: Vec<Shard>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub id: ShardId,
    pub keys: HashRange,
    pub parents: Vec<ShardId>,
    pub opened: Moment,
    pub closed: Option<Moment>,
}

/// A point in the store's order. Writes before it have lower sequence numbers, and later ones do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub sequence: u64,
    pub time: Timestamp,
}

impl TopicRecord {
    pub fn new(spec: TopicSpec, now: Moment) -> Self {
        let ranges = HashRange::ALL.divide(spec.shards);
        let mut record = Self {
            id: TopicId::random(),
            name: spec.name,
            created: now.time,
            overrides: spec.settings.overrides,
            layout: Layout::new(&ranges, spec.partitions),
            shards: Vec::new(),
        };
        ranges.into_iter().for_each(|keys| record.open_shard(keys, Vec::new(), now));
        record
    }

    pub fn open_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().filter(|shard| shard.closed.is_none())
    }

    /// Adds one partition: a dormant range if there is one, or else half of the widest range.
    pub fn add_partition(&mut self, now: Moment, native_end: impl Fn(PartitionId) -> Offset) {
        if self.layout.wake_widest().is_none() {
            self.split(self.layout.next_split(), now, native_end);
            self.layout.wake_widest();
        }
    }

    /// Splits the open shard that holds `key`, so that its upper child starts there.
    pub fn split(&mut self, key: HashKey, now: Moment, native_end: impl Fn(PartitionId) -> Offset) {
        let parent =
            self.shards.iter_mut().rfind(|shard| shard.keys.contains(key)).expect("open shards tile the space");
        let Some((lower, upper)) = parent.keys.split_at(key) else { return };
        parent.closed = Some(now);
        let parent = parent.id;
        for keys in [lower, upper] {
            self.open_shard(keys, vec![parent], now);
            self.layout.fit(keys, &native_end);
        }
    }

    fn open_shard(&mut self, keys: HashRange, parents: Vec<ShardId>, opened: Moment) {
        let id = ShardId(self.shards.last().map_or(0, |last| last.id.0 + 1));
        self.shards.push(Shard { id, keys, parents, opened, closed: None });
    }
}

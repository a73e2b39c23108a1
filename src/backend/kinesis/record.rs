//! What is saved about a topic on Kinesis, and where.

use serde::{Deserialize, Serialize};

use crate::aws::kinesis::Identity;
use crate::backend::TOPICS;
use crate::layout::{HashRange, Layout, Range};
use crate::state::Key;
use crate::topics::settings::Overrides;
use crate::types::{ShardId, Timestamp, TopicId};

/// Holds the id of each deleted topic whose other items are still to be removed.
pub const DELETED: &str = "deleted-topics";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicRecord {
    /// Saved before the stream is created, so that after a crash it is still known to be the gateway's.
    Planned(Plan),
    Bound(Binding),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub id: TopicId,
    pub stream: String,
    pub overrides: Overrides,
    /// By default, one for each shard.
    pub partitions: Option<u32>,
    /// None for a stream that exists already.
    pub creation: Option<Creation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Creation {
    pub shards: u32,
    /// None until CreateStream is about to be sent. Before that, a stream of this name is someone else's.
    pub asked_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub id: TopicId,
    pub stream: String,
    pub identity: Identity,
    /// The gateway created the stream, and so may change and delete it.
    pub is_owned: bool,
    pub overrides: Overrides,
    pub layout: Layout,
    /// Records that arrived before this are not part of the topic.
    pub start: Timestamp,
    /// More than the layout has while shards are still to be split.
    pub wanted_partitions: u32,
}

/// Saved once, before any of the shard's records is numbered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedShard {
    pub id: ShardId,
    pub keys: HashRange,
    pub ranges: Vec<Range>,
}

impl TopicRecord {
    pub fn key(topic: &str) -> Key {
        Key::new(TOPICS, topic)
    }

    pub fn id(&self) -> TopicId {
        match self {
            Self::Planned(plan) => plan.id,
            Self::Bound(binding) => binding.id,
        }
    }
}

impl SavedShard {
    pub fn new(id: ShardId, keys: HashRange, layout: &Layout) -> Self {
        Self { id, keys, ranges: layout.ranges_in(keys).to_vec() }
    }

    pub fn space(topic: TopicId) -> String {
        format!("shards/{topic}")
    }

    pub fn key(&self, topic: TopicId) -> Key {
        Key::new(Self::space(topic), self.id.to_string())
    }
}

/// Holds, by partition, the log starts that DeleteRecords and `retention.bytes` have set.
pub fn starts_space(topic: TopicId) -> String {
    format!("starts/{topic}")
}

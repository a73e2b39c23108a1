//! A group's position, told both ways: Kafka commits the next record, and KCL records the last one processed.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::layout::HashRange;
use crate::types::{Offset, PartitionId, SequenceNumber, ShardId};

pub type Offsets = BTreeMap<PartitionId, Offset>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConsumerKind {
    Group,
    Kcl,
    FanOut,
    Poller,
    Delivery,
}

/// One user record of a shard.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub sequence: SequenceNumber,
    /// Its position in its aggregate.
    pub sub_sequence: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checkpoint {
    TrimHorizon,
    After(Place),
    Latest,
    ShardEnd,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub partitions: Vec<PartitionPosition>,
    pub leases: Vec<Lease>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionPosition {
    pub partition: PartitionId,
    pub offset: Option<Offset>,
    pub last_read: Option<(ShardId, Place)>,
}

/// What KCL must be told about a shard to go on where the group stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub shard: ShardId,
    pub keys: HashRange,
    pub parents: Vec<ShardId>,
    pub checkpoint: Checkpoint,
    /// How many records the group has read that lie after the checkpoint.
    pub repeats: i64,
}

/// A shard's checkpoint, or what it means that it has no lease: KCL deletes the lease of a finished shard once its
/// descendants have theirs, and has not come to any other.
pub fn checkpoint_of(
    (id, keys): (ShardId, HashRange),
    shards: &[(ShardId, HashRange)],
    leases: &BTreeMap<ShardId, Checkpoint>,
) -> Checkpoint {
    leases.get(&id).cloned().unwrap_or_else(|| {
        let has_moved_on =
            shards.iter().any(|(later, range)| *later > id && range.overlaps(keys) && leases.contains_key(later));
        if has_moved_on { Checkpoint::ShardEnd } else { Checkpoint::TrimHorizon }
    })
}

impl Checkpoint {
    /// KCL's `checkpoint` and `checkpointSubSequenceNumber`.
    pub fn as_kcl(&self) -> (&str, u64) {
        match self {
            Self::TrimHorizon => ("TRIM_HORIZON", 0),
            Self::After(place) => (&place.sequence.0, place.sub_sequence),
            Self::Latest => ("LATEST", 0),
            Self::ShardEnd => ("SHARD_END", 0),
        }
    }

    pub fn from_kcl(text: &str, sub_sequence: u64) -> Option<Self> {
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let after = is_number.then(|| Self::After(Place { sequence: SequenceNumber(text.into()), sub_sequence }));
        after.or_else(|| {
            [Self::TrimHorizon, Self::Latest, Self::ShardEnd].into_iter().find(|named| named.as_kcl().0 == text)
        })
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(Place { sequence, sub_sequence }) => write!(f, "{} (sub-sequence {sub_sequence})", sequence.0),
            named => f.write_str(named.as_kcl().0),
        }
    }
}

//! Joins Kafka's partitions, which can only grow in number, to shards, which split and merge.
//!
//! Ranges tile the hash space, and no range crosses the boundary of a shard that is being numbered.
//! A partition lives in whichever shard holds its anchor.

mod hash;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::hash::{HashKey, HashRange};
use crate::types::{Offset, PartitionId};

/// AWS rounds boundaries in several ways. A range narrower than this comes from such rounding.
const SLIVER_SPAN: u128 = (1 << 64) - 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    partitions: Vec<Partition>,
    ranges: Vec<Range>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub anchor: HashKey,
    /// The range it began with. A partition added where no shard can be split has none.
    pub first_range: Option<HashRange>,
    /// Where its keys went before it existed, nearest ancestor last.
    pub ancestors: Vec<Ancestor>,
}

/// A partition that held some keys before they were cut away from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    pub partition: PartitionId,
    /// The offset after its last native record before the cut.
    pub native_end: Offset,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub keys: HashRange,
    pub owner: Owner,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Partition(PartitionId),
    /// Cut away from these ancestors, and not yet needed as a partition.
    Dormant(Vec<Ancestor>),
}

impl Layout {
    /// Spreads `partitions` evenly over `shards`, which are sorted and tile the hash space.
    ///
    /// With fewer partitions than shards, the shards left over are dormant.
    pub fn new(shards: &[HashRange], partitions: u32) -> Self {
        let mut layout = Self::default();
        let (each, extra) = (partitions / shards.len() as u32, partitions as usize % shards.len());
        for (index, &shard) in shards.iter().enumerate() {
            let count = each + u32::from(index < extra);
            for keys in shard.divide(count.max(1)) {
                layout.ranges.push(Range { keys, owner: Owner::Dormant(Vec::new()) });
                if count > 0 {
                    layout.wake(keys.first);
                }
            }
        }
        layout
    }

    pub fn partition_count(&self) -> u32 {
        self.partitions.len() as u32
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).map(PartitionId).zip(&self.partitions)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.partitions.get(id.index())
    }

    /// The partitions that were cut from others, with those others.
    pub fn ancestry(&self) -> BTreeMap<PartitionId, Vec<Ancestor>> {
        self.partitions().filter(|(_, p)| !p.ancestors.is_empty()).map(|(id, p)| (id, p.ancestors.clone())).collect()
    }

    /// The partitions that live in a shard.
    pub fn anchored_in(&self, shard: HashRange) -> impl Iterator<Item = PartitionId> {
        self.partitions().filter(move |(_, partition)| shard.contains(partition.anchor)).map(|(id, _)| id)
    }

    pub fn ranges_in(&self, shard: HashRange) -> &[Range] {
        &self.ranges[self.position(shard.first)..=self.position(shard.last)]
    }

    /// The partition that takes the records of `range`, as some shard saved it, if there is one yet.
    pub fn owner_of(&self, range: &Range) -> Option<PartitionId> {
        match range.owner {
            Owner::Partition(id) => Some(id),
            Owner::Dormant(_) => self.partitions().find(|(_, p)| p.first_range == Some(range.keys)).map(|(id, _)| id),
        }
    }

    /// Makes the ranges fit a new shard. No partition is added, and none moves from its anchor.
    pub fn fit(&mut self, shard: HashRange, native_end: impl Fn(PartitionId) -> Offset) {
        self.cut(shard.first, &native_end);
        if let Some(next) = shard.last.0.checked_add(1) {
            self.cut(HashKey(next), &native_end);
        }
        self.join_slivers(shard);
    }

    /// Cuts the range that holds `key` just below it. The side without the anchor becomes dormant.
    pub fn cut(&mut self, key: HashKey, native_end: impl Fn(PartitionId) -> Offset) {
        let at = self.position(key);
        let Range { keys, owner } = self.ranges[at].clone();
        let Some((lower, upper)) = keys.split_at(key) else { return };
        let side = |keys: HashRange| match owner {
            Owner::Partition(id) if !keys.contains(self.partitions[id.index()].anchor) => {
                let mut ancestors = self.partitions[id.index()].ancestors.clone();
                ancestors.push(Ancestor { partition: id, native_end: native_end(id) });
                Range { keys, owner: Owner::Dormant(ancestors) }
            }
            _ => Range { keys, owner: owner.clone() },
        };
        let sides = [side(lower), side(upper)];
        self.ranges.splice(at..=at, sides);
    }

    /// The partition whose range holds `key`. A dormant range becomes a new partition.
    pub fn wake(&mut self, key: HashKey) -> PartitionId {
        let at = self.position(key);
        let Range { keys, owner } = &mut self.ranges[at];
        match owner {
            Owner::Partition(id) => *id,
            Owner::Dormant(ancestors) => {
                let id = PartitionId(self.partitions.len() as u32);
                let ancestors = std::mem::take(ancestors);
                self.partitions.push(Partition { anchor: keys.anchor(), first_range: Some(*keys), ancestors });
                *owner = Owner::Partition(id);
                id
            }
        }
    }

    /// Turns the widest dormant range into a partition, if there is one.
    pub fn wake_widest(&mut self) -> Option<PartitionId> {
        let dormant = self.ranges.iter().filter(|range| matches!(range.owner, Owner::Dormant(_)));
        widest(dormant).map(|keys| self.wake(keys.first))
    }

    /// Where to split a shard to make room for one more partition.
    pub fn next_split(&self) -> HashKey {
        widest(self.ranges.iter()).unwrap_or(HashRange::ALL).middle()
    }

    /// Adds a partition that only Kafka producers can reach, in the middle of the widest gap
    /// between anchors, so that such partitions spread over the shards that AWS makes later.
    pub fn add_without_range(&mut self) {
        let mut points: Vec<u128> = self.partitions.iter().map(|p| p.anchor.0).chain([u128::MAX]).collect();
        points.sort_unstable();
        let gaps = points.windows(2).map(|pair| HashRange::new(pair[0], pair[1]));
        let anchor = gaps.max_by_key(|gap| gap.span()).unwrap_or(HashRange::ALL).middle();
        self.partitions.push(Partition { anchor, first_range: None, ancestors: Vec::new() });
    }

    fn join_slivers(&mut self, shard: HashRange) {
        let is_sliver = |range: &Range| matches!(range.owner, Owner::Dormant(_)) && range.keys.span() < SLIVER_SPAN;
        let (first, last) = (self.position(shard.first), self.position(shard.last));
        let mut joined: Vec<Range> = Vec::new();
        for range in self.ranges[first..=last].iter().cloned() {
            match joined.last_mut() {
                Some(previous) if is_sliver(&range) => previous.keys.last = range.keys.last,
                Some(previous) if is_sliver(previous) => {
                    *previous = Range { keys: HashRange { first: previous.keys.first, ..range.keys }, ..range };
                }
                _ => joined.push(range),
            }
        }
        self.ranges.splice(first..=last, joined);
    }

    fn position(&self, key: HashKey) -> usize {
        self.ranges.partition_point(|range| range.keys.last < key)
    }
}

/// The range, among one shard's, that takes a native record. A record that was placed by an explicit
/// hash key may hash to none of them, and goes to the first.
pub fn range_for(ranges: &[Range], partition_key: &[u8]) -> usize {
    if ranges.len() == 1 {
        return 0;
    }
    let key = HashKey::of(partition_key);
    let at = ranges.partition_point(|range| range.keys.last < key);
    if ranges.get(at).is_some_and(|range| range.keys.contains(key)) { at } else { 0 }
}

/// The lowest of the widest ranges, ignoring differences that come from rounding.
fn widest<'a>(ranges: impl Iterator<Item = &'a Range>) -> Option<HashRange> {
    ranges.map(|range| range.keys).reduce(|best, keys| match keys.span().saturating_sub(best.span()) > SLIVER_SPAN {
        true => keys,
        false => best,
    })
}

#[cfg(test)]
mod tests;

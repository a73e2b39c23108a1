//! The assignors that run on the server.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::groups::TopicPartition;
use crate::types::{PartitionId, TopicId};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Assignor {
    /// Even loads, with as few moves as that needs.
    #[default]
    Uniform,
    /// A run of each topic, so that topics of one size are split alike.
    Range,
}

/// Members are known by their position.
pub(super) struct Subscribed {
    pub(super) partitions: u32,
    pub(super) members: Vec<usize>,
}

pub(super) type Owners = HashMap<TopicPartition, usize>;

impl Assignor {
    pub(super) fn assign(self, topics: &BTreeMap<TopicId, Subscribed>, members: usize, previous: &Owners) -> Owners {
        match self {
            Self::Uniform => uniform(topics, members, previous),
            Self::Range => topics.iter().flat_map(|(&id, topic)| range(id, topic)).collect(),
        }
    }
}

fn partitions_of(id: TopicId, topic: &Subscribed) -> impl Iterator<Item = TopicPartition> + use<> {
    (0..topic.partitions).map(move |partition| (id, PartitionId(partition)))
}

fn range(id: TopicId, topic: &Subscribed) -> impl Iterator<Item = (TopicPartition, usize)> {
    let (count, members) = (topic.partitions as usize, topic.members.len());
    let share =
        move |(rank, &member)| std::iter::repeat_n(member, count / members + usize::from(rank < count % members));
    partitions_of(id, topic).zip(topic.members.iter().enumerate().flat_map(share))
}

fn uniform(topics: &BTreeMap<TopicId, Subscribed>, members: usize, previous: &Owners) -> Owners {
    let (mut owners, mut loads) = (previous.clone(), vec![0; members]);
    owners.retain(|(id, partition), member| {
        topics
            .get(id)
            .is_some_and(|topic| partition.0 < topic.partitions && topic.members.binary_search(member).is_ok())
    });
    owners.values().for_each(|&member| loads[member] += 1);
    // Taking first from those furthest above their share spares a partition a second move.
    let share = topics.values().map(|topic| topic.partitions as usize).sum::<usize>() / members.max(1);
    for kept in [usize::MAX, share + 1, share, 0] {
        while topics.iter().filter(|&(&id, topic)| level(id, topic, kept, &mut owners, &mut loads)).count() > 0 {}
    }
    owners
}

/// Gives the least loaded subscribers a topic's free partitions, and those of members with more than `kept`.
fn level(id: TopicId, topic: &Subscribed, kept: usize, owners: &mut Owners, loads: &mut [usize]) -> bool {
    let mut by_load: BTreeSet<_> = topic.members.iter().map(|&member| (loads[member], member)).collect();
    let mut has_moved = false;
    for partition in partitions_of(id, topic) {
        let (owner, Some(&(least, taker))) = (owners.get(&partition).copied(), by_load.first()) else { break };
        if owner.is_some_and(|owner| loads[owner] <= kept.max(least + 1)) {
            continue;
        }
        for (member, change) in owner.map(|owner| (owner, -1)).into_iter().chain([(taker, 1)]) {
            by_load.remove(&(loads[member], member));
            loads[member] = loads[member].saturating_add_signed(change);
            by_load.insert((loads[member], member));
        }
        owners.insert(partition, taker);
        has_moved = true;
    }
    has_moved
}

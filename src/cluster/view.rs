//! Who is in the cluster, and who holds each lease. A state machine with no I/O and no clock.
//!
//! Every shard, group and transactional id hashes to one of a fixed number of slots, and a lease is on a slot. All
//! leases are in one item, so their cost does not grow with what they cover.

use std::collections::BTreeMap;
use std::fmt;

use crc_fast::crc32_iscsi;
use serde::{Deserialize, Serialize};

use crate::net::HostPort;
use crate::types::ShardId;

/// Part of the stored format.
pub const SLOTS: usize = 256;
pub const MAX_MEMBERS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub(super) usize);

/// The number of the view that granted a lease. It changes whenever the slot changes hands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tenure(pub u64);

/// One process of a gateway.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Random, and new at every start.
    pub run: u64,
    pub machine: String,
    /// One for each Kafka listener.
    pub kafka: Vec<HostPort>,
    pub peer: HostPort,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub number: u64,
    pub members: BTreeMap<NodeId, Member>,
    /// By slot. Empty while there are no members.
    leases: Vec<(NodeId, Tenure)>,
}

impl Slot {
    pub fn of(name: &str) -> Self {
        Self(crc32_iscsi(name.as_bytes()) as usize % SLOTS)
    }

    /// Neighbouring shards get neighbouring slots, which are dealt to different gateways.
    pub fn of_shard(topic: &str, shard: ShardId) -> Self {
        Self((Self::of(topic).0 + shard.0 as usize) % SLOTS)
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..SLOTS).map(Self)
    }
}

impl View {
    pub fn lease(&self, slot: Slot) -> Option<(NodeId, Tenure)> {
        self.leases.get(slot.0).copied()
    }

    pub fn node_of(&self, run: u64) -> Option<NodeId> {
        self.members.iter().find(|(_, member)| member.run == run).map(|(&id, _)| id)
    }

    /// The next view: without the members that `is_gone` picks, and with `joiner` under the lowest free id.
    pub fn next(&self, is_gone: impl Fn(&Member) -> bool, joiner: Option<&Member>) -> Self {
        let mut members = self.members.clone();
        members.retain(|_, member| !is_gone(member));
        let mut holders: Vec<Option<NodeId>> =
            Slot::all().map(|slot| self.lease(slot).map(|(id, _)| id).filter(|id| members.contains_key(id))).collect();
        let kept = holders.clone();
        if let Some(joiner) = joiner {
            let id = (1..).map(NodeId).find(|id| !members.contains_key(id)).expect("there are few members");
            members.insert(id, joiner.clone());
            take_share(&mut holders, id, members.len());
        }
        let mut loads: BTreeMap<NodeId, usize> = members.keys().map(|&id| (id, load_of(&holders, id))).collect();
        let number = self.number + 1;
        let lease = |slot: Slot| match holders[slot.0] {
            Some(_) if holders[slot.0] == kept[slot.0] => self.lease(slot),
            Some(id) => Some((id, Tenure(number))),
            None => {
                let (&id, load) = loads.iter_mut().min_by_key(|(_, load)| **load)?;
                *load += 1;
                Some((id, Tenure(number)))
            }
        };
        Self { number, leases: Slot::all().filter_map(lease).collect(), members }
    }
}

/// Gives a new member its share, evenly spaced, from the free slots and from those who have more than theirs.
fn take_share(holders: &mut [Option<NodeId>], joiner: NodeId, members: usize) {
    let mut loads: BTreeMap<NodeId, usize> = BTreeMap::new();
    holders.iter().flatten().for_each(|&id| *loads.entry(id).or_default() += 1);
    let wanted = (SLOTS / members).saturating_sub(SLOTS - loads.values().sum::<usize>());
    for turn in 0..wanted {
        let from = turn * SLOTS / wanted;
        let most = loads.values().max().copied();
        let is_richest = |slot: &usize| holders[*slot].is_some_and(|id| loads.get(&id).copied() == most);
        if let Some(old) = (from..SLOTS).chain(0..from).find(is_richest).and_then(|slot| holders[slot].replace(joiner))
        {
            loads.entry(old).and_modify(|load| *load -= 1);
        }
    }
}

fn load_of(holders: &[Option<NodeId>], id: NodeId) -> usize {
    holders.iter().filter(|&&holder| holder == Some(id)).count()
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(run: u64) -> Member {
        Member { run, machine: String::new(), kafka: Vec::new(), peer: HostPort { host: String::new(), port: 0 } }
    }

    #[test]
    fn a_view_and_the_slots_are_as_format_2_has_them() {
        let view = View { number: 3, members: [(NodeId(1), member(9))].into(), leases: vec![(NodeId(1), Tenure(2))] };
        crate::stored::assert_released("ApMDgQGUCaCQkqAAkZIBAj3rj5o=", &view);
        assert_eq!(Slot::of("123456789"), Slot(0x83));
    }

    #[test]
    fn leases_stay_even_and_a_tenure_changes_exactly_when_the_process_does() {
        let (mut view, mut random) = (View::default(), fastrand::Rng::with_seed(1));
        for run in 0..300 {
            let gone = random.choice(view.members.values()).map(|member| member.run).filter(|_| random.u8(..5) < 2);
            let joiner = (view.members.len() < 2 || view.members.len() < 9 && random.bool()).then(|| member(run));
            let next = view.next(|member| Some(member.run) == gone, joiner.as_ref());
            let holder =
                |view: &View, slot| view.lease(slot).map(|(id, tenure)| (view.members[&id].run, tenure)).unzip();
            let mut moved = 0;
            for ((old_run, old_tenure), (run, tenure)) in
                Slot::all().map(|slot| (holder(&view, slot), holder(&next, slot)))
            {
                assert_eq!(old_run == run, old_tenure == tenure);
                moved += usize::from(old_run != run && old_run != gone);
            }
            let loads = || next.members.keys().map(|id| next.leases.iter().filter(|lease| lease.0 == *id).count());
            assert!(loads().max().unwrap() - loads().min().unwrap() <= 1 && loads().sum::<usize>() == SLOTS);
            assert!(moved <= SLOTS / next.members.len());
            view = next;
        }
    }
}

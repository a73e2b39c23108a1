//! Kafka's consumer group protocol (KIP-848), as a state machine with no I/O and no clock.
//!
//! The server works out a target for every member. Each moves to its own in its heartbeats, without stopping the others.

mod assign;
mod member;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::assign::Assignor;
use self::assign::{Owners, Subscribed};
pub use self::member::{Member, Partitions, Subscription, compile_pattern};
use super::classic::MAX_MEMBERS;
use super::{GroupError, Identity, TopicPartition};
use crate::types::TopicId;

/// Kafka's default `group.consumer.session.timeout.ms`.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// A rebalance takes a few heartbeats, so these are shorter than Kafka's five seconds.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const WAITING_INTERVAL: Duration = Duration::from_millis(100);

pub const JOINING: i32 = 0;
pub const LEAVING: i32 = -1;
/// A static member keeps its partitions until its session ends, for its successor.
pub const STEPPING_OUT: i32 = -2;

/// The topics, as one group may be given them.
pub trait World {
    /// Changes whenever a topic comes, goes or grows.
    fn version(&self) -> u64;

    /// Each matching topic, with its number of partitions.
    fn resolve(&self, subscription: &Subscription) -> Vec<(TopicId, u32)>;

    fn must_hold(&self, partition: TopicPartition) -> bool;
}

/// A field that is None has not changed since the member's last heartbeat.
#[derive(Debug, Clone, Default)]
pub struct Heartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout: Option<Duration>,
    pub names: Option<BTreeSet<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<Partitions>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Beat {
    pub epoch: i32,
    pub interval: Duration,
    /// None if the member knows it already.
    pub assignment: Option<Partitions>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ConsumerGroup {
    pub epoch: i32,
    /// The group epoch that the targets were worked out for.
    pub assignment_epoch: i32,
    pub members: BTreeMap<String, Member>,
    pub topics: Vec<TopicId>,
    /// The partitions that the targets leave out.
    pub held: Vec<TopicPartition>,
    #[serde(skip)]
    taken: HashSet<TopicPartition>,
    #[serde(skip)]
    world_version: Option<u64>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

impl ConsumerGroup {
    /// Gives every member of a saved group a fresh session.
    pub fn restored(mut self, now: Instant) -> Self {
        self.taken = self.members.values().flat_map(Member::holdings).copied().collect();
        self.members.values_mut().for_each(|member| member.session_end = Some(now + SESSION_TIMEOUT));
        self
    }

    /// As Kafka's tools show it.
    pub fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.assignment_epoch < self.epoch {
            "Assigning"
        } else if self.members.values().all(|member| member.is_settled(self.epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// The one that most members ask for.
    pub fn assignor(&self) -> Assignor {
        let votes =
            |assignor: &Assignor| self.members.values().filter(|member| member.assignor == Some(*assignor)).count();
        [Assignor::Range, Assignor::Uniform].into_iter().max_by_key(votes).unwrap_or_default()
    }

    pub fn handle_heartbeat(&mut self, now: Instant, beat: Heartbeat, world: &impl World) -> Result<Beat, GroupError> {
        if beat.epoch < JOINING {
            return self.leave(&beat).map(|()| Beat { epoch: beat.epoch, interval: Duration::ZERO, assignment: None });
        }
        match beat.epoch {
            JOINING => self.admit(&beat)?,
            epoch => {
                self.member(&beat.member_id, beat.instance_id.as_deref())?.check_epoch(epoch, beat.owned.as_ref())?
            }
        }
        // A client sends every field when it may have missed a reply.
        let is_full = beat.rebalance_timeout.is_some()
            && beat.owned.is_some()
            && (beat.names.is_some() || beat.pattern.is_some());
        let Heartbeat { member_id, owned, .. } = &beat;
        self.update(now, &beat);
        if self.assignment_epoch < self.epoch || self.world_version != Some(world.version()) {
            self.assign(world);
        }
        let member = self.members.get_mut(member_id).expect("the member was just updated");
        let mut has_moved = false;
        if !member.is_settled(self.epoch) {
            let (assigned, before) = (member.assigned.clone(), (member.epoch, member.revoking.len()));
            member.reconcile(now, self.epoch, owned.as_ref(), &mut self.taken);
            has_moved = member.assigned != assigned;
            self.is_unsaved |= has_moved || before != (member.epoch, member.revoking.len());
        }
        Ok(Beat {
            epoch: member.epoch,
            interval: if member.is_settled(self.epoch) { HEARTBEAT_INTERVAL } else { WAITING_INTERVAL },
            assignment: (has_moved || is_full).then(|| member.assigned.keys().copied().collect()),
        })
    }

    pub fn check_commit<'a>(
        &self,
        identity: Identity<'_>,
        mut partitions: impl Iterator<Item = &'a TopicPartition>,
    ) -> Result<(), GroupError> {
        if identity.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.member(identity.member_id, None)?;
        let is_owner = partitions.all(|partition| member.may_commit(identity.generation, partition));
        is_owner.then_some(()).ok_or(GroupError::StaleEpoch)
    }

    pub fn check_reader(&self, member_id: &str, epoch: i32) -> Result<(), GroupError> {
        (self.member(member_id, None)?.epoch == epoch).then_some(()).ok_or(GroupError::StaleEpoch)
    }

    /// An admin tool removes a static member by its instance id alone.
    pub fn handle_removal(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<(), GroupError> {
        let named = instance_id.filter(|_| member_id.is_empty()).and_then(|instance_id| self.holder_of(instance_id));
        let id = named.unwrap_or(member_id).to_owned();
        self.member(&id, instance_id)?;
        self.remove(&id);
        Ok(())
    }

    /// Has the targets worked out again, because a held partition is free.
    pub fn handle_release(&mut self) {
        self.held.clear();
        self.world_version = None;
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.members.values().filter_map(Member::deadline).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let lost = self.members.iter().filter(|(_, member)| member.deadline().is_some_and(|deadline| deadline <= now));
        lost.map(|(id, _)| id.clone()).collect::<Vec<_>>().iter().for_each(|id| self.remove(id));
    }

    fn admit(&mut self, beat: &Heartbeat) -> Result<(), GroupError> {
        let holder = beat.instance_id.as_deref().and_then(|instance_id| self.holder_of(instance_id)).map(String::from);
        let member = match holder {
            Some(id) if id != beat.member_id && self.members[&id].epoch != STEPPING_OUT => {
                return Err(GroupError::UnreleasedInstance);
            }
            Some(id) => self.members.remove(&id),
            None => self.members.remove(&beat.member_id),
        };
        if member.is_none() && self.members.len() >= MAX_MEMBERS {
            return Err(GroupError::Full);
        }
        // Whoever else went by this id is gone.
        self.remove(&beat.member_id);
        self.epoch += i32::from(member.is_none());
        let member = Member {
            epoch: JOINING,
            previous_epoch: JOINING,
            instance_id: beat.instance_id.clone(),
            ..member.unwrap_or_default()
        };
        self.members.insert(beat.member_id.clone(), member);
        Ok(())
    }

    fn update(&mut self, now: Instant, beat: &Heartbeat) {
        let Some(member) = self.members.get_mut(&beat.member_id) else { return };
        member.session_end = Some(now + SESSION_TIMEOUT);
        member.rebalance_timeout = beat.rebalance_timeout.unwrap_or(member.rebalance_timeout);
        member.rack_id = beat.rack_id.clone().or(member.rack_id.take());
        member.client_id.clone_from(&beat.client_id);
        member.client_host.clone_from(&beat.client_host);
        let Subscription { names, pattern } = &mut member.subscription;
        let changes = [
            replace(names, beat.names.as_ref()),
            replace(pattern, beat.pattern.as_ref()),
            replace(&mut member.assignor, beat.assignor.map(Some).as_ref()),
        ];
        if changes.contains(&true) && self.assignment_epoch == self.epoch {
            self.epoch += 1;
        }
    }

    fn leave(&mut self, beat: &Heartbeat) -> Result<(), GroupError> {
        self.member(&beat.member_id, beat.instance_id.as_deref())?;
        match self.members.get_mut(&beat.member_id).filter(|_| beat.epoch == STEPPING_OUT) {
            Some(member) => {
                member.release(&mut self.taken);
                (member.epoch, self.is_unsaved) = (STEPPING_OUT, true);
            }
            None => self.remove(&beat.member_id),
        }
        Ok(())
    }

    fn remove(&mut self, id: &str) {
        let Some(member) = self.members.remove(id) else { return };
        member.holdings().for_each(|partition| _ = self.taken.remove(partition));
        (self.epoch, self.is_unsaved) = (self.epoch + 1, true);
        if self.members.is_empty() {
            (self.topics, self.held) = Default::default();
        }
    }

    fn assign(&mut self, world: &impl World) {
        self.world_version = Some(world.version());
        let assignor = self.assignor();
        // A static member keeps its rank, and so its range, through a restart.
        let mut members: Vec<&mut Member> = self.members.values_mut().collect();
        members.sort_by(|a, b| a.instance_id.cmp(&b.instance_id));
        let (mut resolved, mut topics, mut previous) = (BTreeMap::new(), BTreeMap::new(), Owners::new());
        for (rank, member) in members.iter().enumerate() {
            for &(id, partitions) in
                &*resolved.entry(&member.subscription).or_insert_with(|| world.resolve(&member.subscription))
            {
                topics.entry(id).or_insert(Subscribed { partitions, members: Vec::new() }).members.push(rank);
            }
            previous.extend(member.target.iter().map(|&partition| (partition, rank)));
        }
        let mut owners = assignor.assign(&topics, members.len(), &previous);
        self.held =
            owners.extract_if(|&partition, _| world.must_hold(partition)).map(|(partition, _)| partition).collect();
        self.topics = topics.into_keys().collect();
        if owners != previous {
            members.iter_mut().for_each(|member| member.target.clear());
            owners.into_iter().for_each(|(partition, rank)| _ = members[rank].target.insert(partition));
            self.epoch = self.epoch.max(self.assignment_epoch + 1);
        }
        self.is_unsaved |= std::mem::replace(&mut self.assignment_epoch, self.epoch) != self.epoch;
    }

    fn holder_of(&self, instance_id: &str) -> Option<&str> {
        let holder = self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id));
        holder.map(|(id, _)| id.as_str())
    }

    fn member(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        let member =
            self.members.get(id).filter(|member| instance_id.is_none() || member.instance_id.as_deref() == instance_id);
        member.ok_or_else(|| match instance_id.and_then(|instance_id| self.holder_of(instance_id)) {
            Some(_) => GroupError::FencedInstance,
            None => GroupError::UnknownMember,
        })
    }
}

/// Returns whether the value changed.
fn replace<T: Clone + PartialEq>(value: &mut T, new: Option<&T>) -> bool {
    new.filter(|&new| new != value).map(|new| value.clone_from(new)).is_some()
}

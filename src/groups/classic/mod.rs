//! Kafka's classic group protocol, as a state machine with no I/O and no clock.
//!
//! A join or sync is answered through [`ClassicGroup::take_replies`], at once or later. The driver
//! calls [`ClassicGroup::handle_timeout`] at [`ClassicGroup::next_deadline`].

mod join;
mod member;

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::join::{Join, Joined, MAX_MEMBERS, SESSION_TIMEOUTS};
use self::member::Member;
pub use self::member::{MemberRecord, Profile, Protocol};
use super::GroupError;
use super::holds::TopicPartition;
use crate::types::TopicId;

/// Names a request that is waiting for its reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Waiter(pub u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Joined(Waiter, Result<Joined, GroupError>),
    Synced(Waiter, Result<Synced, GroupError>),
}

/// The variants carry the names that Kafka's tools show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Phase {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

/// Who a request says it comes from.
#[derive(Debug, Clone, Copy)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl Identity<'_> {
    /// An admin tool, or a consumer that assigns itself partitions.
    pub const OUTSIDER: Self = Self { member_id: "", instance_id: None, generation: -1 };
}

#[derive(Debug)]
pub struct Sync<'a> {
    pub identity: Identity<'a>,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    pub assignments: HashMap<&'a str, &'a [u8]>,
    /// The partitions that have been taken out of the assignments.
    pub held: Vec<TopicPartition>,
    /// The topics in the assignments, as far as they can be read.
    pub topics: Vec<TopicId>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

/// A group between rebalances. It is saved, so that members carry on through a restart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub protocol_type: String,
    pub protocol: String,
    pub generation: i32,
    pub leader: String,
    pub members: Vec<MemberRecord>,
    pub held: Vec<TopicPartition>,
    pub topics: Vec<TopicId>,
}

#[derive(Debug, Default)]
pub struct ClassicGroup {
    phase: Phase,
    protocol_type: String,
    protocol: String,
    generation: i32,
    leader: String,
    members: BTreeMap<String, Member>,
    held: Vec<TopicPartition>,
    topics: Vec<TopicId>,
    /// Ids that were handed out and not yet used to join, with their expiry.
    invited: HashMap<String, Instant>,
    /// When to go on without the members that have not joined, or have not synced.
    deadline: Option<Instant>,
    replies: Vec<Reply>,
    to_save: Option<Membership>,
}

impl ClassicGroup {
    pub fn restore(saved: Membership, now: Instant) -> Self {
        let Membership { protocol_type, protocol, generation, leader, members, held, topics } = saved;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let members = members.into_iter().map(|m| (m.id, Member::new(m.profile, m.assignment, now))).collect();
        Self { phase, protocol_type, protocol, generation, leader, members, held, topics, ..Self::default() }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// The topics of the last assignment.
    pub fn topics(&self) -> &[TopicId] {
        &self.topics
    }

    /// Whether the group has no members, and none on their way in.
    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty()
    }

    pub fn membership(&self) -> Membership {
        let record = |(id, member): (&String, &Member)| MemberRecord {
            id: id.clone(),
            profile: member.profile.clone(),
            assignment: member.assignment.clone(),
        };
        Membership {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            generation: self.generation,
            leader: self.leader.clone(),
            members: self.members.iter().map(record).collect(),
            held: self.held.clone(),
            topics: self.topics.clone(),
        }
    }

    pub fn take_replies(&mut self) -> Vec<Reply> {
        mem::take(&mut self.replies)
    }

    pub fn take_membership_to_save(&mut self) -> Option<Membership> {
        self.to_save.take()
    }

    pub fn handle_sync(&mut self, now: Instant, waiter: Waiter, sync: &Sync<'_>) {
        if let Err(error) = self.try_sync(now, waiter, sync) {
            self.replies.push(Reply::Synced(waiter, Err(error)));
        }
    }

    pub fn handle_heartbeat(&mut self, now: Instant, identity: Identity<'_>) -> Result<(), GroupError> {
        self.current_member(identity)?.last_heard = now;
        if self.phase == Phase::PreparingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Decides whether `identity` may commit offsets. A commit also counts as a heartbeat.
    pub fn handle_commit(&mut self, now: Instant, identity: Identity<'_>) -> Result<(), GroupError> {
        // Admin tools and consumers with assigned partitions commit from outside the group.
        if identity.generation < 0 && self.phase == Phase::Empty {
            return Ok(());
        }
        self.current_member(identity)?.last_heard = now;
        if self.phase == Phase::CompletingRebalance { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// An admin tool removes a static member by its instance id alone.
    pub fn handle_leave(&mut self, now: Instant, member_id: &str, instance_id: Option<&str>) -> Result<(), GroupError> {
        if self.invited.remove(member_id).is_some() {
            self.complete_join_if_ready(now);
            return Ok(());
        }
        let id = match instance_id.filter(|_| member_id.is_empty()) {
            Some(instance_id) => self.holder_of(instance_id).ok_or(GroupError::UnknownMember)?.to_owned(),
            None => self.member(member_id, instance_id).map(|_| member_id.to_owned())?,
        };
        self.remove(&id, &GroupError::UnknownMember);
        self.rebalance(now);
        Ok(())
    }

    /// The partitions that the current assignment leaves out.
    pub fn held(&self) -> &[TopicPartition] {
        &self.held
    }

    /// Has the group assigned again, because a held partition is free.
    pub fn handle_release(&mut self, now: Instant) {
        self.rebalance(now);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.members
            .values()
            .filter_map(Member::expiry)
            .chain(self.invited.values().copied())
            .chain(self.deadline)
            .min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.invited.retain(|_, expiry| *expiry > now);
        let is_overdue = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_preparing = self.phase == Phase::PreparingRebalance;
        let is_lost = |member: &Member| {
            // A static member that misses a rebalance keeps its place until its session ends.
            let is_late = match is_preparing {
                true => member.awaiting_join.is_none() && member.profile.instance_id.is_none(),
                false => !member.has_synced,
            };
            is_overdue && is_late || member.expiry().is_some_and(|expiry| expiry <= now)
        };
        let lost: Vec<String> = self.members.iter().filter(|(_, m)| is_lost(m)).map(|(id, _)| id.clone()).collect();
        for id in &lost {
            self.remove(id, &GroupError::UnknownMember);
        }
        if is_preparing && is_overdue {
            self.complete_join(now);
        } else if is_preparing || !lost.is_empty() {
            self.rebalance(now);
        }
    }

    fn try_sync(&mut self, now: Instant, waiter: Waiter, sync: &Sync<'_>) -> Result<(), GroupError> {
        let is_consistent = sync.protocol_type.is_none_or(|name| name == self.protocol_type)
            && sync.protocol.is_none_or(|name| name == self.protocol);
        let phase = self.phase;
        let member = self.current_member(sync.identity)?;
        if !is_consistent {
            return Err(GroupError::InconsistentProtocol);
        }
        if phase == Phase::PreparingRebalance {
            return Err(GroupError::RebalanceInProgress);
        }
        member.has_synced = true;
        if let Some(superseded) = member.awaiting_sync.replace(waiter) {
            self.replies.push(Reply::Synced(superseded, Err(GroupError::RebalanceInProgress)));
        }
        if phase == Phase::CompletingRebalance && sync.identity.member_id == self.leader {
            for (id, member) in &mut self.members {
                member.assignment =
                    Bytes::copy_from_slice(sync.assignments.get(id.as_str()).copied().unwrap_or_default());
            }
            (self.phase, self.held, self.topics) = (Phase::Stable, sync.held.clone(), sync.topics.clone());
            self.to_save = Some(self.membership());
        }
        if self.phase == Phase::Stable {
            self.answer_syncs(now, None);
        }
        Ok(())
    }

    fn answer_syncs(&mut self, now: Instant, error: Option<&GroupError>) {
        for member in self.members.values_mut() {
            let Some(waiter) = member.awaiting_sync.take() else { continue };
            member.last_heard = now;
            let (protocol_type, protocol) = (self.protocol_type.clone(), self.protocol.clone());
            let synced = Synced { protocol_type, protocol, assignment: member.assignment.clone() };
            self.replies.push(Reply::Synced(waiter, error.cloned().map_or(Ok(synced), Err)));
        }
    }

    /// Starts a rebalance unless one is under way, and completes it if nobody is missing.
    fn rebalance(&mut self, now: Instant) {
        if self.phase != Phase::PreparingRebalance {
            self.answer_syncs(now, Some(&GroupError::RebalanceInProgress));
            self.phase = Phase::PreparingRebalance;
            self.held.clear();
            self.extend_deadline(now);
        }
        self.complete_join_if_ready(now);
    }

    fn extend_deadline(&mut self, now: Instant) {
        let longest = self.members.values().map(|member| member.profile.rebalance_timeout).max();
        self.deadline = longest.map(|timeout| now + timeout.max(join::MIN_REBALANCE_TIMEOUT));
    }

    fn remove(&mut self, id: &str, reason: &GroupError) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        self.replies.extend(member.awaiting_join.take().map(|waiter| Reply::Joined(waiter, Err(reason.clone()))));
        self.replies.extend(member.awaiting_sync.take().map(|waiter| Reply::Synced(waiter, Err(reason.clone()))));
        Some(member)
    }

    fn holder_of(&self, instance_id: &str) -> Option<&str> {
        let holder = self.members.iter().find(|(_, member)| member.profile.instance_id.as_deref() == Some(instance_id));
        holder.map(|(id, _)| id.as_str())
    }

    fn member(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, GroupError> {
        let claimed = self.members.get(id).and_then(|member| member.profile.instance_id.as_deref());
        match instance_id {
            Some(instance_id) if claimed != Some(instance_id) => {
                Err(self.holder_of(instance_id).map_or(GroupError::UnknownMember, |_| GroupError::FencedInstance))
            }
            _ => self.members.get_mut(id).ok_or(GroupError::UnknownMember),
        }
    }

    fn current_member(&mut self, identity: Identity<'_>) -> Result<&mut Member, GroupError> {
        let is_current = identity.generation == self.generation;
        let member = self.member(identity.member_id, identity.instance_id)?;
        is_current.then_some(member).ok_or(GroupError::IllegalGeneration)
    }
}

#[cfg(test)]
mod tests;

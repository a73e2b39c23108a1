//! The first half of a rebalance: members join, and the group picks a protocol and a leader.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::member::{Member, MemberRecord, Profile};
use super::{ClassicGroup, GroupError, Phase, Reply, Waiter};

/// Kafka's default limits.
pub const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(6)..=Duration::from_secs(1800);
pub const MAX_MEMBERS: usize = 10_000;
/// Clients offer a handful, and an election compares each with each.
const MAX_PROTOCOLS: usize = 64;

/// Keeps a group whose members all ask for a timeout of zero from spinning.
pub(super) const MIN_REBALANCE_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Debug, Clone)]
pub struct Join {
    /// Empty for a new member, which gets `fresh_id`.
    pub member_id: String,
    pub fresh_id: String,
    pub protocol_type: String,
    pub profile: Profile,
    /// The client understands being sent back with an id, so a lost reply leaves no ghost member.
    pub accepts_invitation: bool,
    /// The client understands being leader without having to assign.
    pub can_skip_assignment: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// Only the leader is told the members.
    pub members: Vec<MemberRecord>,
}

impl ClassicGroup {
    pub fn handle_join(&mut self, now: Instant, waiter: Waiter, join: Join) {
        if let Some(answer) = self.try_join(now, waiter, join).transpose() {
            self.replies.push(Reply::Joined(waiter, answer));
        }
    }

    /// None means that the member waits for the rebalance.
    fn try_join(&mut self, now: Instant, waiter: Waiter, join: Join) -> Result<Option<Joined>, GroupError> {
        if !SESSION_TIMEOUTS.contains(&join.profile.session_timeout) {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let instance_id = join.profile.instance_id.as_deref();
        let predecessor =
            instance_id.filter(|_| join.member_id.is_empty()).and_then(|id| self.holder_of(id)).map(String::from);
        if !self.shares_a_protocol(&join, predecessor.as_deref().unwrap_or(&join.member_id)) {
            return Err(GroupError::InconsistentProtocol);
        }
        let id = if let Some(predecessor) = predecessor {
            if let Some(joined) = self.replace_static(now, &predecessor, &join) {
                return Ok(Some(joined));
            }
            join.fresh_id
        } else if join.member_id.is_empty() {
            if self.members.len() + self.invited.len() >= MAX_MEMBERS {
                return Err(GroupError::Full);
            }
            if join.accepts_invitation && instance_id.is_none() {
                self.invited.insert(join.fresh_id.clone(), now + join.profile.session_timeout);
                return Err(GroupError::MemberIdRequired(join.fresh_id));
            }
            join.fresh_id
        } else if instance_id.is_none() && self.invited.remove(&join.member_id).is_some() {
            join.member_id
        } else {
            let member = self.member(&join.member_id, instance_id)?;
            member.last_heard = now;
            let is_unchanged = member.profile.protocols == join.profile.protocols;
            // The leader joins again to have the group reassigned. Anyone else just lost a reply.
            let may_repeat = self.phase == Phase::CompletingRebalance
                || self.phase == Phase::Stable && join.member_id != self.leader;
            if is_unchanged && may_repeat {
                return Ok(Some(self.joined(&join.member_id)));
            }
            join.member_id
        };

        self.protocol_type = join.protocol_type;
        let member = self.members.entry(id).or_insert_with(|| Member::new(join.profile.clone(), Bytes::new(), now));
        member.profile = Profile { instance_id: member.profile.instance_id.take(), ..join.profile };
        if let Some(superseded) = member.awaiting_join.replace(waiter) {
            self.replies.push(Reply::Joined(superseded, Err(GroupError::RebalanceInProgress)));
        }
        self.rebalance(now);
        Ok(None)
    }

    /// Gives a restarted static member its predecessor's place. A stable group needs no rebalance for that.
    fn replace_static(&mut self, now: Instant, predecessor: &str, join: &Join) -> Option<Joined> {
        let assignment = self.remove(predecessor, &GroupError::FencedInstance)?.assignment;
        self.members.insert(join.fresh_id.clone(), Member::new(join.profile.clone(), assignment, now));
        let as_follower = self.joined(&join.fresh_id);
        let was_leader = self.leader == predecessor;
        if was_leader {
            self.leader.clone_from(&join.fresh_id);
        }
        if self.phase != Phase::Stable || self.elect_protocol() != self.protocol {
            return None;
        }
        self.to_save = Some(self.membership());
        // An older client that learnt it was leader would compute an assignment that nobody uses.
        Some(match was_leader && join.can_skip_assignment {
            true => Joined { skip_assignment: true, ..self.joined(&join.fresh_id) },
            false => as_follower,
        })
    }

    pub(super) fn complete_join_if_ready(&mut self, now: Instant) {
        let has_everyone = || self.invited.is_empty() && self.members.values().all(|m| m.awaiting_join.is_some());
        if self.phase == Phase::PreparingRebalance && (self.members.is_empty() || has_everyone()) {
            self.complete_join(now);
        }
    }

    pub(super) fn complete_join(&mut self, now: Instant) {
        self.extend_deadline(now);
        if self.members.get(&self.leader).is_none_or(|leader| leader.awaiting_join.is_none()) {
            let earliest = self.members.iter().filter_map(|(id, member)| Some((member.awaiting_join?.0, id))).min();
            match earliest {
                Some((_, id)) => self.leader = id.clone(),
                None if self.members.is_empty() => self.leader.clear(),
                // Only absent static members are left. Wait for one to return, or for all to expire.
                None => return,
            }
        }
        self.generation += 1;
        self.protocol = self.elect_protocol();
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            self.topics.clear();
            self.to_save = Some(self.membership());
            return;
        }
        self.phase = Phase::CompletingRebalance;
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            member.has_synced = member.awaiting_join.is_none();
            if let Some(waiter) = member.awaiting_join.take() {
                member.last_heard = now;
                waiting.push((waiter, id.clone()));
            }
        }
        for (waiter, id) in waiting {
            self.replies.push(Reply::Joined(waiter, Ok(self.joined(&id))));
        }
    }

    fn shares_a_protocol(&self, join: &Join, own_id: &str) -> bool {
        let others = || self.members.iter().filter(|(id, _)| *id != own_id).map(|(_, member)| &member.profile);
        !join.protocol_type.is_empty()
            && join.profile.protocols.len() <= MAX_PROTOCOLS
            && (self.members.is_empty() || join.protocol_type == self.protocol_type)
            && join
                .profile
                .protocols
                .iter()
                .any(|offered| others().all(|other| other.metadata(&offered.name).is_some()))
    }

    /// Each member votes for its favourite among the protocols that all support.
    fn elect_protocol(&self) -> String {
        let profiles = || self.members.values().map(|member| &member.profile);
        let offered = profiles().next().into_iter().flat_map(|first| &first.protocols).map(|p| p.name.as_str());
        let common: Vec<&str> =
            offered.filter(|name| profiles().all(|profile| profile.metadata(name).is_some())).collect();
        let favourites: Vec<&str> = profiles()
            .filter_map(|profile| profile.protocols.iter().map(|p| p.name.as_str()).find(|name| common.contains(name)))
            .collect();
        let votes =
            |name: &&str| (favourites.iter().filter(|favourite| *favourite == name).count(), *name == self.protocol);
        common.into_iter().rev().max_by_key(votes).unwrap_or_default().to_owned()
    }

    fn joined(&self, member_id: &str) -> Joined {
        Joined {
            member_id: member_id.into(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            skip_assignment: false,
            members: if member_id == self.leader { self.membership().members } else { Vec::new() },
        }
    }
}

//! One member of a group under the consumer protocol, and how it is brought to its target.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::Assignor;
use crate::groups::{GroupError, TopicPartition};

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

pub type Partitions = BTreeSet<TopicPartition>;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subscription {
    pub names: BTreeSet<String>,
    /// Empty for none.
    pub pattern: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub(super) rebalance_timeout: Duration,
    pub subscription: Subscription,
    pub(super) assignor: Option<Assignor>,
    pub epoch: i32,
    pub(super) previous_epoch: i32,
    /// Each with the epoch at which the member got it.
    pub assigned: BTreeMap<TopicPartition, i32>,
    /// What it has been told to give up, and has not yet confirmed.
    pub(super) revoking: BTreeMap<TopicPartition, i32>,
    pub target: Partitions,
    #[serde(skip)]
    pub(super) session_end: Option<Instant>,
    #[serde(skip)]
    pub(super) revoke_by: Option<Instant>,
}

/// A pattern must match a whole name.
pub fn compile_pattern(pattern: &str) -> Result<Regex, GroupError> {
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
    // On its own first, or unbalanced brackets could pair up with these.
    compile(pattern)
        .and_then(|_| compile(&format!("^(?:{pattern})$")))
        .map_err(|error| GroupError::InvalidPattern(error.to_string()))
}

impl Member {
    pub(super) fn holdings(&self) -> impl Iterator<Item = &TopicPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn is_settled(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.revoking.is_empty() && self.assigned.len() == self.target.len()
    }

    /// An earlier epoch passes only if the reply that raised it was lost, and the member claims nothing more.
    pub(super) fn check_epoch(&self, epoch: i32, owned: Option<&Partitions>) -> Result<(), GroupError> {
        let claims_no_more =
            owned.is_some_and(|owned| owned.iter().all(|partition| self.assigned.contains_key(partition)));
        let passes = epoch == self.epoch || epoch == self.previous_epoch && claims_no_more;
        passes.then_some(()).ok_or(GroupError::FencedEpoch)
    }

    /// Whether a commit at `epoch` comes from the partition's present owner.
    pub(super) fn may_commit(&self, epoch: i32, partition: &TopicPartition) -> bool {
        let since = self.assigned.get(partition).or(self.revoking.get(partition));
        epoch == self.epoch || since.is_some_and(|&since| (since..self.epoch).contains(&epoch))
    }

    /// Takes one step towards the target. It gives up first, and takes only what nobody holds.
    pub(super) fn reconcile(
        &mut self,
        now: Instant,
        group_epoch: i32,
        owned: Option<&Partitions>,
        taken: &mut HashSet<TopicPartition>,
    ) {
        self.revoking.extend(self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)));
        if self.revoking.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition))) {
            self.revoke_by.get_or_insert(now + self.rebalance_timeout);
        } else {
            self.release(taken);
            if self.epoch != group_epoch {
                (self.previous_epoch, self.epoch) = (self.epoch, group_epoch);
            }
            self.assigned
                .extend(self.target.iter().filter(|&&free| taken.insert(free)).map(|&free| (free, group_epoch)));
        }
    }

    pub(super) fn release(&mut self, taken: &mut HashSet<TopicPartition>) {
        std::mem::take(&mut self.revoking).keys().for_each(|partition| _ = taken.remove(partition));
        self.revoke_by = None;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.session_end.into_iter().chain(self.revoke_by).min()
    }
}

//! Commits that wait for their transaction. The transaction keeps them, and the group only knows where they are.

use std::collections::BTreeSet;

use super::group::Work;
use super::{CommitChange, Commits, GroupError, Groups, Identity, Pending, Result, TopicPartition, now};

impl Groups {
    /// Checking the member and marking the partitions are one step, so no new owner can read the old commit between.
    pub fn stage(&self, id: &str, transaction: &str, identity: Identity<'_>, commits: &Commits) -> Result<()> {
        let is_outsider = identity.generation < 0 && identity.member_id.is_empty() && identity.instance_id.is_none();
        self.with(id, identity.generation < 0, GroupError::NotFound, |_, inner| {
            match inner.check_commit(now(), identity, commits.keys()) {
                Ok(()) | Err(GroupError::RebalanceInProgress) => {}
                // Producers from before Kafka 2.5 cannot say which member they commit for.
                Err(_) if is_outsider => {}
                Err(error) => return Err(error),
            }
            inner.exists = true;
            inner.staged.entry(transaction.into()).or_default().extend(commits.keys());
            Ok(())
        })
    }

    /// Sets what the transaction has staged, to nothing once it is over.
    pub fn restage(&self, id: &str, transaction: &str, commits: &Commits) {
        // It fails only where there is no group, and either nothing to stage or no room for one.
        let _ = self.with(id, !commits.is_empty(), GroupError::NotFound, |_, inner| {
            inner.exists = true;
            match commits.is_empty() {
                true => inner.staged.remove(transaction),
                false => inner.staged.insert(transaction.into(), commits.keys().copied().collect()),
            };
            Ok(())
        });
    }

    pub fn commit_staged(&self, id: &str, changes: Vec<CommitChange>) -> Pending<()> {
        self.request(id, true, GroupError::NotFound, |_, inner, answer| {
            inner.exists = true;
            inner.work.push_back(Work::Commit(changes, answer));
            Ok(())
        })
    }

    /// Ask before reading the commits: a transaction's partitions stay unstable until its commits can be read.
    pub fn unstable(&self, id: &str) -> BTreeSet<TopicPartition> {
        self.find(id).map(|group| group.inner.lock().staged.values().flatten().copied().collect()).unwrap_or_default()
    }
}

//! What a transaction's coordinator, which may be another gateway, asks of a group's.

use serde::{Deserialize, Serialize};

use super::{Arc, Commits, GroupError, Groups, Identity, Pending, Result, TopicPartition, Work, now};
use crate::cluster::Call;

/// The owned form of an [`Identity`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Committer {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub generation: i32,
}

/// Whether a member may commit these partitions in a transaction.
#[derive(Serialize, Deserialize)]
pub struct CheckCommitter {
    pub group: String,
    pub committer: Committer,
    pub partitions: Vec<TopicPartition>,
}

/// Saves the commits of a committed transaction.
#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub group: String,
    pub commits: Commits,
}

impl Call for CheckCommitter {
    const NAME: &'static str = "check-committer";
    type Reply = Result<()>;
}

impl Call for Apply {
    const NAME: &'static str = "apply-commits";
    type Reply = Result<()>;
}

impl Groups {
    pub(super) fn answer_transactions(self: &Arc<Self>) {
        self.holdings.cluster.answer(self, |groups: Arc<Self>, call| async move { groups.check_committer(&call) });
        self.holdings.cluster.answer(self, |groups: Arc<Self>, call| async move { groups.apply(call).wait().await });
    }

    fn check_committer(&self, CheckCommitter { group, committer, partitions }: &CheckCommitter) -> Result<()> {
        let Committer { member_id, instance_id, generation } = committer;
        let identity = Identity { member_id, instance_id: instance_id.as_deref(), generation: *generation };
        let is_outsider = *generation < 0 && member_id.is_empty() && instance_id.is_none();
        self.with(group, *generation < 0, GroupError::NotFound, |_, inner| {
            match inner.check_commit(now(), identity, partitions.iter()) {
                Ok(()) | Err(GroupError::RebalanceInProgress) => {}
                // Producers from before Kafka 2.5 cannot say which member they commit for.
                Err(_) if is_outsider => {}
                Err(error) => return Err(error),
            }
            inner.exists = true;
            Ok(())
        })
    }

    fn apply(&self, Apply { group, commits }: Apply) -> Pending<()> {
        self.request(&group, true, GroupError::NotFound, |_, inner, answer| {
            inner.exists = true;
            inner.work.push_back(Work::Commit(
                commits.into_iter().map(|(key, commit)| (key, Some(commit))).collect(),
                answer,
            ));
            Ok(())
        })
    }
}

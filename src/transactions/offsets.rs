//! Commits that wait for their transaction. The transaction keeps them, and a group's coordinator asks where they are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Arc, Commits, Producer, Protocol, Record, Result, TopicPartition, Transactions};
use crate::cluster::Call;
use crate::error::Error;
use crate::groups::{CheckCommitter, Committer};

/// The commits take effect when the transaction is committed. Until then they count as unstable.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub id: String,
    pub producer: Producer,
    pub protocol: Protocol,
    pub group: String,
    pub committer: Committer,
    pub commits: Commits,
}

/// The partitions on which open transactions may yet change a group's commits.
#[derive(Serialize, Deserialize)]
struct Unstable(String);

impl Call for Stage {
    const NAME: &'static str = "stage-commits";
    type Reply = Result<()>;
}

impl Call for Unstable {
    const NAME: &'static str = "unstable-commits";
    type Reply = Result<Vec<TopicPartition>, Error>;
}

impl Transactions {
    pub async fn commit_offsets(&self, stage: &Stage) -> Result<()> {
        self.ask_coordinator(&stage.id, stage).await
    }

    /// Ask before reading the commits: a transaction's partitions stay unstable until its commits can be read.
    pub async fn unstable(&self, group: &str) -> Result<BTreeSet<TopicPartition>, Error> {
        let replies = self.cluster().call_all(&Unstable(group.into())).await?;
        Ok(replies.into_iter().collect::<Result<Vec<_>, Error>>()?.into_iter().flatten().collect())
    }

    pub(super) fn answer_groups(self: &Arc<Self>) {
        self.cluster().answer(self, |this: Arc<Self>, stage| async move { this.stage(stage).await });
        self.cluster().answer(self, |this: Arc<Self>, Unstable(group)| async move { this.unstable_here(&group) });
    }

    async fn stage(self: &Arc<Self>, Stage { id, producer, protocol, group, committer, commits }: Stage) -> Result<()> {
        let now = self.parts.clock.now();
        self.in_turn(&id, async move |mut turn| {
            let step = |record: &mut Record| {
                if protocol == Protocol::Second {
                    record.handle_add_group(producer, &group, now)?;
                }
                record.handle_commits(producer, &group, commits.clone())
            };
            step(&mut turn.record()?)?;
            // Unstable before the member is checked, so that no new owner can read the old commit in between.
            let partitions: Vec<_> = commits.keys().copied().collect();
            turn.owner.unsettled.insert(turn.id.clone());
            turn.entry.staging.lock().insert(group.clone(), partitions.clone());
            let checked = turn.ask_group(&group, &CheckCommitter { group: group.clone(), committer, partitions }).await;
            if checked.is_ok() {
                // If this save is in doubt, the partitions stay unstable until the record has been read again.
                turn.change(step).await?;
            }
            turn.entry.staging.lock().clear();
            checked
        })
        .await
    }

    fn unstable_here(&self, group: &str) -> Result<Vec<TopicPartition>, Error> {
        self.parts.holdings.check_loaded()?;
        let mut partitions = Vec::new();
        for entry in self.unsettled_ids().iter().filter_map(|id| self.table.get(id).map(|entry| entry.clone())) {
            // In this order, because they move from the one to the other.
            partitions.extend(entry.staging.lock().get(group).into_iter().flatten());
            partitions.extend(
                entry.record.lock().iter().filter_map(|record| record.commits.get(group)).flat_map(Commits::keys),
            );
        }
        Ok(partitions)
    }
}

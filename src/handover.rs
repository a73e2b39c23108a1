//! The gateway's side of moving a position between a Kafka group and a KCL application.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::kinesis::KinesisTopic;
use crate::checkpoints::{Checkpoint, Offsets, Positions};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::groups::classic::Identity;
use crate::groups::{Commit, CommitChange, Commits, GroupError, Groups, Saved};
use crate::topics::TopicStore;
use crate::types::ShardId;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub group: String,
    pub topic: String,
    pub action: Action,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    Show,
    Export,
    Import { checkpoints: BTreeMap<ShardId, Checkpoint>, is_dry_run: bool },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Response {
    Positions(Positions),
    Imported(Offsets),
}

/// How a group is reached: through the running coordinator, or straight in the state store.
pub enum GroupAccess<'a> {
    Running(&'a Groups),
    Saved(Saved),
}

pub async fn carry_out(
    request: Request,
    topic: Arc<KinesisTopic>,
    mut group: GroupAccess<'_>,
    clock: &Clock,
) -> Result<Response> {
    let Request { group: id, action, .. } = request;
    let (has_members, commits) = group.read(&id).await?;
    if has_members && !matches!(action, Action::Show) {
        return Err(running(&id));
    }
    let Action::Import { checkpoints, is_dry_run } = action else {
        let offsets: Offsets =
            commits.iter().filter(|(key, _)| key.0 == topic.id).map(|(key, commit)| (key.1, commit.offset)).collect();
        if offsets.is_empty() {
            return Err(Error::Refused(format!("group '{id}' has no commits on topic '{}'", request.topic)));
        }
        return topic.positions(&offsets).await.map(Response::Positions);
    };
    let mut offsets = topic.translate(&checkpoints).await?;
    for (&partition, offset) in &mut offsets {
        *offset = topic.start(partition)?.max(*offset);
    }
    let commit = |offset| Some(Commit { offset, leader_epoch: -1, metadata: String::new(), time: clock.now() });
    if !is_dry_run {
        group
            .commit(&id, offsets.iter().map(|(&partition, &offset)| ((topic.id, partition), commit(offset))).collect())
            .await?;
    }
    Ok(Response::Imported(offsets))
}

impl GroupAccess<'_> {
    async fn read(&mut self, id: &str) -> Result<(bool, Commits)> {
        match self {
            Self::Running(groups) => Ok((groups.has_members(id), groups.read_commits(id, Commits::clone))),
            Self::Saved(saved) => {
                let has_members = saved.reload().await?.is_some_and(|record| record.has_members());
                Ok((has_members, saved.commits()))
            }
        }
    }

    async fn commit(&mut self, id: &str, changes: Vec<CommitChange>) -> Result<()> {
        // Translating takes a while, and the group may have started meanwhile.
        if self.read(id).await?.0 {
            return Err(running(id));
        }
        match self {
            Self::Saved(saved) => saved.save_commits(&changes).await,
            Self::Running(groups) => match groups.commit(id, Identity::OUTSIDER, changes).wait().await {
                Err(GroupError::Store(error)) => Err(error),
                other => other.map_err(|error| Error::Refused(error.to_string())),
            },
        }
    }
}

fn running(group: &str) -> Error {
    Error::Refused(format!("group '{group}' is running: stop its members first"))
}

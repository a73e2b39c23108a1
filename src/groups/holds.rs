//! Keeps each key in order when a split moves it to a new partition.
//!
//! A group that has read from a partition's ancestors starts the partition at its beginning, and is not
//! given it until it has read what the ancestors held of its keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::group::Inner;
use super::{Commits, Groups, now};
use crate::topics::{Catalog, Topic};
use crate::types::{Offset, PartitionId, TopicId};

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub type TopicPartition = (TopicId, PartitionId);

#[derive(Debug, Default)]
pub(super) struct Hold {
    /// The records still to be read, and since when that number has not changed.
    backlog: Option<(i64, Instant)>,
    /// Partitions that were released because the group made no progress.
    waived: Vec<TopicPartition>,
}

/// Where a group starts a partition on which it has no commit, unless that is left to the client.
pub fn inherited_start(topic: &Topic, partition: PartitionId, commits: &Commits) -> Option<Offset> {
    let ancestors = topic.ancestry.get(&partition)?;
    let has_read_one = ancestors.iter().any(|ancestor| commits.contains_key(&(topic.id, ancestor.partition)));
    has_read_one.then(|| topic.store.start(partition).ok())?
}

/// How many of the ancestors' records the group must still read before it may have the partition.
fn backlog(topic: &Topic, partition: PartitionId, commits: &Commits) -> i64 {
    let committed = |partition| commits.get(&(topic.id, partition)).map(|commit| commit.offset);
    // A partition that the group has begun is past holding.
    if inherited_start(topic, partition, commits).is_none_or(|start| committed(partition) > Some(start)) {
        return 0;
    }
    let position = |partition| committed(partition).max(topic.store.start(partition).ok()).unwrap_or_default();
    topic.ancestry[&partition]
        .iter()
        .map(|ancestor| (ancestor.native_end.0 - position(ancestor.partition).0).max(0))
        .sum()
}

impl Hold {
    pub(super) fn applies(&self, topic: &Topic, partition: PartitionId, commits: &Commits) -> bool {
        backlog(topic, partition, commits) > 0 && !self.waived.contains(&(topic.id, partition))
    }
}

impl Groups {
    pub fn must_hold(&self, id: &str, topic: &Topic, partition: PartitionId) -> bool {
        let holds = |inner: &Inner| inner.hold.applies(topic, partition, &inner.commits);
        topic.ancestry.contains_key(&partition) && self.find(id).is_some_and(|group| holds(&group.inner.lock()))
    }

    /// Rebalances a group when a partition that it was not given is free, or after `max_hold` without progress.
    pub async fn keep_releasing_holds(self: Arc<Self>, catalog: Arc<Catalog>, max_hold: Duration) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let holding: Vec<String> = self.holding.iter().map(|id| id.clone()).collect();
            for id in holding {
                let Some(group) = self.find(&id) else {
                    self.holding.remove(&id);
                    continue;
                };
                let mut inner = group.inner.lock();
                if inner.held().is_empty() {
                    self.holding.remove(&id);
                } else if is_release_due(&id, &mut inner, &catalog, max_hold) {
                    inner.handle_release(now());
                    group.deadline_moved.notify_one();
                    group.follow_up(&mut inner);
                }
            }
        }
    }
}

fn is_release_due(id: &str, inner: &mut Inner, catalog: &Catalog, max_hold: Duration) -> bool {
    let backlog_of = |&(topic, partition): &TopicPartition| {
        catalog.get_by_id(topic).map_or(0, |t| backlog(&t, partition, &inner.commits))
    };
    let backlogs: Vec<i64> = inner.held().iter().map(backlog_of).collect();
    if backlogs.contains(&0) {
        inner.hold.backlog = None;
        return true;
    }
    let total = backlogs.iter().sum();
    let (_, since) =
        *inner.hold.backlog.insert(inner.hold.backlog.filter(|&(seen, _)| seen == total).unwrap_or((total, now())));
    let is_stalled = now() - since >= max_hold;
    if is_stalled {
        let (id, seconds) = (id.escape_debug(), max_hold.as_secs());
        tracing::warn!(
            "group '{id}' has made no progress for {seconds} s, so it gets its new partitions now: keys may be out of order"
        );
        let held = inner.held().to_vec();
        inner.hold.waived.extend(held);
        inner.hold.backlog = None;
    }
    is_stalled
}

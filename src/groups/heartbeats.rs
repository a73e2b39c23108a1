//! The coordinator's side of the consumer protocol: the topics that a group sees, and saving before answering.

use super::consumer::{Beat, ConsumerGroup, Heartbeat, JOINING, Subscription, World, compile_pattern};
use super::group::{Inner, Work};
use super::holds::Hold;
use super::{Commits, GroupError, Groups, Pending, Result, TopicPartition, now};
use crate::topics::Catalog;
use crate::types::TopicId;

struct Seen<'a> {
    catalog: &'a Catalog,
    commits: &'a Commits,
    hold: &'a Hold,
}

impl Groups {
    /// A member learns of a change only once it is saved, so a restart never gives a partition two owners.
    pub async fn consumer_heartbeat(&self, id: &str, heartbeat: Heartbeat, catalog: &Catalog) -> Result<Beat> {
        let is_joining = heartbeat.epoch == JOINING;
        if is_joining {
            self.refresh(id).await?;
        }
        let (beat, saved) = self.with(id, is_joining, GroupError::NotFound, |group, inner| {
            if is_joining && inner.consumers.is_none() && inner.classic.is_vacant() {
                (inner.classic, inner.consumers, inner.exists) = (Default::default(), Some(Default::default()), true);
            }
            let Inner { consumers, commits, hold, .. } = inner;
            let consumers = consumers.as_mut().ok_or(GroupError::OtherProtocol)?;
            let beat = consumers.handle_heartbeat(now(), heartbeat, &Seen { catalog, commits, hold })?;
            if !consumers.held.is_empty() {
                self.holding.insert(id.into());
            }
            if !consumers.is_unsaved {
                return Ok((beat, None));
            }
            group.deadline_moved.notify_one();
            let (answer, saved) = tokio::sync::oneshot::channel();
            inner.work.push_back(Work::Consumers(Some(answer)));
            Ok((beat, Some(Pending(Ok(saved)))))
        })?;
        match saved {
            Some(saved) => saved.wait().await.map(|()| beat),
            None => Ok(beat),
        }
    }

    pub fn describe_consumers(&self, id: &str) -> Result<ConsumerGroup> {
        self.with(id, false, GroupError::NotFound, |_, inner| inner.consumers.clone().ok_or(GroupError::OtherProtocol))
    }

    /// A member that reads its commits must be up to date. Other groups do not ask.
    pub fn check_reader(&self, id: &str, member_id: &str, epoch: i32) -> Result<()> {
        let Some(group) = self.find(id) else { return Ok(()) };
        group.inner.lock().consumers.as_ref().map_or(Ok(()), |consumers| consumers.check_reader(member_id, epoch))
    }
}

impl World for Seen<'_> {
    fn version(&self) -> u64 {
        self.catalog.version()
    }

    fn resolve(&self, Subscription { names, pattern }: &Subscription) -> Vec<(TopicId, u32)> {
        let topics = match compile_pattern(pattern).ok().filter(|_| !pattern.is_empty()) {
            Some(pattern) => self
                .catalog
                .all_with_internal()
                .into_iter()
                .filter(|t| names.contains(&t.name) || pattern.is_match(&t.name))
                .collect(),
            None => names.iter().filter_map(|name| self.catalog.get(name)).collect::<Vec<_>>(),
        };
        topics.iter().map(|topic| (topic.id, topic.partitions)).collect()
    }

    fn must_hold(&self, (topic, partition): TopicPartition) -> bool {
        self.catalog.get_by_id(topic).is_some_and(|topic| self.hold.applies(&topic, partition, self.commits))
    }
}

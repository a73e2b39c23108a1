//! Reading and setting the offsets of groups, from outside them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::*;

use super::{Client, Result, Route};
use crate::kafka::wire::{text, topic_name};
use crate::types::Offset;

impl Client {
    /// Every broker's groups, with whether each has members.
    pub async fn groups(&self) -> Result<BTreeMap<String, bool>> {
        let mut groups = BTreeMap::new();
        for broker in self.metadata(Some(&[])).await?.brokers {
            let route = Route::Node(broker.node_id.0);
            let reply = self.call(&route, &ListGroupsRequest::default(), 5).await?;
            self.check(&route, reply.error_code, None)?;
            groups.extend(
                reply
                    .groups
                    .iter()
                    .map(|group| (group.group_id.to_string(), !matches!(&*group.group_state, "Empty" | "Dead"))),
            );
        }
        Ok(groups)
    }

    /// By topic and partition: the offset and its metadata. A commit that waits for its transaction is an error.
    pub async fn commits(&self, group: &str) -> Result<BTreeMap<(String, i32), (Offset, String)>> {
        let (route, mut commits) = (Route::Group(group.into()), BTreeMap::new());
        let request = OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(None);
        let reply = match self.call(&route, &request.clone().with_require_stable(true), 7).await {
            // Before Kafka 2.5 there is no way to ask.
            Err(error) if error.code() == Some(Code::UnsupportedVersion) => self.call(&route, &request, 7).await?,
            reply => reply?,
        };
        self.check(&route, reply.error_code, None)?;
        for (topic, partition) in reply.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |p| (topic, p)))
        {
            self.check(&route, partition.error_code, None)?;
            let commit = (Offset(partition.committed_offset), partition.metadata.as_deref().unwrap_or_default().into());
            commits.extend((commit.0.0 >= 0).then(|| ((topic.name.to_string(), partition.partition_index), commit)));
        }
        Ok(commits)
    }

    /// A broker refuses this while the group has members.
    pub async fn commit(&self, group: &str, commits: &BTreeMap<(String, i32), (Offset, String)>) -> Result<()> {
        let (route, mut topics) = (Route::Group(group.into()), BTreeMap::<_, Vec<_>>::new());
        for ((topic, index), (offset, metadata)) in commits {
            let partition =
                OffsetCommitRequestPartition::default().with_partition_index(*index).with_committed_offset(offset.0);
            topics.entry(topic).or_default().push(partition.with_committed_metadata(Some(text(metadata))));
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let reply = self
            .call(
                &route,
                &OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(topics.collect()),
                8,
            )
            .await?;
        reply
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .try_for_each(|partition| self.check(&route, partition.error_code, None))
    }
}

//! OffsetFetch v1-10.

use std::collections::HashSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::Versions;
use crate::batch::LEADER_EPOCH;
use crate::groups::{Commit, Commits};
use crate::kafka::wire::{Context, text, topic_name};

pub const VERSIONS: Versions = 1..=10;
const FIRST_BATCHED: i16 = 8;
const FIRST_WITH_TOPIC_IDS: i16 = 10;

pub async fn handle(context: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let fetch = |group: &str, wanted: Option<Vec<OffsetFetchRequestTopics>>| {
        context.broker().groups.read_commits(group, |commits| match wanted {
            Some(wanted) => wanted.into_iter().map(|topic| fetch_topic(context, commits, topic)).collect(),
            None => fetch_all(context, commits),
        })
    };
    if context.version >= FIRST_BATCHED {
        let mut seen = HashSet::new();
        let groups = request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())).map(|group| {
            OffsetFetchResponseGroup::default()
                .with_topics(fetch(&group.group_id, group.topics))
                .with_group_id(group.group_id)
        });
        return OffsetFetchResponse::default().with_groups(groups.collect());
    }
    let wanted = request.topics.map(|topics| {
        let upgraded = topics
            .into_iter()
            .map(|t| OffsetFetchRequestTopics::default().with_name(t.name).with_partition_indexes(t.partition_indexes));
        upgraded.collect()
    });
    OffsetFetchResponse::default().with_topics(fetch(&request.group_id, wanted).into_iter().map(downgrade).collect())
}

fn fetch_topic(
    context: &Context,
    commits: &Commits,
    mut wanted: OffsetFetchRequestTopics,
) -> OffsetFetchResponseTopics {
    let topic = context.topic(&wanted.name, wanted.topic_id, FIRST_WITH_TOPIC_IDS);
    // An unknown name simply has no commits. Only an unknown id is an error.
    let code = topic.as_ref().err().map(|refusal| refusal.code).filter(|&code| code == Code::UnknownTopicId);
    let commit = |index| topic.as_ref().ok().and_then(|topic| commits.get(&(topic.id, topic.partition(index).ok()?)));
    let mut seen = HashSet::new();
    wanted.partition_indexes.retain(|&index| seen.insert(index));
    let partitions = wanted
        .partition_indexes
        .iter()
        .map(|&index| describe(index, commit(index)).with_error_code(code.map_or(0, |code| code.code())));
    OffsetFetchResponseTopics::default()
        .with_partitions(partitions.collect())
        .with_name(wanted.name)
        .with_topic_id(wanted.topic_id)
}

fn fetch_all(context: &Context, commits: &Commits) -> Vec<OffsetFetchResponseTopics> {
    let commits: Vec<_> = commits.iter().collect();
    let by_topic = commits.chunk_by(|(a, _), (b, _)| a.0 == b.0).filter_map(|commits| {
        let topic = context.broker().topics.catalog.get_by_id(commits[0].0.0)?;
        let partitions = commits.iter().map(|((_, partition), commit)| describe(partition.0 as i32, Some(commit)));
        let response =
            OffsetFetchResponseTopics::default().with_name(topic_name(&topic.name)).with_topic_id(topic.id.0);
        Some(response.with_partitions(partitions.collect()))
    });
    by_topic.collect()
}

fn describe(index: i32, commit: Option<&Commit>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(commit.map_or(-1, |commit| commit.offset.0))
        // A consumer that was told a later epoch, copied from another cluster, would wait for it for ever.
        .with_committed_leader_epoch(commit.map_or(-1, |commit| commit.leader_epoch.min(LEADER_EPOCH)))
        .with_metadata(Some(commit.map(|commit| text(&commit.metadata)).unwrap_or_default()))
}

fn downgrade(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

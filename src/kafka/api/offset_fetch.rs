//! OffsetFetch v1-10. A partition that was cut from one the group has read counts as committed at its start.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestTopic, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::batch::LEADER_EPOCH;
use crate::groups::{Commit, Commits, TopicPartition, inherited_start};
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, text, topic_name};
use crate::types::Timestamp;

pub const VERSIONS: Versions = 1..=10;
const FIRST_BATCHED: i16 = 8;
const FIRST_WITH_TOPIC_IDS: i16 = 10;

pub async fn handle(context: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let mut response = OffsetFetchResponse::default();
    if context.version >= FIRST_BATCHED {
        let mut seen = HashSet::new();
        for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
            let member = group.member_id.as_deref().filter(|id| !id.is_empty() || group.member_epoch >= 0);
            let checked = member
                .filter(|_| context.may(Right::Describe, Resource::Group(&group.group_id)))
                .map_or(Ok(()), |id| context.broker().groups.check_reader(&group.group_id, id, group.member_epoch));
            let topics = match checked {
                Ok(()) => fetch(context, &group.group_id, group.topics, request.require_stable).await,
                Err(error) => Err(error.into()),
            };
            let answer =
                OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(topics.code());
            response.groups.push(answer.with_topics(topics.unwrap_or_default()));
        }
        return response;
    }
    let upgrade = |topic: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
    };
    let wanted: Option<Vec<_>> = request.topics.map(|topics| topics.into_iter().map(upgrade).collect());
    let topics = fetch(context, &request.group_id, wanted.clone(), request.require_stable).await;
    response.error_code = topics.code();
    // v1 has no error code of its own, and tells it for each partition.
    let without_commits =
        |_| wanted.into_iter().flatten().map(|topic| fetch_topic(context, &Commits::new(), topic)).collect();
    response.topics =
        topics.unwrap_or_else(without_commits).into_iter().map(|topic| downgrade(topic, response.error_code)).collect();
    response
}

async fn fetch(
    context: &Context,
    group: &str,
    mut wanted: Option<Vec<OffsetFetchRequestTopics>>,
    must_be_stable: bool,
) -> Outcome<Vec<OffsetFetchResponseTopics>> {
    let mut seen = HashMap::<_, HashSet<_>>::new();
    for topic in wanted.iter_mut().flatten() {
        let seen = seen.entry((topic.name.clone(), topic.topic_id)).or_default();
        topic.partition_indexes.retain(|&index| seen.insert(index));
    }
    let groups = &context.broker().groups;
    context.group(Right::Describe, group)?;
    let unstable = match must_be_stable {
        true => context.broker().transactions.unstable(group).await.map_err(|_| Code::CoordinatorLoadInProgress)?,
        false => Default::default(),
    };
    groups.refresh(group).await?;
    // A commit on a partition that this gateway has not heard of yet would be told as no commit at all.
    let (broker, catalog) = (context.broker(), &context.broker().topics.catalog);
    let is_unknown = |(topic, partition): &TopicPartition| {
        catalog.get_by_id(*topic).is_none_or(|topic| partition.0 >= topic.partitions)
    };
    if broker.cluster.is_shared()
        && groups.read_commits(group, |commits| commits.keys().any(is_unknown))
        && broker.topics.refresh().await.is_err_and(|error| error.is_transient())
    {
        return Err(Code::CoordinatorLoadInProgress.into());
    }

    let mut topics: Vec<_> = groups.read_commits(group, |commits| match wanted {
        Some(wanted) => wanted.into_iter().map(|topic| fetch_topic(context, commits, topic)).collect(),
        None => fetch_all(context, commits),
    });
    // A group that was dropped just now would have seemed to have no commits.
    groups.check_coordinator(group)?;
    for found in topics.iter_mut().filter(|_| !unstable.is_empty()) {
        let Ok(topic) = context.topic(Right::Describe, &found.name, found.topic_id, FIRST_WITH_TOPIC_IDS) else {
            continue;
        };
        for partition in &mut found.partitions {
            if topic.partition(partition.partition_index).is_ok_and(|id| unstable.contains(&(topic.id, id))) {
                *partition =
                    describe(partition.partition_index, None).with_error_code(Code::UnstableOffsetCommit.code());
            }
        }
    }
    Ok(topics)
}

fn fetch_topic(context: &Context, commits: &Commits, wanted: OffsetFetchRequestTopics) -> OffsetFetchResponseTopics {
    let topic = context.topic(Right::Describe, &wanted.name, wanted.topic_id, FIRST_WITH_TOPIC_IDS);
    // An unknown name simply has no commits.
    let code = topic.as_ref().err().map(|refusal| refusal.code).filter(|&code| code != Code::UnknownTopicOrPartition);
    let commit = |index| {
        let topic = topic.as_ref().ok()?;
        let partition = topic.partition(index).ok()?;
        let inherited = |offset| Commit { offset, leader_epoch: -1, metadata: String::new(), time: Timestamp::NONE };
        commits
            .get(&(topic.id, partition))
            .cloned()
            .or_else(|| inherited_start(topic, partition, commits).map(inherited))
    };
    let partitions = wanted
        .partition_indexes
        .iter()
        .map(|&index| describe(index, commit(index).as_ref()).with_error_code(code.map_or(0, |code| code.code())));
    OffsetFetchResponseTopics::default()
        .with_partitions(partitions.collect())
        .with_name(wanted.name)
        .with_topic_id(wanted.topic_id)
}

fn fetch_all(context: &Context, commits: &Commits) -> Vec<OffsetFetchResponseTopics> {
    let commits: Vec<_> = commits.iter().collect();
    let by_topic = commits.chunk_by(|(a, _), (b, _)| a.0 == b.0).filter_map(|commits| {
        let topic = context.broker().topics.catalog.get_by_id(commits[0].0.0).filter(|topic| context.sees(topic))?;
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

fn downgrade(topic: OffsetFetchResponseTopics, error_code: i16) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(if error_code == 0 { partition.error_code } else { error_code })
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

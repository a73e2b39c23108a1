//! OffsetCommit v2-10. Commits never expire, so the retention time of v2-4 is not used.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Answer, Versions};
use crate::access::{Resource, Right};
use crate::groups::{Commit, Identity, TopicPartition};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::{Context, Violation};
use crate::topics::Topic;
use crate::types::{Offset, Timestamp};

pub const VERSIONS: Versions = 2..=10;
const FIRST_WITH_GROUP_NOT_FOUND: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 10;

/// Kafka's default `offset.metadata.max.bytes`.
pub const MAX_METADATA_BYTES: usize = 4096;

pub fn admit(context: Context, body: Bytes) -> Result<Answer, Violation> {
    let request: OffsetCommitRequest = context.decode(body)?;
    let (mut response, mut changes, now) = (OffsetCommitResponse::default(), Vec::new(), context.broker().clock.now());
    let allowed = context.require(Right::Read, Resource::Group(&request.group_id));
    for wanted in request.topics {
        let topic = allowed
            .clone()
            .and_then(|()| context.topic(Right::Read, &wanted.name, wanted.topic_id, FIRST_WITH_TOPIC_IDS));
        let partitions = wanted.partitions.iter().map(|partition| {
            let commit = topic.as_deref().map_err(Refusal::clone).and_then(|topic| commit(topic, partition, now));
            let code = commit.map(|(key, commit)| changes.push((key, Some(commit)))).code();
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        let topic = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(topic.with_name(wanted.name).with_topic_id(wanted.topic_id));
    }
    let identity = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let pending = (!changes.is_empty()).then(|| context.broker().groups.commit(&request.group_id, identity, changes));

    Ok(Answer::pipelined(async move {
        let code = match pending {
            None => 0,
            Some(pending) => {
                let knows_not_found = context.version >= FIRST_WITH_GROUP_NOT_FOUND;
                let refuse = |error| {
                    Refusal::from(error).unless_known(knows_not_found, Code::GroupIdNotFound, Code::IllegalGeneration)
                };
                pending.wait().await.map_err(refuse).code()
            }
        };
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|partition| partition.error_code == 0).for_each(|partition| partition.error_code = code);
        context.encode(&response)
    }))
}

pub fn commit(
    topic: &Topic,
    wanted: &OffsetCommitRequestPartition,
    time: Timestamp,
) -> Outcome<(TopicPartition, Commit)> {
    let partition = topic.partition(wanted.partition_index)?;
    let metadata = wanted.committed_metadata.as_deref().unwrap_or_default();
    if metadata.len() > MAX_METADATA_BYTES {
        return Err(Code::OffsetMetadataTooLarge.into());
    }
    let (offset, leader_epoch) = (Offset(wanted.committed_offset), wanted.committed_leader_epoch);
    Ok(((topic.id, partition), Commit { offset, leader_epoch, metadata: metadata.into(), time }))
}

//! TxnOffsetCommit v0-6. The commits take effect when their transaction does, even over a later plain commit.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::Versions;
use super::offset_commit::commit;
use crate::access::{Resource, Right};
use crate::groups::{Commits, Committer};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::Context;
use crate::transactions::{Producer, Stage};

pub const VERSIONS: Versions = 0..=6;
const FIRST_WITH_ABORTABLE: i16 = 4;
const FIRST_OF_SECOND_PROTOCOL: i16 = 5;
const FIRST_WITH_TOPIC_IDS: i16 = 6;

pub async fn handle(context: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (mut response, mut commits, now) =
        (TxnOffsetCommitResponse::default(), Commits::new(), context.broker().clock.now());
    let allowed = context.require(Right::Write, Resource::Transaction(&request.transactional_id));
    let allowed = allowed.and_then(|()| context.group(Right::Read, &request.group_id));
    for wanted in &request.topics {
        let topic = allowed
            .clone()
            .and_then(|()| context.topic(Right::Read, &wanted.name, wanted.topic_id, FIRST_WITH_TOPIC_IDS));
        let partitions = wanted.partitions.iter().map(|wanted| {
            let wanted = OffsetCommitRequestPartition::default()
                .with_partition_index(wanted.partition_index)
                .with_committed_offset(wanted.committed_offset)
                .with_committed_leader_epoch(wanted.committed_leader_epoch)
                .with_committed_metadata(wanted.committed_metadata.clone());
            let commit = topic.as_deref().map_err(Refusal::clone).and_then(|topic| commit(topic, &wanted, now));
            let code = commit.map(|commit| commits.extend([commit])).code();
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code)
        });
        let topic = TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(topic.with_name(wanted.name.clone()).with_topic_id(wanted.topic_id));
    }
    let code = if commits.is_empty() { 0 } else { stage(context, &request, commits).await.code() };
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|partition| partition.error_code == 0).for_each(|partition| partition.error_code = code);
    response
}

async fn stage(context: &Context, request: &TxnOffsetCommitRequest, commits: Commits) -> Outcome {
    let stage = Stage {
        id: request.transactional_id.to_string(),
        producer: Producer { id: request.producer_id.0, epoch: request.producer_epoch },
        protocol: context.transaction_protocol(FIRST_OF_SECOND_PROTOCOL),
        group: request.group_id.to_string(),
        committer: Committer {
            member_id: request.member_id.to_string(),
            instance_id: request.group_instance_id.as_deref().map(String::from),
            generation: request.generation_id_or_member_epoch,
        },
        commits,
    };
    let staged = context.broker().transactions.commit_offsets(&stage);
    let knows_group_errors = context.version >= FIRST_WITH_TOPIC_IDS;
    staged.await.map_err(|error| {
        (Refusal::from(error).unless_fencing_is_known(false))
            .unless_known(false, Code::ConcurrentTransactions, Code::CoordinatorLoadInProgress)
            .unless_known(context.version >= FIRST_WITH_ABORTABLE, Code::TransactionAbortable, Code::InvalidTxnState)
            .unless_known(knows_group_errors, Code::GroupIdNotFound, Code::IllegalGeneration)
            .unless_known(knows_group_errors, Code::StaleMemberEpoch, Code::IllegalGeneration)
    })
}

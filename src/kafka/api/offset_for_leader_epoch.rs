//! OffsetForLeaderEpoch v2-4. There is one epoch, and it ends where the log does, so no client ever rewinds.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use tokio::time::{Instant, timeout_at};

use super::Versions;
use crate::access::Right;
use crate::batch::LEADER_EPOCH;
use crate::kafka::codes::{Outcome, OutcomeExt, check_leader_epoch};
use crate::kafka::wire::{self, Context};
use crate::types::Offset;

pub const VERSIONS: Versions = 2..=4;

pub async fn handle(context: &Context, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let deadline = Instant::now() + wire::timeout(0);
    let mut response = OffsetForLeaderEpochResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let end = timeout_at(deadline, end(context, &topic.topic, wanted)).await;
            let end = end.unwrap_or_else(|_| Err(Code::LeaderNotAvailable.into()));
            let partition = EpochEndOffset::default().with_partition(wanted.partition).with_error_code(end.code());
            partitions.push(match end {
                // A later epoch can only have been committed with an offset that came from another cluster.
                Ok(end) if wanted.leader_epoch >= LEADER_EPOCH => {
                    partition.with_leader_epoch(LEADER_EPOCH).with_end_offset(end.0)
                }
                _ => partition.with_leader_epoch(-1).with_end_offset(-1),
            });
        }
        response.topics.push(OffsetForLeaderTopicResult::default().with_topic(topic.topic).with_partitions(partitions));
    }
    response
}

async fn end(context: &Context, topic: &str, wanted: &OffsetForLeaderPartition) -> Outcome<Offset> {
    let topic = context.named(Right::Describe, topic)?;
    let partition = topic.partition(wanted.partition)?;
    check_leader_epoch(wanted.current_leader_epoch)?;
    Ok(topic.store.bounds(partition).await?.end)
}

//! DeleteRecords v0-2. On Kinesis the records stay in the stream, and Kafka clients no longer see them.

use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tokio::time::Instant;

use super::Versions;
use crate::access::Resource;
use crate::error::{Error, Result};
use crate::kafka::codes::{OutcomeExt, within};
use crate::kafka::wire::{self, Context};
use crate::types::Offset;

pub const VERSIONS: Versions = 0..=2;

const UP_TO_THE_END: i64 = -1;

pub async fn handle(context: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let deadline = Instant::now() + wire::timeout(request.timeout_ms);
    let mut response = DeleteRecordsResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for wanted in &topic.partitions {
            let start = context
                .change(Resource::Topic(&topic.name), within(deadline, delete(context, &topic.name, wanted)))
                .await;
            let partition = DeleteRecordsPartitionResult::default().with_partition_index(wanted.partition_index);
            partitions
                .push(partition.with_error_code(start.code()).with_low_watermark(start.map_or(-1, |start| start.0)));
        }
        response.topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions));
    }
    response
}

async fn delete(context: &Context, topic: &str, wanted: &DeleteRecordsPartition) -> Result<Offset> {
    let topic = context.broker().topics.get(topic)?;
    let partition = topic.partition(wanted.partition_index)?;
    topic.store.leadership(partition)?;
    if !topic.settings.deletes {
        return Err(Error::Refused("the topic's cleanup.policy does not include `delete`".into()));
    }
    let end = topic.store.bounds(partition).await?.end;
    let offset = if wanted.offset == UP_TO_THE_END { end } else { Offset(wanted.offset) };
    if !(Offset(0)..=end).contains(&offset) {
        return Err(Error::OffsetOutOfRange);
    }
    topic.store.delete_records(partition, offset).await?;
    topic.store.start(partition)
}

//! ListOffsets v0-11. Kafka 4 dropped v0, but some clients send it without asking.

use bytes::{Buf, BufMut, Bytes};
use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::{Instant, timeout_at};

use super::fetch::READ_COMMITTED;
use super::{Answer, Versions};
use crate::access::Right;
use crate::batch::LEADER_EPOCH;
use crate::kafka::codes::{Outcome, OutcomeExt, check_leader_epoch};
use crate::kafka::wire::{self, Context, Reply, Violation};
use crate::types::{Offset, Timestamp};

pub const VERSIONS: Versions = 0..=11;
const FIRST_WITH_LEADER_EPOCH: i16 = 4;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

/// On Kinesis an end offset waits for a poll of its shard.
const CONCURRENT_LOOKUPS: usize = 256;

pub fn admit(context: Context, body: Bytes) -> Result<Answer, Violation> {
    if context.version == 0 {
        let request = decode_v0(&body).ok_or_else(|| context.malformed("it ends early"))?;
        return Ok(Answer::alone(async move { Ok(encode_v0(&context, &handle(&context, request).await)) }));
    }
    let request = context.decode(body)?;
    Ok(Answer::alone(async move { context.encode(&handle(&context, request).await) }))
}

async fn handle(context: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let deadline = Instant::now() + wire::timeout(request.timeout_ms);
    let mut response = ListOffsetsResponse::default();
    for ListOffsetsTopic { name, partitions, .. } in request.topics {
        let answer = async |wanted: ListOffsetsPartition| {
            let found =
                timeout_at(deadline, find(context, &name, &wanted, request.isolation_level == READ_COMMITTED)).await;
            let found = found.unwrap_or_else(|_| Err(Code::LeaderNotAvailable.into()));
            let partition = ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            match found {
                Ok(Some((offset, timestamp))) => (partition.with_offset(offset.0).with_timestamp(timestamp.0))
                    .with_leader_epoch(if context.version >= FIRST_WITH_LEADER_EPOCH { LEADER_EPOCH } else { -1 }),
                _ => partition.with_error_code(found.code()).with_offset(-1).with_timestamp(-1),
            }
        };
        let partitions = stream::iter(partitions).map(answer).buffered(CONCURRENT_LOOKUPS).collect().await;
        response.topics.push(ListOffsetsTopicResponse::default().with_name(name).with_partitions(partitions));
    }
    response
}

async fn find(
    context: &Context,
    topic: &str,
    wanted: &ListOffsetsPartition,
    is_committed_only: bool,
) -> Outcome<Option<(Offset, Timestamp)>> {
    let topic = context.named(Right::Describe, topic)?;
    let partition = topic.partition(wanted.partition_index)?;
    topic.store.leadership(partition)?;
    check_leader_epoch(wanted.current_leader_epoch)?;
    let end = async || {
        topic.store.bounds(partition).await.map(|bounds| if is_committed_only { bounds.stable } else { bounds.end })
    };
    let seek = async |time| {
        let end = end().await?;
        topic.seek(partition, time, end).await
    };
    Ok(match (wanted.timestamp, context.version) {
        (LATEST, _) => Some((end().await?, Timestamp::NONE)),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Some((topic.store.start(partition)?, Timestamp::NONE)),
        (MAX_TIMESTAMP, 7..) => {
            end().await?;
            match topic.store.max_timestamp(partition).await? {
                Some(latest) => seek(latest).await?,
                None => None,
            }
        }
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => None,
        (time @ 0.., _) => seek(Timestamp(time)).await?,
        _ => return Err(Code::UnsupportedVersion.into()),
    })
}

pub fn decode_v0(mut body: &[u8]) -> Option<ListOffsetsRequest> {
    let _replica_id = body.try_get_i32().ok()?;
    let mut request = ListOffsetsRequest::default();
    for _ in 0..body.try_get_u32().ok()? {
        let length = body.try_get_u16().ok()?.into();
        let mut topic =
            ListOffsetsTopic::default().with_name(wire::topic_name(str::from_utf8(body.split_off(..length)?).ok()?));
        for _ in 0..body.try_get_u32().ok()? {
            let mut fields = body.split_off(..16)?;
            topic.partitions.push(
                ListOffsetsPartition::default().with_partition_index(fields.get_i32()).with_timestamp(fields.get_i64()),
            );
        }
        request.topics.push(topic);
    }
    Some(request)
}

fn encode_v0(context: &Context, response: &ListOffsetsResponse) -> Reply {
    let mut out = Vec::new();
    out.put_u32(response.topics.len() as u32);
    for topic in &response.topics {
        out.put_u16(topic.name.len() as u16);
        out.put_slice(topic.name.as_bytes());
        out.put_u32(topic.partitions.len() as u32);
        for partition in &topic.partitions {
            out.put_i32(partition.partition_index);
            out.put_i16(partition.error_code);
            out.put_u32((partition.offset >= 0).into());
            if partition.offset >= 0 {
                out.put_i64(partition.offset);
            }
        }
    }
    vec![context.begin_reply(out.len(), 0).into(), out.into()]
}

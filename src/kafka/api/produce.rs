//! Produce v3-13.
//!
//! As in Kafka, v0-2 are advertised and refused: older librdkafka compresses only if it sees v0.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TransactionalId};
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Answer, Versions};
use crate::access::{Resource, Right};
use crate::batch::{Batch, BatchError, Codec, MAX_INFLATED_BYTES, Records, ValidBatch};
use crate::error::Error;
use crate::groups::TopicPartition;
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::walk::Walk;
use crate::kafka::wire::{self, Context, Reply, Violation};
use crate::store::Durability;
use crate::topics::{MAX_TOTAL_PARTITIONS, Receipt, Topic, WriteOptions};
use crate::transactions::{Producer, TransactionError};
use crate::types::Timestamp;

pub const VERSIONS: Versions = 0..=13;
const FIRST_SERVED: i16 = 3;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_OF_SECOND_PROTOCOL: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Checking more than this takes long enough that other connections must not wait for it.
const INLINE_INFLATED_BYTES: usize = 2 << 20;

/// A throttled client stops sending for the time it is told, so a long wait would leave the shard idle.
const MAX_THROTTLE: Duration = Duration::from_millis(500);

struct Accepted {
    receipt: Receipt,
    log_append_time: Option<Timestamp>,
}

struct Transaction<'a> {
    id: Option<&'a str>,
    /// How adding the request's partitions went, if that was needed.
    added: Result<(), TransactionError>,
}

pub fn admit(context: Context, body: Bytes) -> Result<Answer, Violation> {
    if context.version < FIRST_SERVED {
        return Err(context.unsupported());
    }
    if body.len() > MAX_TOTAL_PARTITIONS as usize && names_too_much(&body, context.version) {
        return Err(context.malformed(format!("it names more than {MAX_TOTAL_PARTITIONS} partitions")));
    }
    let request: ProduceRequest = context.decode(body)?;
    let Some((id, producer, partitions)) = partitions_to_add(&context, &request) else {
        return Ok(Answer::pipelined(write_all(context, request, Ok(()))));
    };
    Ok(Answer::alone(async move {
        let protocol = context.transaction_protocol(FIRST_OF_SECOND_PROTOCOL);
        let added = context.broker().transactions.admit(&id, producer, protocol, partitions).await;
        write_all(context, request, added).await
    }))
}

/// Counts before decoding, where an empty entry takes twenty times its size. The decoder reports what is malformed.
fn names_too_much(body: &[u8], version: i16) -> bool {
    let (mut walk, mut entries) = (Walk { rest: body, is_flexible: version >= FIRST_FLEXIBLE }, 0);
    let mut count = || {
        walk.skip_sized(2)?;
        walk.skip(6)?;
        for _ in 0..walk.length(4)? {
            if version >= FIRST_WITH_TOPIC_IDS { walk.skip(16) } else { walk.skip_sized(2) }?;
            let partitions = walk.length(4)?;
            for _ in 0..partitions {
                walk.skip(4)?;
                walk.skip_sized(4)?;
                entries += 1 + walk.skip_tags()?;
            }
            entries += usize::from(partitions == 0) + walk.skip_tags()?;
        }
        walk.skip_tags().map(|tags| entries += tags)
    };
    count();
    entries > MAX_TOTAL_PARTITIONS as usize
}

/// The partitions that the transaction's coordinator has to be asked about first.
fn partitions_to_add(
    context: &Context,
    request: &ProduceRequest,
) -> Option<(TransactionalId, Producer, Vec<TopicPartition>)> {
    let id = request.transactional_id.as_ref().filter(|id| context.may(Right::Write, Resource::Transaction(id)))?;
    let (mut writer, mut partitions) = (None, Vec::new());
    for data in &request.topic_data {
        let topic = context.topic(Right::Write, &data.name, data.topic_id, FIRST_WITH_TOPIC_IDS).ok();
        let Some(topic) = topic.filter(|topic| topic.store.check_transactions().is_ok()) else { continue };
        let unadded = |data: &PartitionProduceData| {
            let producer = transactional_producer(data.records.clone()?)?;
            let partition = (topic.id, topic.partition(data.index).ok()?);
            let is_added = context.broker().transactions.while_open(id, producer, partition, || ()).is_ok();
            (!is_added && *writer.get_or_insert(producer) == producer).then_some(partition)
        };
        partitions.extend(data.partition_data.iter().filter_map(unadded));
    }
    Some((id.clone(), writer?, partitions))
}

fn transactional_producer(batch: Bytes) -> Option<Producer> {
    Batch::transactional_producer(batch).map(|stamp| Producer { id: stamp.id, epoch: stamp.epoch })
}

/// The batches take their places now. The future only waits for their outcomes.
fn write_all(
    context: Context,
    ProduceRequest { acks, timeout_ms, topic_data, transactional_id, .. }: ProduceRequest,
    added: Result<(), TransactionError>,
) -> impl Future<Output = Result<Reply, Violation>> {
    let transaction = Transaction { id: transactional_id.as_deref().map(StrBytes::as_str), added };
    let options = WriteOptions {
        durability: if acks == -1 { Durability::Flushed } else { Durability::Written },
        deadline: Instant::now() + wire::timeout(timeout_ms),
        pipeline: context.session.pipeline.clone(),
    };
    let allowed = transaction.id.map_or(Ok(()), |id| context.require(Right::Write, Resource::Transaction(id)));
    let (mut topics, mut inline_budget) = (Vec::with_capacity(topic_data.len()), 4 * INLINE_INFLATED_BYTES);
    for data in topic_data {
        let topic = match acks {
            -1..=1 => allowed
                .clone()
                .and_then(|()| context.topic(Right::Write, &data.name, data.topic_id, FIRST_WITH_TOPIC_IDS)),
            _ => Err(Code::InvalidRequiredAcks.into()),
        };
        let mut accept = |data: PartitionProduceData| {
            let topic = topic.as_deref().map_err(Refusal::clone);
            (
                data.index,
                topic.and_then(|topic| accept(&context, topic, data, &transaction, &options, &mut inline_budget)),
            )
        };
        let partitions: Vec<_> = data.partition_data.into_iter().map(&mut accept).collect();
        // The name is copied, or it would keep the whole frame in memory until the reply.
        topics.push((
            TopicProduceResponse::default().with_name(wire::topic_name(&data.name)).with_topic_id(data.topic_id),
            partitions,
        ));
    }

    async move {
        let (mut response, mut throttled, mut failure) = (ProduceResponse::default(), Duration::ZERO, None);
        for (mut topic, partitions) in topics {
            topic.partition_responses.reserve_exact(partitions.len());
            for (index, accepted) in partitions {
                let mut partition = PartitionProduceResponse::default().with_index(index).with_base_offset(-1);
                let outcome: Outcome = async {
                    let Accepted { receipt, log_append_time } = accepted?;
                    let written = receipt.wait(&options).await?;
                    (partition.base_offset, partition.log_start_offset) = (written.offset.0, written.log_start.0);
                    partition.log_append_time_ms = log_append_time.unwrap_or(Timestamp::NONE).0;
                    throttled = throttled.max(written.throttled);
                    Ok(())
                }
                .await;
                topic
                    .partition_responses
                    .push(partition.with_error_code(outcome.code()).with_error_message(outcome.message()));
                failure = failure.or(outcome.err());
            }
            response.responses.push(topic);
        }
        match (acks, failure) {
            (0, None) => Ok(Vec::new()),
            // Closing the connection is the only way to make this producer refresh its metadata.
            (0, Some(refusal)) => Err(Violation::Unacknowledged(refusal.message)),
            _ => context.encode(&response.with_throttle_time_ms(throttled.min(MAX_THROTTLE).as_millis() as i32)),
        }
    }
}

fn accept(
    context: &Context,
    topic: &Topic,
    data: PartitionProduceData,
    transaction: &Transaction<'_>,
    options: &WriteOptions,
    inline_budget: &mut usize,
) -> Outcome<Accepted> {
    let (partition, settings) = (topic.partition(data.index)?, &topic.settings);
    let bytes = data.records.filter(|bytes| !bytes.is_empty()).ok_or(BatchError::Invalid("it is empty"))?;
    if bytes.len() > settings.max_message_bytes {
        let (size, limit) = (bytes.len(), settings.max_message_bytes);
        return Err(Refusal::new(
            Code::MessageTooLarge,
            format!("the batch has {size} bytes, and max.message.bytes is {limit}"),
        ));
    }
    let batch = Batch::parse(bytes)?;
    if batch.is_control() {
        return Err(BatchError::Invalid("clients may not write control records").into());
    }
    if batch.is_transactional() {
        topic.store.check_transactions()?;
    }
    if batch.codec()? == Codec::Zstd && context.version < FIRST_WITH_ZSTD {
        return Err(Code::UnsupportedCompressionType.into());
    }
    let mut valid = validate(&batch, inline_budget)?;
    if settings.compaction.is_some() && Records::new(&valid.records).flatten().any(|record| record.key.is_none()) {
        return Err(BatchError::Invalid("a compacted topic takes no record without a key").into());
    }
    let now = context.broker().clock.now();
    if settings.stamps_log_append_time {
        valid.batch = valid.batch.with_log_append_time(now);
    } else if valid.batch.max_timestamp().since(now) > settings.max_timestamp_lead
        || valid.min_timestamp != Timestamp::NONE && now.since(valid.min_timestamp) > settings.max_timestamp_lag
    {
        return Err(Refusal::new(
            Code::InvalidTimestamp,
            "a record's timestamp is outside the range that the topic allows",
        ));
    }
    let log_append_time = valid.batch.log_append_time();
    let write = || topic.store.write(partition, valid, options);
    if !batch.is_transactional() {
        return Ok(Accepted { log_append_time, receipt: write()? });
    }
    let id = transaction
        .id
        .ok_or(Refusal::new(Code::TransactionalIdAuthorizationFailed, "the request names no transaction"))?;
    let producer = transactional_producer(batch.bytes().clone())
        .ok_or(BatchError::Invalid("it is transactional and has no producer"))?;
    match context.broker().transactions.while_open(id, producer, (topic.id, partition), write) {
        Ok(receipt) => Ok(Accepted { log_append_time, receipt: receipt? }),
        Err(error) => Err(match transaction.added.clone().err().unwrap_or(error) {
            error @ (TransactionError::Busy | TransactionError::Store(_)) => {
                options.pipeline.refuse(Error::Unavailable(error.to_string())).into()
            }
            error => (Refusal::from(error).unless_fencing_is_known(false)).unless_known(
                context.version >= FIRST_WITH_ABORTABLE,
                Code::TransactionAbortable,
                Code::InvalidTxnState,
            ),
        }),
    }
}

fn validate(batch: &Batch, inline_budget: &mut usize) -> Result<ValidBatch, BatchError> {
    if *inline_budget >= INLINE_INFLATED_BYTES {
        let valid = batch.validate(INLINE_INFLATED_BYTES);
        *inline_budget =
            inline_budget.saturating_sub(valid.as_ref().map_or(INLINE_INFLATED_BYTES, |valid| valid.records.len()));
        if !matches!(valid, Err(BatchError::InflatesPast(_))) {
            return valid;
        }
    }
    // One at a time, so that many compression bombs take no more memory than one.
    static TURN: Mutex<()> = Mutex::new(());
    tokio::task::block_in_place(|| {
        let _turn = TURN.lock();
        batch.validate(MAX_INFLATED_BYTES)
    })
}

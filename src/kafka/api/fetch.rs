//! Fetch v4-18. No fetch session is ever opened, so clients send full requests.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use prost::encoding::encode_varint;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Versions};
use crate::blocking;
use crate::error::Error;
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal, check_leader_epoch};
use crate::kafka::wire::{self, Context, Reply, Violation};
use crate::log::{Extent, ReadLimit};
use crate::topics::{Bounds, Slice, Topic};
use crate::types::Offset;

pub const VERSIONS: Versions = 4..=18;
const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_READ_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// Kafka's default `fetch.max.bytes`.
pub const MAX_BYTES: usize = 55 << 20;

/// Records of at least this size are sent from the buffer they were read into.
const MIN_UNCOPIED_BYTES: usize = 4 << 10;

pub fn admit(context: Context, body: Bytes) -> Result<Answer, Violation> {
    let request: FetchRequest = context.decode(body)?;
    Ok(async move {
        if request.session_epoch > 0 {
            let request = FetchRequest::default();
            return Ok(encode(&context, &request, Code::FetchSessionIdNotFound.code(), Vec::new()));
        }
        let slices = wait_for_records(&context, &request).await;
        let may_block = slices.iter().flatten().any(|slice| slice.extent.as_ref().is_some_and(Extent::may_block));
        let load_all = move || slices.into_iter().map(|slice| load(slice?)).collect();
        let partitions = if may_block { blocking::run(load_all).await } else { load_all() };
        Ok(encode(&context, &request, 0, partitions))
    }
    .boxed())
}

/// One outcome for each partition of the request, in its order.
async fn wait_for_records(context: &Context, request: &FetchRequest) -> Vec<Outcome<Slice>> {
    let deadline = Instant::now() + wire::millis(request.max_wait_ms).min(wire::MAX_TIMEOUT);
    context.broker().topics.backend.await_acknowledged().await;
    let topics: Vec<_> =
        request.topics.iter().map(|t| context.topic(&t.topic, t.topic_id, FIRST_WITH_TOPIC_IDS)).collect();
    let mut waiter = None;
    loop {
        let (slices, is_enough) = locate(request, &topics, waiter.as_ref());
        if is_enough || Instant::now() >= deadline {
            return slices;
        }
        match &waiter {
            // Most fetches find records at once, so the first look registers nowhere.
            None => waiter = Some(Arc::new(Notify::new())),
            Some(waiter) => drop(timeout_at(deadline, waiter.notified()).await),
        }
    }
}

fn locate(
    request: &FetchRequest,
    topics: &[Outcome<Arc<Topic>>],
    waiter: Option<&Arc<Notify>>,
) -> (Vec<Outcome<Slice>>, bool) {
    let max_bytes = (request.max_bytes.max(0) as usize).min(MAX_BYTES);
    let (mut slices, mut bytes, mut cannot_improve) = (Vec::new(), 0, false);
    for (wanted, topic) in request.topics.iter().zip(topics) {
        for partition in &wanted.partitions {
            let room = max_bytes.saturating_sub(bytes).min(partition.partition_max_bytes.max(0) as usize);
            let limit = ReadLimit { bytes: room, at_least_one: bytes == 0 };
            let slice =
                topic.as_deref().map_err(Refusal::clone).and_then(|topic| read(topic, partition, limit, waiter));
            match &slice {
                Ok(Slice { extent: Some(extent), bounds }) => {
                    bytes += extent.batch_bytes();
                    cannot_improve |= extent.entries().last().is_some_and(|last| last.end_offset() < bounds.end);
                }
                Ok(_) => {}
                // A partition that is catching up may be ready before the wait is over.
                Err(refusal) => cannot_improve |= refusal.code != Code::NotLeaderOrFollower,
            }
            slices.push(slice);
        }
    }
    let is_enough = cannot_improve || slices.is_empty() || bytes >= request.min_bytes.max(0) as usize;
    (slices, is_enough)
}

fn read(topic: &Topic, wanted: &FetchPartition, limit: ReadLimit, waiter: Option<&Arc<Notify>>) -> Outcome<Slice> {
    let partition = topic.partition(wanted.partition)?;
    check_leader_epoch(wanted.current_leader_epoch)?;
    if let Some(waiter) = waiter {
        topic.store.watch(partition, waiter);
    }
    topic.store.read(partition, Offset(wanted.fetch_offset), limit).map_err(refuse)
}

fn load(slice: Slice) -> Outcome<(Bounds, Bytes)> {
    match slice.extent.map(Extent::load).transpose() {
        Ok(loaded) => Ok((slice.bounds, loaded.map(|loaded| loaded.into_batches()).unwrap_or_default())),
        // The segment was removed meanwhile. The next fetch finds out what that means.
        Err(Error::Unavailable(_)) => Ok((slice.bounds, Bytes::new())),
        Err(error) => Err(refuse(error)),
    }
}

/// A fetch has no room for a message, so the cause of a storage error goes to the log.
fn refuse(error: Error) -> Refusal {
    if matches!(error, Error::Unreadable(_) | Error::Disk(_)) {
        tracing::error!("cannot serve a fetch: {error}");
    }
    match error {
        Error::Unreadable(cause) => Refusal::new(Code::CorruptMessage, cause),
        other => other.into(),
    }
}

/// Written by hand, because the protocol crate would copy every record.
fn encode(
    context: &Context,
    request: &FetchRequest,
    error_code: i16,
    partitions: Vec<Outcome<(Bounds, Bytes)>>,
) -> Reply {
    let version = context.version;
    let is_flexible = version >= FIRST_FLEXIBLE;
    let put_length = |out: &mut Vec<u8>, length: usize| match is_flexible {
        true => encode_varint(length as u64 + 1, out),
        false => out.put_u32(length as u32),
    };
    let end_struct = |out: &mut Vec<u8>| out.put_bytes(0, is_flexible.into());

    let (mut pieces, mut out) = (vec![Bytes::new()], Vec::with_capacity(64 + 48 * partitions.len()));
    let throttle_time_ms = 0;
    out.put_i32(throttle_time_ms);
    if version >= FIRST_WITH_SESSIONS {
        let session_id = 0;
        out.put_i16(error_code);
        out.put_i32(session_id);
    }
    put_length(&mut out, request.topics.len());
    let mut partitions = partitions.into_iter();
    for topic in &request.topics {
        if version >= FIRST_WITH_TOPIC_IDS {
            out.put_slice(topic.topic_id.as_bytes());
        } else {
            match is_flexible {
                true => put_length(&mut out, topic.topic.len()),
                false => out.put_u16(topic.topic.len() as u16),
            }
            out.put_slice(topic.topic.as_bytes());
        }
        put_length(&mut out, topic.partitions.len());
        for (wanted, outcome) in topic.partitions.iter().zip(&mut partitions) {
            out.put_i32(wanted.partition);
            out.put_i16(outcome.code());
            // librdkafka cannot parse a null record set, so even an error has an empty one.
            let (bounds, records) = outcome.unwrap_or((Bounds { start: Offset(-1), end: Offset(-1) }, Bytes::new()));
            let (last_stable, aborted_transactions, read_replica) = (bounds.end, 0, -1);
            out.put_i64(bounds.end.0);
            out.put_i64(last_stable.0);
            if version >= FIRST_WITH_LOG_START {
                out.put_i64(bounds.start.0);
            }
            put_length(&mut out, aborted_transactions);
            if version >= FIRST_WITH_READ_REPLICA {
                out.put_i32(read_replica);
            }
            put_length(&mut out, records.len());
            match records.len() >= MIN_UNCOPIED_BYTES {
                true => pieces.extend([std::mem::take(&mut out).into(), records]),
                false => out.put_slice(&records),
            }
            end_struct(&mut out);
        }
        end_struct(&mut out);
    }
    end_struct(&mut out);
    pieces.extend((!out.is_empty()).then(|| out.into()));
    pieces[0] = context.begin_reply(pieces.iter().map(Bytes::len).sum(), 0).into();
    pieces
}

//! Fetch v4-18.

mod encode;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use self::encode::encode;
pub use self::sessions::FetchSessions;
use super::{Answer, Versions};
use crate::access::Right;
use crate::blocking;
use crate::budget::{self, Share};
use crate::error::Error;
use crate::kafka::codes::{Outcome, Refusal, check_leader_epoch};
use crate::kafka::wire::{self, Context, Reply, Violation};
use crate::log::{Extent, ReadLimit};
use crate::sequencer::Aborted;
use crate::topics::{Bounds, Slice, Topic};
use crate::types::Offset;

pub const VERSIONS: Versions = 4..=18;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub const READ_COMMITTED: i8 = 1;

/// Kafka's default `fetch.max.bytes`.
pub const MAX_BYTES: usize = 55 << 20;

const MEMORY_PATIENCE: Duration = Duration::from_secs(10);

/// A topic's name and its id, of which a request has one.
type TopicKey = (String, Uuid);

#[derive(Clone)]
struct Wanted {
    topic: Arc<TopicKey>,
    partition: i32,
    leader_epoch: i32,
    offset: Offset,
    max_bytes: usize,
    /// What the session's client was last told of the partition.
    told: Option<[Offset; 3]>,
}

struct Fetched {
    /// The end, the last stable offset and the start.
    offsets: [Offset; 3],
    aborted: Vec<Aborted>,
    records: Bytes,
}

impl Wanted {
    fn new(topic: Arc<TopicKey>, wanted: &FetchPartition) -> Self {
        let (offset, max_bytes) = (Offset(wanted.fetch_offset), wanted.partition_max_bytes.max(0) as usize);
        Self {
            topic,
            partition: wanted.partition,
            leader_epoch: wanted.current_leader_epoch,
            offset,
            max_bytes,
            told: None,
        }
    }
}

impl Fetched {
    const NOTHING: Self = Self { offsets: [Offset(-1); 3], aborted: Vec::new(), records: Bytes::new() };
}

/// The name is copied, or a session would keep its first frame in memory.
fn topic_key(name: &str, id: Uuid) -> Arc<TopicKey> {
    Arc::new((name.into(), id))
}

pub fn admit(context: Context, body: Bytes) -> Result<Answer, Violation> {
    let request = context.decode(body)?;
    Ok(Answer::alone(async move { Ok(handle(&context, request).await) }))
}

async fn handle(context: &Context, request: FetchRequest) -> Reply {
    let sessions = &context.session.port.fetch_sessions;
    let round = match sessions.begin(&request, context.version >= FIRST_WITH_TOPIC_IDS) {
        Ok(round) => round,
        Err(refusal) => return encode(context, &Err(refusal), &[]),
    };
    let (slices, share) = wait_for_records(context, &request, &round.partitions).await;
    let may_block = slices.iter().flatten().any(|slice| slice.extent.as_ref().is_some_and(Extent::may_block));
    let load_all = move || slices.into_iter().map(|slice| load(slice?)).collect::<Vec<_>>();
    let fetched = if may_block { blocking::run(load_all).await } else { load_all() };
    let told = |outcome: &Outcome<Fetched>| {
        outcome.as_ref().map_or((None, false), |f| (Some(f.offsets), !f.records.is_empty()))
    };
    let told = fetched.iter().map(told).collect();
    let news: Vec<_> =
        round.partitions.iter().zip(fetched).filter(|(wanted, found)| round.must_tell(wanted, found)).collect();
    let mut reply = encode(context, &Ok(round.session_id), &news);
    reply.extend(share.map(|share| budget::cover(Bytes::new(), share)));
    drop(news);
    sessions.end(round, told);
    reply
}

/// One outcome for each partition, in their order, and the memory for their records.
async fn wait_for_records(
    context: &Context,
    request: &FetchRequest,
    partitions: &[Wanted],
) -> (Vec<Outcome<Slice>>, Option<Share>) {
    let began = Instant::now();
    let deadline = began + wire::millis(request.max_wait_ms).min(wire::MAX_TIMEOUT);
    context.broker().topics.backend.await_acknowledged().await;
    let topics: Vec<_> = (partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)))
        .map(|same| (context.topic(Right::Read, &same[0].topic.0, same[0].topic.1, FIRST_WITH_TOPIC_IDS), same))
        .collect();
    let (mut waiter, max_bytes) = (None, (request.max_bytes.max(0) as usize).min(MAX_BYTES));
    let bytes = loop {
        let (slices, bytes, is_enough) =
            locate(request, &topics, ReadLimit { bytes: max_bytes, at_least_one: true }, waiter.as_ref());
        // A request that waits holds its share of memory.
        if is_enough || Instant::now() >= deadline || began.elapsed() >= budget::STALL && budget::REQUESTS.is_short() {
            match (bytes > budget::FREE_BYTES).then(|| budget::REPLIES.try_take(bytes)) {
                Some(None) => break bytes,
                share => return (slices, share.flatten()),
            }
        }
        drop(slices);
        match &waiter {
            // Most fetches find records at once, so the first look registers nowhere.
            None => waiter = Some(Arc::new(Notify::new())),
            Some(waiter) => drop(timeout_at(deadline.min(Instant::now() + budget::STALL), waiter.notified()).await),
        }
    };
    // Slow readers hold the memory. If none comes free, the reply has only what needs no share.
    let share = timeout_at(deadline.max(Instant::now() + MEMORY_PATIENCE), budget::REPLIES.take(bytes)).await.ok();
    let limit =
        ReadLimit { bytes: if share.is_some() { bytes } else { budget::FREE_BYTES }, at_least_one: share.is_some() };
    (locate(request, &topics, limit, None).0, share)
}

fn locate(
    request: &FetchRequest,
    topics: &[(Outcome<Arc<Topic>>, &[Wanted])],
    room: ReadLimit,
    waiter: Option<&Arc<Notify>>,
) -> (Vec<Outcome<Slice>>, usize, bool) {
    let is_committed_only = request.isolation_level == READ_COMMITTED;
    let (mut slices, mut bytes, mut cannot_improve) = (Vec::new(), 0, false);
    for (topic, partitions) in topics {
        for wanted in *partitions {
            let limit = ReadLimit {
                bytes: room.bytes.saturating_sub(bytes).min(wanted.max_bytes),
                at_least_one: room.at_least_one && bytes == 0,
            };
            let mut slice =
                topic.as_deref().map_err(Refusal::clone).and_then(|topic| read(topic, wanted, limit, waiter));
            match &mut slice {
                Ok(slice) => {
                    if is_committed_only {
                        slice.keep_stable()
                    } else {
                        slice.aborted.clear()
                    }
                    let end = if is_committed_only { slice.bounds.stable } else { slice.bounds.end };
                    let entries = slice.extent.as_ref().map_or(&[][..], Extent::entries);
                    bytes += slice.extent.as_ref().map_or(0, Extent::batch_bytes);
                    cannot_improve |= entries.last().is_some_and(|last| last.end_offset() < end);
                }
                // A partition that is catching up may be ready before the wait is over.
                Err(refusal) => {
                    cannot_improve |= refusal.code != Code::NotLeaderOrFollower || !is_led_here(topic, wanted)
                }
            }
            slices.push(slice);
        }
    }
    let is_enough = cannot_improve || slices.is_empty() || bytes >= request.min_bytes.max(0) as usize;
    (slices, bytes, is_enough)
}

fn is_led_here(topic: &Outcome<Arc<Topic>>, wanted: &Wanted) -> bool {
    topic
        .as_ref()
        .is_ok_and(|topic| topic.partition(wanted.partition).and_then(|id| topic.store.leadership(id)).is_ok())
}

fn read(topic: &Topic, wanted: &Wanted, limit: ReadLimit, waiter: Option<&Arc<Notify>>) -> Outcome<Slice> {
    let partition = topic.partition(wanted.partition)?;
    check_leader_epoch(wanted.leader_epoch)?;
    if let Some(waiter) = waiter {
        topic.store.watch(partition, waiter);
    }
    topic.store.read(partition, wanted.offset, limit).map_err(refuse)
}

fn load(Slice { bounds: Bounds { start, stable, end, .. }, extent, aborted }: Slice) -> Outcome<Fetched> {
    let offsets = [end, stable, start];
    match extent.map(Extent::load).transpose() {
        Ok(Some(loaded)) => Ok(Fetched { offsets, aborted, records: loaded.into_batches() }),
        // The segment was removed meanwhile. The next fetch finds out what that means.
        Ok(None) | Err(Error::Unavailable(_)) => Ok(Fetched { offsets, ..Fetched::NOTHING }),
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

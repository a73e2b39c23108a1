//! SubscribeToShard, as an event stream over HTTP/2 or chunked HTTP/1.1.

use std::sync::Arc;
use std::time::Duration;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{self, Header, Message};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::Response;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::backend::local::{Cursor, LocalSequenceNumber, PageLimit};
use crate::checkpoints::ConsumerKind;
use crate::kinesis::context::{Context, Stream, stop_dry_run};
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::{Page, input};
use crate::kinesis::wire::{Encoding, Reply, Time};
use crate::kinesis::{shapes, validate};
use crate::rehearsal::ShardKey;
use crate::types::Timestamp;

const LIFETIME: Duration = Duration::from_secs(300);
/// Under AWS's limits, a subscription cannot be taken over while it is younger than this.
const TAKEOVER_AGE: Duration = Duration::from_secs(5);
/// An idle subscription still sends events, or clients would time out.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const EVENT_LIMIT: PageLimit = PageLimit { records: 10_000, bytes: 1 << 20 };

input! {
    #[serde(rename = "ConsumerARN")] consumer_arn: String,
    shard_id: String,
    starting_position: Position,
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Position {
    r#type: Option<String>,
    sequence_number: Option<String>,
    timestamp: Option<Time>,
}

/// Stands for one subscription in the service's table. A later one replaces it, which ends it.
pub struct Subscriber {
    since: Timestamp,
    waiter: Arc<Notify>,
}

struct Subscription {
    context: Context,
    stream: Stream,
    key: (ShardKey, String),
    since: Timestamp,
    waiter: Arc<Notify>,
    /// None once the last event has been sent.
    cursor: Option<Cursor>,
    next_idle_event: Instant,
    paused_until: Instant,
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Reply> {
    let position = validate::required("startingPosition", input.starting_position)?;
    let kind = validate::choice("startingPosition.type", position.r#type.as_deref())?;
    let (stream, consumer) =
        context.consumer(Some(&validate::required("consumerARN", input.consumer_arn)?), None, None)?;
    let shard = context.shard(&stream, "shardId", input.shard_id.as_deref())?.id;
    let cursor =
        shapes::cursor(context, (&stream, shard), kind, position.sequence_number.as_deref(), position.timestamp)
            .await?;
    let in_use = |why: &str| Exception::new(Kind::ResourceInUseException, format!("Consumer {consumer} {why}."));
    if context.is_new(stream.record.stream.consumers[&consumer].created) {
        return Err(in_use("is not ACTIVE yet"));
    }
    stop_dry_run(input.dry_run)?;
    context.delay_data_call().await;

    let (key, since, waiter) = (((stream.id(), shard), consumer.clone()), context.now(), Arc::new(Notify::new()));
    let subscribers = &context.service.subscribers;
    let is_recent = subscribers.get(&key).is_some_and(|earlier| since.since(earlier.since) < TAKEOVER_AGE);
    if context.quotas(|_, _| is_recent) == Some(true) {
        return Err(in_use("subscribed to this shard less than 5 seconds ago"));
    }
    if let Some(earlier) = subscribers.insert(key.clone(), Subscriber { since, waiter: waiter.clone() }) {
        earlier.waiter.notify_one();
    }
    let (next_idle_event, paused_until) = (Instant::now(), Instant::now());
    let subscription = Subscription {
        context: context.clone(),
        stream,
        key,
        since,
        waiter,
        cursor: Some(cursor),
        next_idle_event,
        paused_until,
    };

    // Some SDKs do not return from the call until this frame has come.
    let first = event(context.encoding, "event", "initial-response", context.encoding.encode(&document! {}, 0));
    let rest =
        stream::unfold(subscription, async |mut subscription| Some((subscription.next_frame().await?, subscription)));
    let frames = stream::iter([first]).chain(rest).map(|frame| Ok(Frame::data(frame)));
    let mut reply = Response::new(Either::Right(StreamBody::new(frames).boxed_unsync()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/vnd.amazon.eventstream"));
    Ok(reply)
}

impl Subscription {
    async fn next_frame(&mut self) -> Option<Bytes> {
        let encoding = self.context.encoding;
        self.next_event().await.unwrap_or_else(|exception| {
            self.cursor = None;
            let name = if exception.kind == Kind::InternalFailure {
                "InternalFailureException"
            } else {
                exception.kind.into()
            };
            Some(event(encoding, "exception", name, encoding.encode(&document! {"message": exception.message}, 0)))
        })
    }

    async fn next_event(&mut self) -> Outcome<Option<Bytes>> {
        let ((topic, shard), consumer) = (self.key.0, &self.key.1);
        if self.paused_until > Instant::now() {
            sleep_until(self.paused_until).await;
        }
        while let Some(cursor) = self.cursor {
            self.stream.topic.watch_shard(shard, &self.waiter);
            self.context.authorise(&self.stream.record.name)?;
            if !self.is_current() || self.context.now().since(self.since) >= LIFETIME {
                break;
            }
            if !self.stream.topic.record().stream.consumers.contains_key(consumer) {
                return Err(Exception::not_found(format!("Consumer {consumer} has been deregistered.")));
            }
            let page = self.stream.topic.read_shard(shard, cursor, EVENT_LIMIT).await?;
            self.cursor = Some(page.next).filter(|_| !page.is_last);
            if !page.records.is_empty() || page.is_last || Instant::now() >= self.next_idle_event {
                let pause =
                    self.context.quotas(|quotas, now| quotas.charge_fan_out(now, (topic, shard), consumer, page.bytes));
                self.context.delay_data_call().await;
                (self.next_idle_event, self.paused_until) =
                    (Instant::now() + IDLE_INTERVAL, Instant::now() + pause.unwrap_or_default());
                self.stream.topic.note_read(ConsumerKind::FanOut, consumer, shard, page.next);
                let mut output = Page::new(&self.stream, shard, &page);
                output.continuation_sequence_number =
                    self.cursor.map(|next| LocalSequenceNumber::before(topic, shard, next.sequence));
                let payload = self.context.encoding.encode(&output, Page::size_hint(&page));
                return Ok(Some(event(self.context.encoding, "event", "SubscribeToShardEvent", payload)));
            }
            if page.behind.is_none() {
                let _ = timeout_at(self.next_idle_event, self.waiter.notified()).await;
            }
        }
        Ok(None)
    }

    fn is_current(&self) -> bool {
        self.context
            .service
            .subscribers
            .get(&self.key)
            .is_some_and(|current| Arc::ptr_eq(&current.waiter, &self.waiter))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // A young entry stays, because AWS's five seconds count even if the connection has gone.
        let is_done = |entry: &Subscriber| {
            Arc::ptr_eq(&entry.waiter, &self.waiter)
                && self.context.quotas(|_, now| now.since(entry.since) < TAKEOVER_AGE) != Some(true)
        };
        self.context.service.subscribers.remove_if(&self.key, |_, entry| is_done(entry));
    }
}

/// `message_type` is "event" or "exception".
fn event(encoding: Encoding, message_type: &'static str, name: &'static str, payload: Vec<u8>) -> Bytes {
    let header = |name: String, value: &'static str| Header::new(name, event_stream::HeaderValue::String(value.into()));
    let mut frame = Vec::with_capacity(payload.len() + 160);
    let message = Message::new(payload)
        .add_header(header(":message-type".into(), message_type))
        .add_header(header(format!(":{message_type}-type"), name))
        .add_header(header(":content-type".into(), encoding.content_type()));
    write_message_to(&message, &mut frame).expect("an event is far below the format's limits");
    frame.into()
}

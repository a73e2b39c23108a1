//! The parts of requests and replies that several actions share.

use serde::{Deserialize, Serialize, Serializer};

use super::context::{Context, Stream};
use super::document::{Document, document};
use super::exception::{Exception, Outcome};
use super::validate;
use super::wire::{Blob, Time};
use crate::backend::local::LocalSequenceNumber;
use crate::backend::local::{Consumer, Cursor, Shard, ShardPage, StreamRecord, Tags};
use crate::layout::HashRange;
use crate::types::{ShardId, Timestamp, TopicId};

/// Declares an action's input. Every member is optional here, so that a missing one gets AWS's own error.
macro_rules! input {
    (stream, $($rest:tt)*) => {
        $crate::kinesis::shapes::input! { stream_name: String, #[serde(rename = "StreamARN")] stream_arn: String, $($rest)* }
    };
    ($($(#[$meta:meta])* $member:ident: $kind:ty),* $(,)?) => {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub struct Input { $($(#[$meta])* pub $member: Option<$kind>),* }
    };
}
pub(super) use input;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ModeDetails {
    stream_mode: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
enum Mode {
    Provisioned,
    OnDemand,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Distribution {
    Auto,
    UserPartitionKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum IteratorType {
    AtSequenceNumber,
    AfterSequenceNumber,
    TrimHorizon,
    Latest,
    AtTimestamp,
}

impl ModeDetails {
    pub fn is_on_demand(&self) -> Outcome<bool> {
        Ok(validate::choice::<Mode>("streamModeDetails.streamMode", self.stream_mode.as_deref())? == Mode::OnDemand)
    }
}

pub fn refuse_warm_throughput(mibps: Option<i64>) -> Outcome<()> {
    mibps.map_or(Ok(()), |_| Err(Exception::invalid("shardgate does not support warm throughput.")))
}

/// Where a reader asked to start.
pub async fn cursor(
    context: &Context,
    (stream, shard): (&Stream, ShardId),
    kind: IteratorType,
    number: Option<&str>,
    time: Option<Time>,
) -> Outcome<Cursor> {
    let number = number.map(|number| validate::decimal("startingSequenceNumber", number, 129)).transpose()?;
    match (kind, number, time) {
        (IteratorType::TrimHorizon, None, _) => Ok(Cursor::default()),
        (IteratorType::Latest, None, _) => Ok(stream.topic.tip().await),
        (IteratorType::AtTimestamp, None, Some(Time(time))) if time > context.now() + CLOCK_TOLERANCE => {
            Err(Exception::invalid("The timestamp is later than the server's current time."))
        }
        (IteratorType::AtTimestamp, None, Some(Time(not_before))) => Ok(Cursor { sequence: 0, not_before }),
        (IteratorType::AtSequenceNumber | IteratorType::AfterSequenceNumber, Some(number), _) => {
            let tip = stream.topic.tip().await.sequence;
            let sequence =
                LocalSequenceNumber::locate(number, stream.id(), shard, kind == IteratorType::AfterSequenceNumber);
            let foreign =
                || Exception::invalid(format!("Sequence number {number} did not come from shard {shard} of {stream}."));
            Ok(Cursor {
                sequence: sequence.filter(|&sequence| sequence <= tip).ok_or_else(foreign)?,
                not_before: Timestamp(0),
            })
        }
        _ => Err(Exception::invalid(
            "AT_SEQUENCE_NUMBER and AFTER_SEQUENCE_NUMBER need a sequence number, which no other type may have, \
             and AT_TIMESTAMP needs a timestamp.",
        )),
    }
}

/// SDKs round "now" to whole seconds or milliseconds, some of them upwards.
const CLOCK_TOLERANCE: std::time::Duration = std::time::Duration::from_secs(1);

/// A page of records, as GetRecords and SubscribeToShard send it.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page<'a> {
    records: Records<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_shard_iterator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuation_sequence_number: Option<LocalSequenceNumber>,
    millis_behind_latest: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    child_shards: Option<Document>,
}

struct Records<'a>(TopicId, ShardId, &'a [StreamRecord]);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Record<'a> {
    sequence_number: LocalSequenceNumber,
    approximate_arrival_timestamp: Time,
    data: Blob,
    #[serde(skip_serializing_if = "str::is_empty")]
    partition_key: &'a str,
}

/// More than a record takes in a reply beside its key and data.
const RECORD_OVERHEAD_BYTES: usize = 140;

impl<'a> Page<'a> {
    pub fn new(stream: &Stream, shard: ShardId, page: &'a ShardPage) -> Self {
        let child = |child: &Shard| document! {"ShardId": child.id, "ParentShards": Document::list(child.parents.clone()), "HashKeyRange": range(child.keys)};
        Self {
            records: Records(stream.id(), shard, &page.records),
            next_shard_iterator: None,
            continuation_sequence_number: None,
            // Zero means caught up, so a record that is waiting counts for at least a millisecond.
            millis_behind_latest: page.behind.map_or(0, |behind| behind.as_millis().max(1) as u64),
            child_shards: page.is_last.then(|| Document::list(stream.topic.record().children_of(shard).map(child))),
        }
    }

    pub fn size_hint(page: &ShardPage) -> usize {
        page.bytes + page.records.len() * RECORD_OVERHEAD_BYTES
    }
}

impl Serialize for Records<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.2.iter().map(|record| Record {
            sequence_number: LocalSequenceNumber::new(self.0, self.1, record.sequence),
            approximate_arrival_timestamp: Time(record.arrival),
            data: Blob(record.data.clone()),
            partition_key: str::from_utf8(&record.partition_key).unwrap_or_default(),
        }))
    }
}

pub fn shard(stream: &Stream, shard: &Shard) -> Document {
    let number = |sequence| LocalSequenceNumber::new(stream.id(), shard.id, sequence).as_str().to_owned();
    document! {
        "ShardId": shard.id,
        "ParentShardId": shard.parents.first().copied(),
        "AdjacentParentShardId": shard.parents.get(1).copied(),
        "HashKeyRange": range(shard.keys),
        "SequenceNumberRange": document! {
            "StartingSequenceNumber": number(shard.opened.sequence),
            "EndingSequenceNumber": shard.closed.map(|closed| number(closed.sequence)),
        },
    }
}

/// What ListStreams tells about a stream.
pub fn stream_summary(context: &Context, stream: &Stream) -> Document {
    document! {
        "StreamName": &stream.name,
        "StreamARN": context.stream_arn(stream),
        "StreamStatus": <&str>::from(context.status(stream)),
        "StreamModeDetails": document! {"StreamMode": if stream.record.stream.is_on_demand { "ON_DEMAND" } else { "PROVISIONED" }},
        "StreamCreationTimestamp": stream.record.created,
    }
}

/// What both Describe calls tell.
pub fn stream_description(context: &Context, stream: &Stream) -> Document {
    stream_summary(context, stream).and(document! {
        "RetentionPeriodHours": stream.retention_hours(),
        "EnhancedMonitoring": Document::list([document! {"ShardLevelMetrics": Document::list(&stream.record.stream.shard_metrics)}]),
        "EncryptionType": "NONE",
    })
}

pub fn consumer(context: &Context, stream: &Stream, name: &str, consumer: &Consumer) -> Document {
    document! {
        "ConsumerName": name,
        "ConsumerARN": context.consumer_arn(stream, name, consumer),
        "ConsumerStatus": if context.is_new(consumer.created) { "CREATING" } else { "ACTIVE" },
        "ConsumerCreationTimestamp": consumer.created,
    }
}

pub fn tags<'a>(tags: impl IntoIterator<Item = <&'a Tags as IntoIterator>::Item>) -> Document {
    Document::list(tags.into_iter().map(|(key, value)| document! {"Key": key, "Value": value}))
}

fn range(keys: HashRange) -> Document {
    document! {"StartingHashKey": keys.first.to_string(), "EndingHashKey": keys.last.to_string()}
}

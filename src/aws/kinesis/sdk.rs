//! The Kinesis calls, made through AWS's SDK.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput;
use aws_sdk_kinesis::primitives::{Blob, DateTime};
use aws_sdk_kinesis::types::SubscribeToShardEventStream::SubscribeToShardEvent;
use aws_sdk_kinesis::types::{
    ConsumerStatus, EncryptionType, PutRecordsRequestEntry, RecordDistributionStrategy, ShardIteratorType,
    StartingPosition, StreamMode,
};
use aws_sdk_kinesis::{Client, types};
use futures_util::stream;

use super::clock::FollowClock;
use super::{
    Events, Facts, Identity, Kinesis, ListedShard, Page, PutEntry, Result, Service, ShardRecord, StartAt, Stream,
    StreamCalls,
};
use crate::aws::error::conclude;
use crate::aws::{AwsError, Kind};
use crate::clock::Clock;
use crate::format::DEFAULT_RECORD_BYTES;
use crate::layout::{HashKey, HashRange};
use crate::types::{SequenceNumber, ShardId, Timestamp};

#[derive(Clone)]
pub struct Sdk {
    control: Client,
    /// Never retries: the gateway must know how many times a put may have landed.
    data: Client,
}

#[derive(Clone)]
struct SdkStream {
    kinesis: Sdk,
    name: String,
}

impl StartAt {
    fn parts(&self) -> (ShardIteratorType, Option<String>, Option<DateTime>) {
        match self {
            Self::Oldest => (ShardIteratorType::TrimHorizon, None, None),
            Self::Time(time) => (ShardIteratorType::AtTimestamp, None, Some(DateTime::from_secs(time.0 / 1000))),
            Self::At(sequence) => (ShardIteratorType::AtSequenceNumber, Some(sequence.0.clone()), None),
            Self::After(sequence) => (ShardIteratorType::AfterSequenceNumber, Some(sequence.0.clone()), None),
        }
    }
}

impl Sdk {
    /// `follower` is a clock to keep in step with the server's, if that is a rehearsal.
    pub fn connect(config: &SdkConfig, endpoint: Option<&str>, follower: Option<Clock>) -> Kinesis {
        let mut builder = aws_sdk_kinesis::config::Builder::from(config);
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        if let Some(clock) = follower {
            builder = builder.interceptor(FollowClock(clock));
        }
        let data = Client::from_conf(builder.clone().retry_config(RetryConfig::disabled()).build());
        Arc::new(Self { control: Client::from_conf(builder.build()), data })
    }
}

#[async_trait]
impl Service for Sdk {
    fn stream(&self, name: &str) -> Stream {
        Stream { name: name.into(), calls: Arc::new(SdkStream { kinesis: self.clone(), name: name.into() }) }
    }

    async fn check_reachable(&self) -> Result<()> {
        match conclude("kinesis:ListStreams", "*", self.control.list_streams().limit(1).send().await) {
            Err(error) if !matches!(error.kind, Kind::Denied | Kind::Throttled) => Err(error),
            _ => Ok(()),
        }
    }

    async fn list_streams(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        loop {
            let request = self.control.list_streams().set_exclusive_start_stream_name(names.last().cloned());
            let reply = conclude("kinesis:ListStreams", "*", request.send().await)?;
            let is_last = !reply.has_more_streams || reply.stream_names.is_empty();
            names.extend(reply.stream_names);
            if is_last {
                return Ok(names);
            }
        }
    }
}

#[async_trait]
impl StreamCalls for SdkStream {
    async fn describe(&self) -> Result<Option<Facts>> {
        let reply = self.kinesis.control.describe_stream_summary().stream_name(&self.name).send().await;
        let summary = match self.name("DescribeStreamSummary", reply) {
            Err(error) if error.kind == Kind::NotFound => return Ok(None),
            reply => reply?.stream_description_summary.ok_or_else(|| self.odd("DescribeStreamSummary", "nothing"))?,
        };
        Ok(Some(Facts {
            identity: Identity { arn: summary.stream_arn, created: timestamp(summary.stream_creation_timestamp) },
            status: summary.stream_status,
            retention: Duration::from_hours(summary.retention_period_hours.max(1) as u64),
            max_record_bytes: DEFAULT_RECORD_BYTES
                .max(summary.max_record_size_in_kib.unwrap_or(0).max(0) as usize * 1024),
            is_on_demand: summary.stream_mode_details.is_some_and(|mode| mode.stream_mode == StreamMode::OnDemand),
            is_encrypted: summary.encryption_type == Some(EncryptionType::Kms),
            ignores_hash_keys: summary.record_distribution_strategy == Some(RecordDistributionStrategy::Auto),
        }))
    }

    async fn create(&self, shards: u32) -> Result<()> {
        let request = self.kinesis.control.create_stream().stream_name(&self.name).shard_count(shards as i32);
        self.name("CreateStream", request.send().await).map(drop)
    }

    async fn delete(&self) -> Result<()> {
        let request = self.kinesis.control.delete_stream().stream_name(&self.name).enforce_consumer_deletion(true);
        self.name("DeleteStream", request.send().await).map(drop)
    }

    async fn change_retention(&self, from: Duration, to: Duration) -> Result<()> {
        let (client, hours) = (&self.kinesis.control, (to.as_secs() / 3600) as i32);
        match to.cmp(&from) {
            Ordering::Equal => Ok(()),
            Ordering::Greater => {
                let request = client.increase_stream_retention_period().stream_name(&self.name);
                self.name("IncreaseStreamRetentionPeriod", request.retention_period_hours(hours).send().await).map(drop)
            }
            Ordering::Less => {
                let request = client.decrease_stream_retention_period().stream_name(&self.name);
                self.name("DecreaseStreamRetentionPeriod", request.retention_period_hours(hours).send().await).map(drop)
            }
        }
    }

    async fn split(&self, shard: ShardId, at: HashKey) -> Result<()> {
        let request = self.kinesis.control.split_shard().stream_name(&self.name).shard_to_split(shard.to_string());
        self.name("SplitShard", request.new_starting_hash_key(at.to_string()).send().await).map(drop)
    }

    async fn list_shards(&self) -> Result<Vec<ListedShard>> {
        let read = |shard: &types::Shard| {
            let range = shard.hash_key_range()?;
            Some(ListedShard {
                id: ShardId::parse(shard.shard_id())?,
                keys: HashRange::new(range.starting_hash_key().parse().ok()?, range.ending_hash_key().parse().ok()?),
                is_open: shard.sequence_number_range()?.ending_sequence_number().is_none(),
            })
        };
        let (mut shards, mut request) = (Vec::new(), self.kinesis.control.list_shards().stream_name(&self.name));
        loop {
            let reply = self.name("ListShards", request.send().await)?;
            for shard in reply.shards() {
                shards.push(read(shard).ok_or_else(|| self.odd("ListShards", "a malformed shard"))?);
            }
            match reply.next_token {
                // AWS refuses a stream name beside a token.
                Some(token) => request = self.kinesis.control.list_shards().next_token(token),
                None => break,
            }
        }
        shards.sort_unstable_by_key(|shard| shard.id);
        Ok(shards)
    }

    async fn put(&self, entries: Vec<PutEntry>) -> Result<Vec<Result<Option<ShardId>>>> {
        let count = entries.len();
        let build = |entry: PutEntry| {
            (PutRecordsRequestEntry::builder().partition_key(entry.partition_key).data(Blob::new(entry.data)))
                .set_explicit_hash_key(entry.hash_key.map(|key| key.to_string()))
                .build()
                .expect("an entry needs only its data")
        };
        let request = self.kinesis.data.put_records().stream_name(&self.name);
        let reply =
            self.name("PutRecords", request.set_records(Some(entries.into_iter().map(build).collect())).send().await)?;
        if reply.records.len() != count {
            return Err(self.odd("PutRecords", "another number of results than entries"));
        }
        let outcome = |result: types::PutRecordsResultEntry| match result.error_code() {
            None => Ok(result.shard_id().and_then(ShardId::parse)),
            Some(code) => Err(AwsError {
                kind: Kind::of_code(code).unwrap_or(Kind::Unknown),
                message: format!(
                    "kinesis:PutRecords on '{}' failed: {code}: {}",
                    self.name,
                    result.error_message().unwrap_or_default()
                ),
            }),
        };
        Ok(reply.records.into_iter().map(outcome).collect())
    }

    async fn iterator(&self, shard: ShardId, start: &StartAt) -> Result<String> {
        let request = self.kinesis.data.get_shard_iterator().stream_name(&self.name).shard_id(shard.to_string());
        let (kind, sequence, time) = start.parts();
        let request = request.shard_iterator_type(kind).set_starting_sequence_number(sequence).set_timestamp(time);
        let iterator = self.name("GetShardIterator", request.send().await)?.shard_iterator;
        iterator.ok_or_else(|| self.odd("GetShardIterator", "no iterator"))
    }

    async fn read(&self, iterator: &mut String, limit: usize) -> Result<Page> {
        let request = self.kinesis.data.get_records().shard_iterator(&*iterator).limit(limit as i32);
        let reply = self.name("GetRecords", request.send().await)?;
        let records = self.records("GetRecords", reply.records)?;
        let is_last = reply.next_shard_iterator.map(|next| *iterator = next).is_none();
        Ok(Page { records, behind: behind(reply.millis_behind_latest.unwrap_or(0)), is_last })
    }

    async fn encrypt(&self, key: &str) -> Result<()> {
        let request = self.kinesis.control.start_stream_encryption().stream_name(&self.name);
        self.name("StartStreamEncryption", request.encryption_type(EncryptionType::Kms).key_id(key).send().await)
            .map(drop)
    }

    async fn describe_consumer(&self, stream_arn: &str, name: &str) -> Result<Option<String>> {
        let request = self.kinesis.control.describe_stream_consumer().stream_arn(stream_arn).consumer_name(name);
        let consumer = self.name("DescribeStreamConsumer", request.send().await)?.consumer_description;
        Ok(consumer
            .filter(|consumer| consumer.consumer_status == ConsumerStatus::Active)
            .map(|consumer| consumer.consumer_arn))
    }

    async fn register_consumer(&self, stream_arn: &str, name: &str) -> Result<()> {
        let request = self.kinesis.control.register_stream_consumer().stream_arn(stream_arn).consumer_name(name);
        match self.name("RegisterStreamConsumer", request.send().await) {
            Err(error) if error.kind != Kind::InUse => Err(error),
            _ => Ok(()),
        }
    }

    async fn subscribe(&self, consumer_arn: &str, shard: ShardId, start: &StartAt) -> Result<Events> {
        let (kind, sequence, time) = start.parts();
        let position = StartingPosition::builder().r#type(kind).set_sequence_number(sequence).set_timestamp(time);
        let request = (self.kinesis.data.subscribe_to_shard().consumer_arn(consumer_arn).shard_id(shard.to_string()))
            .starting_position(position.build().expect("a position needs only its type"));
        let subscription = (self.clone(), self.name("SubscribeToShard", request.send().await)?);
        Ok(Box::pin(stream::try_unfold(subscription, async |(stream, mut output)| {
            Ok(stream.next_event(&mut output).await?.map(|event| (event, (stream, output))))
        })))
    }
}

impl SdkStream {
    async fn next_event(&self, output: &mut SubscribeToShardOutput) -> Result<Option<(Page, Option<SequenceNumber>)>> {
        loop {
            let received = output.event_stream.recv().await;
            match received.map_err(|error| AwsError::named("kinesis:SubscribeToShard", &self.name, &error, false))? {
                None => return Ok(None),
                Some(SubscribeToShardEvent(event)) => {
                    // The SDK turns a missing continuation into an empty one, so only the children tell of the end.
                    let is_last = !event.child_shards().is_empty();
                    let continuation = Some(event.continuation_sequence_number).filter(|number| !number.is_empty());
                    let records = self.records("SubscribeToShard", event.records)?;
                    return Ok(Some((
                        Page { records, behind: behind(event.millis_behind_latest), is_last },
                        continuation.map(SequenceNumber),
                    )));
                }
                Some(_) => {}
            }
        }
    }

    fn records(&self, action: &str, records: Vec<types::Record>) -> Result<Vec<ShardRecord>> {
        let read = |record: types::Record| {
            Some(ShardRecord {
                sequence: SequenceNumber(record.sequence_number),
                arrival: timestamp(record.approximate_arrival_timestamp?),
                partition_key: record.partition_key,
                data: record.data.into_inner().into(),
            })
        };
        records
            .into_iter()
            .map(read)
            .collect::<Option<_>>()
            .ok_or_else(|| self.odd(action, "a record with no arrival time"))
    }

    fn name<T, E>(&self, action: &str, result: std::result::Result<T, SdkError<E>>) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        conclude(&format!("kinesis:{action}"), &self.name, result)
    }

    fn odd(&self, action: &str, what: &str) -> AwsError {
        AwsError::odd_reply(&format!("kinesis:{action}"), &self.name, what)
    }
}

/// JSON carries fractional seconds, which may fall just short of the millisecond they stand for.
fn timestamp(time: DateTime) -> Timestamp {
    Timestamp(((time.as_nanos() + 500_000) / 1_000_000) as i64)
}

fn behind(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

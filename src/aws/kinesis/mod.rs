//! The Kinesis calls that the gateway makes.

mod clock;
mod fan_out;

use std::cmp::Ordering;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::primitives::{Blob, DateTime};
use aws_sdk_kinesis::types::{
    PutRecordsRequestEntry, RecordDistributionStrategy, ShardIteratorType, StreamMode, StreamStatus,
};
use aws_sdk_kinesis::{Client, types};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::clock::FollowClock;
use super::error::conclude;
use super::{AwsError, Kind};
use crate::clock::Clock;
use crate::format::DEFAULT_RECORD_BYTES;
use crate::layout::{HashKey, HashRange};
use crate::types::{SequenceNumber, ShardId, Timestamp};

pub const MAX_PAGE_RECORDS: usize = 10_000;

type Result<T> = std::result::Result<T, AwsError>;

#[derive(Debug, Clone)]
pub struct Kinesis {
    control: Client,
    /// Never retries: the gateway must know how many times a put may have landed.
    data: Client,
}

/// One stream, by name.
#[derive(Debug, Clone)]
pub struct Stream {
    kinesis: Kinesis,
    pub name: String,
}

/// What tells a stream from an earlier or later one of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub arn: String,
    pub created: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Facts {
    pub identity: Identity,
    pub status: StreamStatus,
    pub retention: Duration,
    pub max_record_bytes: usize,
    pub is_on_demand: bool,
    /// The stream places records as it likes, whatever their hash key.
    pub ignores_hash_keys: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedShard {
    pub id: ShardId,
    pub keys: HashRange,
    pub is_open: bool,
}

#[derive(Debug, Clone)]
pub struct ShardRecord {
    pub sequence: SequenceNumber,
    pub arrival: Timestamp,
    pub partition_key: Option<String>,
    pub data: Bytes,
}

#[derive(Debug, Clone)]
pub enum StartAt {
    Oldest,
    Time(Timestamp),
    At(SequenceNumber),
    After(SequenceNumber),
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

#[derive(Debug)]
pub struct Page {
    pub records: Vec<ShardRecord>,
    /// How far the page's end is from the shard's tip.
    pub behind: Duration,
    /// The shard is closed, and this is its last page.
    pub is_last: bool,
}

impl Page {
    /// An empty page is not the tip: only the distance tells.
    pub fn is_at_tip(&self) -> bool {
        self.behind.is_zero() && !self.is_last && self.records.len() < MAX_PAGE_RECORDS
    }
}

#[derive(Debug)]
pub struct PutEntry {
    pub partition_key: String,
    pub hash_key: Option<HashKey>,
    pub data: Vec<u8>,
}

impl Kinesis {
    /// `follower` is a clock to keep in step with the server's, if that is a rehearsal.
    pub fn new(config: &SdkConfig, endpoint: Option<&str>, follower: Option<Clock>) -> Self {
        let mut builder = aws_sdk_kinesis::config::Builder::from(config);
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        if let Some(clock) = follower {
            builder = builder.interceptor(FollowClock(clock));
        }
        let data = Client::from_conf(builder.clone().retry_config(RetryConfig::disabled()).build());
        Self { control: Client::from_conf(builder.build()), data }
    }

    pub fn stream(&self, name: &str) -> Stream {
        Stream { kinesis: self.clone(), name: name.into() }
    }

    /// Listing is needed only for patterns, but even a refusal shows that Kinesis can be reached.
    pub async fn check_reachable(&self) -> Result<()> {
        match conclude("kinesis:ListStreams", "*", self.control.list_streams().limit(1).send().await) {
            Err(error) if !matches!(error.kind, Kind::Denied | Kind::Throttled) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn list_streams(&self) -> Result<Vec<String>> {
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

impl Stream {
    /// None if the stream does not exist.
    pub async fn describe(&self) -> Result<Option<Facts>> {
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
            ignores_hash_keys: summary.record_distribution_strategy == Some(RecordDistributionStrategy::Auto),
        }))
    }

    pub async fn create(&self, shards: u32) -> Result<()> {
        let request = self.kinesis.control.create_stream().stream_name(&self.name).shard_count(shards as i32);
        self.name("CreateStream", request.send().await).map(drop)
    }

    pub async fn delete(&self) -> Result<()> {
        let request = self.kinesis.control.delete_stream().stream_name(&self.name).enforce_consumer_deletion(true);
        self.name("DeleteStream", request.send().await).map(drop)
    }

    pub async fn change_retention(&self, from: Duration, to: Duration) -> Result<()> {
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

    pub async fn split(&self, shard: ShardId, at: HashKey) -> Result<()> {
        let request = self.kinesis.control.split_shard().stream_name(&self.name).shard_to_split(shard.to_string());
        self.name("SplitShard", request.new_starting_hash_key(at.to_string()).send().await).map(drop)
    }

    /// Every shard that has not expired, in order of id.
    pub async fn list_shards(&self) -> Result<Vec<ListedShard>> {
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

    /// For each entry, the shard that stored it or why none is known to have.
    pub async fn put(&self, entries: Vec<PutEntry>) -> Result<Vec<Result<Option<ShardId>>>> {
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

    pub async fn iterator(&self, shard: ShardId, start: &StartAt) -> Result<String> {
        let request = self.kinesis.data.get_shard_iterator().stream_name(&self.name).shard_id(shard.to_string());
        let (kind, sequence, time) = start.parts();
        let request = request.shard_iterator_type(kind).set_starting_sequence_number(sequence).set_timestamp(time);
        let iterator = self.name("GetShardIterator", request.send().await)?.shard_iterator;
        iterator.ok_or_else(|| self.odd("GetShardIterator", "no iterator"))
    }

    /// Reads a page, and moves `iterator` past it.
    pub async fn read(&self, iterator: &mut String, limit: usize) -> Result<Page> {
        let request = self.kinesis.data.get_records().shard_iterator(&*iterator).limit(limit as i32);
        let reply = self.name("GetRecords", request.send().await)?;
        let records = self.records("GetRecords", reply.records)?;
        let is_last = reply.next_shard_iterator.map(|next| *iterator = next).is_none();
        Ok(Page { records, behind: behind(reply.millis_behind_latest.unwrap_or(0)), is_last })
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

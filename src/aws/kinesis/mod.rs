//! The Kinesis calls that the gateway makes.

mod clock;
mod sdk;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::types::StreamStatus;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub use self::sdk::Sdk;
use super::AwsError;
use crate::layout::{HashKey, HashRange};
use crate::types::{SequenceNumber, ShardId, Timestamp};

pub const MAX_PAGE_RECORDS: usize = 10_000;

pub type Result<T> = std::result::Result<T, AwsError>;

pub type Kinesis = Arc<dyn Service>;

/// One subscription, which AWS ends after five minutes: each page, and where to resume after it.
pub type Events = BoxStream<'static, Result<(Page, Option<SequenceNumber>)>>;

#[async_trait]
pub trait Service: Send + Sync {
    fn stream(&self, name: &str) -> Stream;

    /// Listing is needed only for patterns, but even a refusal shows that Kinesis can be reached.
    async fn check_reachable(&self) -> Result<()>;

    async fn list_streams(&self) -> Result<Vec<String>>;
}

/// One stream, by name.
#[derive(Clone)]
pub struct Stream {
    pub name: String,
    pub calls: Arc<dyn StreamCalls>,
}

impl Deref for Stream {
    type Target = dyn StreamCalls;

    fn deref(&self) -> &Self::Target {
        &*self.calls
    }
}

#[async_trait]
pub trait StreamCalls: Send + Sync {
    /// None if the stream does not exist.
    async fn describe(&self) -> Result<Option<Facts>>;

    async fn create(&self, shards: u32) -> Result<()>;

    async fn delete(&self) -> Result<()>;

    async fn change_retention(&self, from: Duration, to: Duration) -> Result<()>;

    async fn encrypt(&self, key: &str) -> Result<()>;

    async fn split(&self, shard: ShardId, at: HashKey) -> Result<()>;

    /// Every shard that has not expired, in order of id.
    async fn list_shards(&self) -> Result<Vec<ListedShard>>;

    /// For each entry, the shard that stored it or why none is known to have.
    async fn put(&self, entries: Vec<PutEntry>) -> Result<Vec<Result<Option<ShardId>>>>;

    async fn iterator(&self, shard: ShardId, start: &StartAt) -> Result<String>;

    /// Reads a page, and moves `iterator` past it.
    async fn read(&self, iterator: &mut String, limit: usize) -> Result<Page>;

    /// The consumer's ARN, once it is active.
    async fn describe_consumer(&self, stream_arn: &str, name: &str) -> Result<Option<String>>;

    async fn register_consumer(&self, stream_arn: &str, name: &str) -> Result<()>;

    async fn subscribe(&self, consumer_arn: &str, shard: ShardId, start: &StartAt) -> Result<Events>;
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
    pub is_encrypted: bool,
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

//! A record on its way to a destination.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use crate::types::{Offset, PartitionId, ShardId, Timestamp};

/// What a record is taken to cost at least, so that a buffer of tiny ones is bounded too.
const MIN_WEIGHT: usize = 128;
/// There is one account, as on the Kinesis port.
const ACCOUNT: &str = "000000000000";
pub const REGION: &str = "us-east-1";

#[derive(Debug, Clone)]
pub struct Record {
    pub partition: PartitionId,
    pub offset: Offset,
    pub arrival: Timestamp,
    pub key: Bytes,
    pub data: Bytes,
    /// The memory that it holds on to.
    pub weight: usize,
}

/// A record that goes to the error prefix.
#[derive(Debug, Clone)]
pub struct Failure {
    pub record: Record,
    pub cause: Cause,
}

#[derive(Debug, Clone)]
pub struct Cause {
    /// Firehose's name for the step, which is part of the object's name.
    pub error_type: &'static str,
    pub code: &'static str,
    pub message: String,
    pub attempts: u32,
}

impl Record {
    pub fn weigh(bytes: usize) -> usize {
        bytes.max(MIN_WEIGHT)
    }

    /// A partition stands in for the shard, so that the offset can be the sequence number.
    pub fn shard(&self) -> String {
        ShardId(self.partition.0).to_string()
    }

    pub fn partition_key(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.key)
    }

    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.data)
    }

    pub fn fail(&self, cause: Cause) -> Failure {
        Failure { record: self.clone(), cause }
    }
}

impl Failure {
    /// One line of an error object.
    pub fn document(&self, topic: &str, now: Timestamp) -> String {
        let Self { record, cause } = self;
        let document = serde_json::json!({
         "attemptsMade": cause.attempts,
         "arrivalTimestamp": record.arrival,
         "errorCode": cause.code,
         "errorMessage": cause.message,
         "attemptEndingTimestamp": now,
         "rawData": record.base64(),
         "topic": topic,
         "partition": record.partition,
         "offset": record.offset,
        });
        format!("{document}\n")
    }
}

impl Cause {
    pub fn new(error_type: &'static str, code: &'static str, message: impl ToString) -> Self {
        Self { error_type, code, message: excerpt(&message.to_string()), attempts: 1 }
    }
}

/// An error may quote a whole record, or a whole reply.
pub fn excerpt(text: &str) -> String {
    text.chars().take(500).collect()
}

/// Runs of up to `count` records and about `bytes`. A larger record makes a run of its own.
pub fn runs(mut records: &[Record], count: usize, bytes: usize) -> impl Iterator<Item = &[Record]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fits = |record: &&Record| {
            total += record.data.len();
            total <= bytes
        };
        records.split_off(..records.iter().take(count).take_while(fits).count().max(1))
    })
}

pub fn stream_arn(topic: &str) -> String {
    format!("arn:aws:kinesis:{REGION}:{ACCOUNT}:stream/{topic}")
}

pub fn delivery_arn(name: &str) -> String {
    format!("arn:aws:firehose:{REGION}:{ACCOUNT}:deliverystream/{name}")
}

//! Kafka's record batch, format 2.
//!
//! The protocol crate's own codec drops repeated headers and does not bound decompression, so it
//! is not used.

mod builder;
mod compression;
mod copy;
mod marker;
mod record;
mod rewrite;
#[cfg(test)]
pub mod testing;

use bytes::Bytes;
use crc_fast::crc32_iscsi;

pub use self::builder::BatchBuilder;
pub use self::compression::{Codec, MAX_INFLATED_BYTES};
pub use self::copy::Joiner;
pub use self::marker::{Decision, is_control_header};
pub use self::record::{Cursor, Record, Records, put_nullable, put_varint};
use crate::types::{Offset, Timestamp};

pub const HEADER_BYTES: usize = 61;

/// The leading bytes that a broker fills in: base offset, length and leader epoch.
pub const PREFIX_BYTES: usize = 16;

/// The leader epoch of every partition. A log is never truncated, so it has only one.
pub const LEADER_EPOCH: i32 = 0;

const LENGTH_AT: usize = 8;
const LEADER_EPOCH_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CHECKSUM_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_OFFSET_DELTA_AT: usize = 23;
const BASE_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;
const PRODUCER_ID_AT: usize = 43;
const PRODUCER_EPOCH_AT: usize = 51;
const BASE_SEQUENCE_AT: usize = 53;
const COUNT_AT: usize = 57;

const MAGIC: u8 = 2;

/// The attribute flags all lie in the field's second byte.
const FLAGS_AT: usize = ATTRIBUTES_AT + 1;
const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is damaged: {0}")]
    Corrupt(&'static str),
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch decompresses to more than {0} bytes")]
    InflatesPast(usize),
}

/// One whole batch whose header and checksum are sound.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch(Bytes);

/// What an idempotent producer says about a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub first_sequence: i32,
}

/// A batch whose every record has been checked.
#[derive(Debug, Clone)]
pub struct ValidBatch {
    pub batch: Batch,
    /// The records, decompressed.
    pub records: Bytes,
    pub min_timestamp: Timestamp,
}

impl Batch {
    /// The producer of a transactional batch, going by its header alone.
    pub fn transactional_producer(bytes: Bytes) -> Option<ProducerStamp> {
        Self::framed(bytes).ok().filter(Self::is_transactional)?.producer()
    }

    fn framed(bytes: Bytes) -> Result<Self, BatchError> {
        if bytes.get(MAGIC_AT).is_some_and(|&magic| magic != MAGIC) {
            return Err(BatchError::Invalid("only record format 2 (Kafka 0.11 and later) is supported"));
        }
        if bytes.len() < HEADER_BYTES {
            return Err(BatchError::Corrupt("it is shorter than a batch header"));
        }
        let batch = Self(bytes);
        let length = u32::from_be_bytes(batch.field(LENGTH_AT)) as usize + LEADER_EPOCH_AT;
        if length > batch.0.len() || length < HEADER_BYTES {
            return Err(BatchError::Corrupt("its length field is wrong"));
        }
        if length < batch.0.len() {
            return Err(BatchError::Invalid("a partition takes exactly one batch per request"));
        }
        Ok(batch)
    }

    /// Checks that `bytes` is exactly one batch, without looking at its records.
    pub fn parse(bytes: Bytes) -> Result<Self, BatchError> {
        let batch = Self::framed(bytes)?;
        batch.check_checksum()?;
        let count = i32::from_be_bytes(batch.field(COUNT_AT));
        if count < 1 || count - 1 != i32::from_be_bytes(batch.field(LAST_OFFSET_DELTA_AT)) {
            return Err(BatchError::Invalid("its record count and last offset disagree"));
        }
        if batch.producer().is_some_and(|producer| producer.first_sequence < 0) && !batch.is_control() {
            return Err(BatchError::Invalid("it has a producer id but no sequence number"));
        }
        Ok(batch)
    }

    /// Takes the next batch, and its first offset, off the records of a fetch reply. The last may be cut short.
    pub fn split_served(records: &mut Bytes) -> Result<Option<(Offset, Self)>, BatchError> {
        let length = records
            .get(LENGTH_AT..)
            .and_then(|rest| rest.first_chunk())
            .map(|length| u32::from_be_bytes(*length) as usize + LEADER_EPOCH_AT);
        let Some(length) = length.filter(|&length| length <= records.len()) else { return Ok(None) };
        let batch = Self::framed(records.split_to(length))?;
        batch.check_checksum()?;
        let base = i64::from_be_bytes(batch.field(0));
        match (0..1 << 62).contains(&base) && i32::from_be_bytes(batch.field(LAST_OFFSET_DELTA_AT)) >= 0 {
            true => Ok(Some((Offset(base), batch))),
            false => Err(BatchError::Invalid("its offsets are out of range")),
        }
    }

    fn check_checksum(&self) -> Result<(), BatchError> {
        let is_sound = u32::from_be_bytes(self.field(CHECKSUM_AT)) == crc32_iscsi(&self.0[ATTRIBUTES_AT..]);
        is_sound.then_some(()).ok_or(BatchError::Corrupt("its checksum is wrong"))
    }

    /// For bytes that a log has checked against its own checksum. Compaction may have thinned their records.
    pub fn from_log(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// Puts the length and the checksum right, and then parses.
    pub fn resealed(mut bytes: Vec<u8>) -> Option<Self> {
        (bytes.len() >= HEADER_BYTES).then(|| seal(&mut bytes))?;
        Self::parse(bytes.into()).ok()
    }

    /// Completes a header followed by uncompressed records, whatever codec the header names.
    pub fn from_uncompressed(mut bytes: Vec<u8>) -> Result<Self, BatchError> {
        if bytes.len() >= HEADER_BYTES {
            bytes[FLAGS_AT] &= !CODEC_MASK;
            seal(&mut bytes);
        }
        Self::parse(bytes.into())
    }

    /// Checks every record, and corrects the header's maximum timestamp as Kafka does.
    pub fn validate(&self, max_inflated_bytes: usize) -> Result<ValidBatch, BatchError> {
        if self.delete_horizon().is_some() {
            return Err(BatchError::Invalid("only compaction may set a delete horizon"));
        }
        let records = self.inflate(max_inflated_bytes)?;
        let (mut count, mut min_delta, mut max_delta) = (0, i64::MAX, i64::MIN);
        for record in Records::new(&records) {
            let record = record?;
            if record.offset_delta != count {
                return Err(BatchError::Invalid("its records are not numbered consecutively"));
            }
            record.check_headers()?;
            min_delta = min_delta.min(record.timestamp_delta);
            max_delta = max_delta.max(record.timestamp_delta);
            count += 1;
        }
        if count != i64::from(self.count()) {
            return Err(BatchError::Invalid("it holds another number of records than its header says"));
        }
        let timestamp = |delta: i64| {
            let sum = self.base_timestamp().0.checked_add(delta);
            sum.map(Timestamp).ok_or(BatchError::Invalid("a timestamp overflows"))
        };
        let (min_timestamp, max_timestamp) = (timestamp(min_delta)?, timestamp(max_delta)?);
        let batch = match max_timestamp == self.max_timestamp() && self.log_append_time().is_none() {
            true => self.clone(),
            false => self.restamped(max_timestamp, 0),
        };
        Ok(ValidBatch { batch, records, min_timestamp })
    }

    /// The batch's records, decompressed.
    pub fn inflate(&self, max_bytes: usize) -> Result<Bytes, BatchError> {
        self.codec()?.inflate(self.0.slice(HEADER_BYTES..), max_bytes)
    }

    /// The same batch, with `time` standing in for all of its records' timestamps.
    pub fn with_log_append_time(&self, time: Timestamp) -> Self {
        self.restamped(time, LOG_APPEND_TIME)
    }

    /// The first [`PREFIX_BYTES`] as they are served once the batch starts at `offset`.
    pub fn prefix_at(&self, offset: Offset) -> [u8; PREFIX_BYTES] {
        let mut prefix = self.field(0);
        put(&mut prefix, 0, offset.0.to_be_bytes());
        put(&mut prefix, LEADER_EPOCH_AT, LEADER_EPOCH.to_be_bytes());
        prefix
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn count(&self) -> u32 {
        u32::from_be_bytes(self.field(COUNT_AT))
    }

    /// How many offsets the batch covers. After compaction that is more than it has records.
    pub fn span(&self) -> u32 {
        u32::from_be_bytes(self.field(LAST_OFFSET_DELTA_AT)) + 1
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::from_id(self.0[FLAGS_AT] & CODEC_MASK)
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(MAX_TIMESTAMP_AT)))
    }

    pub fn log_append_time(&self) -> Option<Timestamp> {
        (self.0[FLAGS_AT] & LOG_APPEND_TIME != 0).then(|| self.max_timestamp())
    }

    /// The timestamp that consumers see on one of this batch's records.
    pub fn timestamp_of(&self, record: &Record<'_>) -> Timestamp {
        self.log_append_time().unwrap_or(Timestamp(self.base_timestamp().0.wrapping_add(record.timestamp_delta)))
    }

    pub fn is_transactional(&self) -> bool {
        self.0[FLAGS_AT] & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        is_control_header(&self.0)
    }

    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = i64::from_be_bytes(self.field(PRODUCER_ID_AT));
        (id >= 0).then(|| ProducerStamp {
            id,
            epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH_AT)),
            first_sequence: i32::from_be_bytes(self.field(BASE_SEQUENCE_AT)),
        })
    }

    fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(self.field(BASE_TIMESTAMP_AT)))
    }

    fn restamped(&self, max_timestamp: Timestamp, time_flag: u8) -> Self {
        let mut bytes = self.0.to_vec();
        bytes[FLAGS_AT] = bytes[FLAGS_AT] & !LOG_APPEND_TIME | time_flag;
        put(&mut bytes, MAX_TIMESTAMP_AT, max_timestamp.0.to_be_bytes());
        seal(&mut bytes);
        Self(bytes.into())
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a batch is at least a header long")
    }
}

/// Fills in the length and the checksum.
fn seal(bytes: &mut [u8]) {
    put(bytes, LENGTH_AT, ((bytes.len() - LEADER_EPOCH_AT) as u32).to_be_bytes());
    put(bytes, CHECKSUM_AT, crc32_iscsi(&bytes[ATTRIBUTES_AT..]).to_be_bytes());
}

fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

#[cfg(test)]
mod tests;

//! Builds the batches through which Kafka consumers see native Kinesis records.

use super::{
    BASE_TIMESTAMP_AT, Batch, COUNT_AT, HEADER_BYTES, LAST_OFFSET_DELTA_AT, MAGIC, MAGIC_AT, MAX_TIMESTAMP_AT,
    PRODUCER_ID_AT, Record, put, seal,
};
use crate::types::Timestamp;

/// An uncompressed batch with no producer, whose records share one timestamp.
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u32,
}

impl BatchBuilder {
    pub fn new(timestamp: Timestamp) -> Self {
        Self { bytes: Self::header(timestamp), count: 0 }
    }

    pub(super) fn header(timestamp: Timestamp) -> Vec<u8> {
        let mut bytes = vec![0; HEADER_BYTES];
        bytes[MAGIC_AT] = MAGIC;
        put(&mut bytes, BASE_TIMESTAMP_AT, timestamp.0.to_be_bytes());
        put(&mut bytes, MAX_TIMESTAMP_AT, timestamp.0.to_be_bytes());
        // Producer id, epoch and sequence are all -1.
        bytes[PRODUCER_ID_AT..COUNT_AT].fill(0xff);
        bytes
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: &[u8]) {
        let offset_delta = self.count.into();
        Record { timestamp_delta: 0, offset_delta, key, value: Some(value), headers: Record::NO_HEADERS }
            .write_to(&mut self.bytes);
        self.count += 1;
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// # Panics
    /// If no record was pushed.
    pub fn finish(mut self) -> Batch {
        let last_offset_delta = self.count.checked_sub(1).expect("a batch holds at least one record");
        put(&mut self.bytes, LAST_OFFSET_DELTA_AT, last_offset_delta.to_be_bytes());
        put(&mut self.bytes, COUNT_AT, self.count.to_be_bytes());
        seal(&mut self.bytes);
        Batch(self.bytes.into())
    }
}

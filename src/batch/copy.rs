//! The forms that a batch takes on its way to another cluster.

use super::*;

/// Joins the records of several batches into one, with their timestamps as consumers saw them.
pub struct Joiner {
    codec: Codec,
    records: Vec<u8>,
    count: u32,
    base: Option<Timestamp>,
    latest: Timestamp,
}

impl Batch {
    /// Whether a producer could have sent these very bytes.
    pub fn is_as_produced(&self) -> bool {
        self.count() == self.span() && self.0[FLAGS_AT] & (LOG_APPEND_TIME | DELETE_HORIZON) == 0
    }

    /// The same records, from another producer and outside any transaction.
    pub fn stamped(&self, stamp: ProducerStamp) -> Self {
        let mut bytes = self.0.to_vec();
        bytes[FLAGS_AT] &= !TRANSACTIONAL;
        put(&mut bytes, 0, 0i64.to_be_bytes());
        put(&mut bytes, LEADER_EPOCH_AT, (-1i32).to_be_bytes());
        put(&mut bytes, PRODUCER_ID_AT, stamp.id.to_be_bytes());
        put(&mut bytes, PRODUCER_EPOCH_AT, stamp.epoch.to_be_bytes());
        put(&mut bytes, BASE_SEQUENCE_AT, stamp.first_sequence.to_be_bytes());
        seal(&mut bytes);
        Self(bytes.into())
    }
}

impl Joiner {
    pub fn new(codec: Codec) -> Self {
        Self { codec, records: Vec::new(), count: 0, base: None, latest: Timestamp::NONE }
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// Before compression.
    pub fn size_bytes(&self) -> usize {
        self.records.len()
    }

    pub fn push(&mut self, record: &Record<'_>, timestamp: Timestamp) {
        let timestamp_delta = timestamp.0.wrapping_sub(self.base.get_or_insert(timestamp).0);
        Record { timestamp_delta, offset_delta: self.count.into(), ..*record }.write_to(&mut self.records);
        (self.count, self.latest) = (self.count + 1, self.latest.max(timestamp));
    }

    /// None if no record was pushed.
    pub fn finish(self) -> Option<Batch> {
        let mut bytes = BatchBuilder::header(self.base?);
        bytes[FLAGS_AT] = self.codec as u8;
        put(&mut bytes, MAX_TIMESTAMP_AT, self.latest.0.to_be_bytes());
        put(&mut bytes, LAST_OFFSET_DELTA_AT, (self.count - 1).to_be_bytes());
        put(&mut bytes, COUNT_AT, self.count.to_be_bytes());
        self.codec.deflate(&self.records, &mut bytes).expect("compressing into memory cannot fail");
        seal(&mut bytes);
        Some(Batch(bytes.into()))
    }
}

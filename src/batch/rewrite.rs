//! The forms that a batch takes once its transaction is settled, or compaction has thinned it.

use super::{
    BASE_TIMESTAMP_AT, Batch, BatchBuilder, BatchError, COUNT_AT, DELETE_HORIZON, FLAGS_AT, HEADER_BYTES,
    LAST_OFFSET_DELTA_AT, MAX_TIMESTAMP_AT, Record, TRANSACTIONAL, put, seal,
};
use crate::types::Timestamp;

impl Batch {
    /// No records, over `span` offsets. It carries a consumer past offsets whose records are gone.
    pub fn empty(span: u32) -> Self {
        let mut bytes = BatchBuilder::header(Timestamp::NONE);
        put(&mut bytes, LAST_OFFSET_DELTA_AT, (span - 1).to_be_bytes());
        seal(&mut bytes);
        Self(bytes.into())
    }

    /// A committed batch as one that was never in a transaction, and so needs no marker.
    pub fn settled(&self) -> Self {
        if !self.is_transactional() {
            return self.clone();
        }
        let mut bytes = self.0.to_vec();
        bytes[FLAGS_AT] &= !TRANSACTIONAL;
        seal(&mut bytes);
        Self(bytes.into())
    }

    /// When the batch's tombstones may go, once compaction has decided that.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        (self.0[FLAGS_AT] & DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    /// The same offsets and codec, with only `kept`, of which there is at least one.
    pub fn thinned(&self, kept: &[Record<'_>], delete_horizon: Option<Timestamp>) -> Result<Self, BatchError> {
        let (mut bytes, mut records) = (self.0[..HEADER_BYTES].to_vec(), Vec::new());
        // As in Kafka, the horizon takes the place of the base timestamp.
        let base = delete_horizon.unwrap_or(self.base_timestamp());
        let shift = self.base_timestamp().0.wrapping_sub(base.0);
        for record in kept {
            Record { timestamp_delta: record.timestamp_delta.wrapping_add(shift), ..*record }.write_to(&mut records);
        }
        let latest = kept.iter().map(|record| self.timestamp_of(record)).max().unwrap_or(Timestamp::NONE);
        bytes[FLAGS_AT] = bytes[FLAGS_AT] & !DELETE_HORIZON | delete_horizon.map_or(0, |_| DELETE_HORIZON);
        put(&mut bytes, BASE_TIMESTAMP_AT, base.0.to_be_bytes());
        put(&mut bytes, MAX_TIMESTAMP_AT, latest.0.to_be_bytes());
        put(&mut bytes, COUNT_AT, (kept.len() as u32).to_be_bytes());
        self.codec()?.deflate(&records, &mut bytes).expect("compressing into memory cannot fail");
        seal(&mut bytes);
        Ok(Self(bytes.into()))
    }
}

//! The `plain` format: one bare Kinesis record for each Kafka record, routed by its key.

use bytes::Bytes;

use super::{as_partition_key, partition_key};
use crate::batch::{Record, Records, ValidBatch};
use crate::error::{Error, Result};
use crate::types::PartitionId;

/// A record with no key gets this and sixteen random hex digits, and reads back with no key.
const STAND_IN_PREFIX: &str = "shardgate-no-key-";
const STAND_IN_DIGITS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plain {
    /// Only one record of a key is in flight at a time.
    pub is_ordered: bool,
    /// What a bare record cannot carry is dropped, not refused.
    pub is_lossy: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BareRecord {
    pub partition_key: String,
    pub data: Bytes,
}

impl Plain {
    /// Refuses the whole batch if one of its records cannot be carried.
    pub fn unpack(self, batch: &ValidBatch, max_record_bytes: usize) -> Result<Vec<BareRecord>> {
        let unpack = |record: Record<'_>| {
            if let Some(what) = lost_from(&record).filter(|_| !self.is_lossy) {
                return Err(Error::InvalidRecord(format!(
                    "format `plain` cannot carry {what}, and the mapping does not say `lossy: true`"
                )));
            }
            let partition_key = match record.key.filter(|key| !key.is_empty()) {
                Some(key) => partition_key(Some(key), PartitionId(0)).into_owned(),
                None => format!("{STAND_IN_PREFIX}{:0STAND_IN_DIGITS$x}", fastrand::u64(..)),
            };
            let data = batch.records.slice_ref(record.value.unwrap_or_default());
            match partition_key.len() + data.len() <= max_record_bytes {
                true => Ok(BareRecord { partition_key, data }),
                false => Err(super::too_large(max_record_bytes)),
            }
        };
        Records::new(&batch.records).flatten().map(unpack).collect()
    }
}

pub fn is_stand_in_key(key: &[u8]) -> bool {
    key.strip_prefix(STAND_IN_PREFIX.as_bytes())
        .is_some_and(|rest| rest.len() == STAND_IN_DIGITS && rest.iter().all(u8::is_ascii_hexdigit))
}

fn lost_from(record: &Record<'_>) -> Option<&'static str> {
    if record.headers != Record::NO_HEADERS {
        Some("headers")
    } else if record.value.is_none() {
        Some("a tombstone")
    } else if record.key.is_some_and(|key| as_partition_key(key).is_none() || is_stand_in_key(key)) {
        Some("a key that is not text of 1 to 256 characters")
    } else {
        None
    }
}

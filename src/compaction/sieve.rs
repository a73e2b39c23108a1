//! Decides which records outlive compaction. No I/O and no clock.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::batch::{Batch, Record, Records};
use crate::error::{Error, Result};
use crate::log::Stored;
use crate::types::{Offset, Timestamp};

/// What a table of 50 MB holds. A partition with more new keys takes several passes.
const MAX_KEYS: usize = 1_750_000;

pub(super) struct Sieve {
    /// Each key's latest record. A key is known by 128 bits of hash, which no client can predict.
    latest: HashMap<[u64; 2], Offset>,
    hashers: [RandomState; 2],
    /// The keys of the records below this have been noted, in this pass or an earlier one.
    pub(super) end: Offset,
    now: Timestamp,
    /// For the tombstones that this pass is the first to see.
    new_horizon: Timestamp,
}

impl Sieve {
    pub(super) fn new(start: Offset, now: Timestamp, new_horizon: Timestamp) -> Self {
        Self { latest: HashMap::new(), hashers: Default::default(), end: start, now, new_horizon }
    }

    pub(super) fn is_full(&self) -> bool {
        self.latest.len() >= MAX_KEYS
    }

    pub(super) fn note(&mut self, stored: &Stored) -> Result<()> {
        for record in Records::new(&stored.records()?).flatten() {
            if let Some(key) = record.key {
                self.latest.insert(self.hash(key), stored.entry.offset + record.offset_delta as u32);
            }
        }
        Ok(())
    }

    /// What is left of a write. A record without a key replaces nothing, and is never replaced.
    pub(super) fn sift(&self, stored: &Stored) -> Result<Option<Batch>> {
        let (batch, records) = (&stored.batch, stored.records()?);
        let is_tombstone = |record: &Record<'_>| record.key.is_some() && record.value.is_none();
        let has_expired = batch.delete_horizon().is_some_and(|horizon| horizon <= self.now);
        let is_kept = |record: &Record<'_>| {
            let latest = record.key.and_then(|key| self.latest.get(&self.hash(key)).copied());
            latest <= Some(stored.entry.offset + record.offset_delta as u32) && !(has_expired && is_tombstone(record))
        };
        let kept: Vec<_> = Records::new(&records).flatten().filter(is_kept).collect();
        // A tombstone's time starts only once what it replaced is gone.
        let horizon = (batch.delete_horizon().or((stored.entry.offset < self.end).then_some(self.new_horizon)))
            .filter(|_| kept.iter().any(is_tombstone));
        match kept.len() {
            0 => Ok(None),
            all if all == batch.count() as usize && horizon == batch.delete_horizon() => Ok(Some(batch.clone())),
            _ => batch.thinned(&kept, horizon).map(Some).map_err(|error| Error::Unreadable(error.to_string())),
        }
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}

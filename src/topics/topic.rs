//! One topic as clients see it, and the reads that work the same on every backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::settings::Settings;
use super::store::TopicStore;
use crate::batch::{MAX_INFLATED_BYTES, Records};
use crate::error::{Error, Result};
use crate::layout::Ancestor;
use crate::log::{Loaded, ReadLimit, Stored};
use crate::types::{Offset, PartitionId, Timestamp, TopicId};

const SEEK_STEP: ReadLimit = ReadLimit { bytes: 128 << 10, at_least_one: true };

pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub partitions: u32,
    pub ancestry: BTreeMap<PartitionId, Vec<Ancestor>>,
    pub settings: Settings,
    pub store: Arc<dyn TopicStore>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<PartitionId> {
        u32::try_from(index).ok().filter(|&index| index < self.partitions).map(PartitionId).ok_or(Error::UnknownTopic)
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.partitions).map(PartitionId)
    }

    /// The first record whose timestamp is at least `time`.
    pub async fn seek(&self, partition: PartitionId, time: Timestamp) -> Result<Option<(Offset, Timestamp)>> {
        let bounds = self.store.bounds(partition).await?;
        let Some(first) = self.store.skip_earlier(partition, time).await? else { return Ok(None) };
        let mut offset = first.max(bounds.start);
        while offset < bounds.end {
            let loaded = match self.load(partition, offset, SEEK_STEP).await {
                Err(Error::OffsetOutOfRange) => {
                    offset = self.store.bounds(partition).await?.start.max(offset + 1);
                    continue;
                }
                loaded => loaded?,
            };
            for stored in loaded.writes() {
                let stored = stored?;
                if let Some(found) = first_from(&stored, offset, time)? {
                    return Ok(Some(found));
                }
                offset = stored.entry.end_offset();
            }
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Reads from `offset`, waiting until the record there is at hand.
    pub async fn load(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Result<Loaded> {
        let waiter = Arc::new(Notify::new());
        loop {
            self.store.watch(partition, &waiter);
            match self.store.read(partition, offset, limit)?.extent {
                Some(extent) => return extent.load_async().await,
                None => waiter.notified().await,
            }
        }
    }
}

fn first_from(stored: &Stored, from: Offset, time: Timestamp) -> Result<Option<(Offset, Timestamp)>> {
    if stored.batch.max_timestamp() < time {
        return Ok(None);
    }
    let records = stored.batch.inflate(MAX_INFLATED_BYTES).map_err(|error| Error::Unreadable(error.to_string()))?;
    Ok(Records::new(&records)
        .flatten()
        .map(|record| (stored.entry.offset + record.offset_delta as u32, stored.batch.timestamp_of(&record)))
        .find(|&(offset, timestamp)| offset >= from && timestamp >= time))
}

//! One topic as clients see it, and the reads that work the same on every backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::settings::Settings;
use super::store::{Slice, TopicStore};
use crate::batch::Records;
use crate::cluster::{Cluster, NodeId, Slot};
use crate::error::{Error, Result};
use crate::layout::Ancestor;
use crate::log::{Loaded, ReadLimit, Stored};
use crate::sequencer::Aborted;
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
    pub fn is_internal(&self) -> bool {
        self.id == super::internal::ID
    }

    pub fn partition(&self, index: i32) -> Result<PartitionId> {
        u32::try_from(index).ok().filter(|&index| index < self.partitions).map(PartitionId).ok_or(Error::UnknownTopic)
    }

    /// None while clients have nobody to turn to.
    pub fn leader(&self, partition: PartitionId, cluster: &Cluster) -> Option<NodeId> {
        let home = (partition.0 < self.partitions).then(|| self.store.home(partition))?;
        cluster.holder(Slot::of_shard(&self.name, home.unwrap_or_default()))
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        (0..self.partitions).map(PartitionId)
    }

    /// The first record below `end` whose timestamp is at least `time`.
    pub async fn seek(
        &self,
        partition: PartitionId,
        time: Timestamp,
        end: Offset,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let Some(first) = self.store.skip_earlier(partition, time).await? else { return Ok(None) };
        let mut offset = first.max(self.store.start(partition)?);
        while offset < end {
            let (loaded, _) = match self.load(partition, offset, SEEK_STEP).await {
                Err(Error::OffsetOutOfRange) => {
                    offset = self.store.bounds(partition).await?.start.max(offset + 1);
                    continue;
                }
                loaded => loaded?,
            };
            for stored in loaded.writes() {
                if let Some(found) = first_from(&stored, offset, time)? {
                    return Ok(Some(found).filter(|&(offset, _)| offset < end));
                }
                offset = stored.entry.end_offset();
            }
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Reads from `offset`, waiting until the record there is at hand. The aborted transactions come along.
    pub async fn load(
        &self,
        partition: PartitionId,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<(Loaded, Vec<Aborted>)> {
        let waiter = Arc::new(Notify::new());
        loop {
            self.store.watch(partition, &waiter);
            let Slice { extent, aborted, .. } = self.store.read(partition, offset, limit)?;
            match extent {
                Some(extent) => return Ok((extent.load_async().await?, aborted)),
                None => waiter.notified().await,
            }
        }
    }
}

fn first_from(stored: &Stored, from: Offset, time: Timestamp) -> Result<Option<(Offset, Timestamp)>> {
    if stored.batch.max_timestamp() < time {
        return Ok(None);
    }
    let records = stored.records()?;
    Ok(Records::new(&records)
        .flatten()
        .map(|record| (stored.entry.offset + record.offset_delta as u32, stored.batch.timestamp_of(&record)))
        .find(|&(offset, timestamp)| offset >= from && timestamp >= time))
}

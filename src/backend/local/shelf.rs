//! Compaction on local disk, where a rewritten segment takes the place of the old ones in the log.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::LocalBackend;
use crate::blocking;
use crate::compaction::{Rewriter, Shelf};
use crate::error::{Error, Result};
use crate::log::SegmentSummary;
use crate::store::{Partition, Store};
use crate::topics::Topic;
use crate::trouble::Trouble;
use crate::types::{PartitionId, Timestamp};

const COMPACTION_INTERVAL: Duration = Duration::from_secs(1);

struct LocalShelf {
    store: Arc<Store>,
    partition: Arc<Partition>,
    segment_bytes: u64,
    /// An open segment that began by this time is closed.
    begun_by: Timestamp,
}

impl LocalBackend {
    pub async fn keep_compacting(self: Arc<Self>) {
        let trouble = Trouble::default();
        loop {
            tokio::time::sleep(COMPACTION_INTERVAL).await;
            for topic in self.shared.catalog.all().iter().filter(|topic| topic.settings.compaction.is_some()) {
                for partition in topic.partition_ids() {
                    match self.compact(topic, partition).await {
                        // Deletion or retention came in between.
                        Ok(()) | Err(Error::UnknownTopic | Error::OffsetOutOfRange | Error::Unavailable(_)) => {}
                        Err(error) => trouble.report(&format!("compaction of {}-{partition}", topic.name), &error),
                    }
                }
            }
        }
    }

    async fn compact(&self, topic: &Topic, partition: PartitionId) -> Result<()> {
        let now = self.shared.clock.now();
        let shelf = LocalShelf {
            store: self.shared.store.clone(),
            partition: self.topic(topic.id).ok_or(Error::UnknownTopic)?.partition(partition),
            segment_bytes: topic.settings.rolling.bytes.into(),
            begun_by: now - topic.settings.max_open_time(),
        };
        Rewriter { topic, partition, shelf: &shelf, now }.compact().await
    }
}

impl Shelf for LocalShelf {
    fn closed_segments(&self) -> Result<Vec<SegmentSummary>> {
        Ok(self.partition.log()?.close_segments(self.begun_by))
    }

    fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    fn stem(&self) -> Result<PathBuf> {
        Ok(self.partition.log()?.stem().into())
    }

    async fn replace(&self, _: PathBuf, segment: SegmentSummary) -> Result<()> {
        let (store, partition) = (self.store.clone(), self.partition.clone());
        blocking::run(move || store.replace_segments(&partition, segment)).await
    }
}

//! Saves which transactions were aborted, ahead of the mark that covers their markers.
//!
//! A replay could not work that out: a transaction's fate may lie any distance past its records.

use futures_util::future::try_join_all;

use super::marks::Mark;
use super::topic::KinesisTopic;
use crate::error::Result;
use crate::sequencer::Aborted;
use crate::state::{Expect, Key};
use crate::types::{Offset, PartitionId, TopicId};

pub(super) fn space(topic: TopicId) -> String {
    format!("aborts/{topic}")
}

impl KinesisTopic {
    pub(super) async fn saved_abort_lists(&self) -> Result<Vec<(PartitionId, Vec<Aborted>)>> {
        Ok(self.shared.state.load_all(&space(self.id)).await?.into_iter().map(|(_, item)| item.value).collect())
    }

    pub(super) fn add_abort_lists(&self, lists: Vec<(PartitionId, Vec<Aborted>)>) {
        for (partition, aborts) in lists {
            self.saved_aborts.lock().extend(aborts.last().map(|last| (partition, last.marker)));
            self.partition(partition).add_aborts(aborts);
        }
    }

    pub(super) async fn save_aborts(&self, previous: &Mark, mark: &Mark) -> Result<()> {
        let save = async |partition: PartitionId| {
            let (from, to) = (previous.state.next_offset(partition), mark.state.next_offset(partition));
            let aborts = self.partition(partition).aborts_ending_in(from, to);
            let Some(last) = aborts.last().map(|last| last.marker) else { return Ok(()) };
            self.saved_aborts.lock().insert((partition, last));
            // Another gateway may have saved a list that ends in the same marker, and begins earlier.
            let merge = |saved: Option<(PartitionId, Vec<Aborted>)>| {
                let earlier =
                    saved.into_iter().flat_map(|(_, list)| list).filter(|known| known.marker < aborts[0].marker);
                Ok((partition, earlier.chain(aborts.iter().copied()).collect::<Vec<_>>()))
            };
            self.shared.state.update(&self.aborts_key(partition, last), merge).await.map(drop)
        };
        let saves: Vec<_> = mark.state.partitions.keys().copied().map(save).collect();
        try_join_all(saves).await.map(drop)
    }

    pub(super) async fn forget_expired_aborts(&self) -> Result<()> {
        let is_expired = |&(partition, last): &(PartitionId, Offset)| last < self.partition(partition).stream_start();
        let expired: Vec<_> = self.saved_aborts.lock().iter().copied().filter(is_expired).collect();
        for (partition, last) in expired {
            self.shared.state.delete(&self.aborts_key(partition, last), Expect::Anything).await?;
            self.saved_aborts.lock().remove(&(partition, last));
        }
        Ok(())
    }

    fn aborts_key(&self, partition: PartitionId, last_marker: Offset) -> Key {
        Key::new(space(self.id), format!("{partition}/{:020}", last_marker.0))
    }
}

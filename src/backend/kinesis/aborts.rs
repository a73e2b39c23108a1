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
    pub(super) async fn load_aborts(&self) -> Result<()> {
        for (_, item) in self.shared.state.load_all::<(PartitionId, Vec<Aborted>)>(&space(self.id)).await? {
            let (partition, aborts) = item.value;
            self.saved_aborts.lock().extend(aborts.last().map(|last| (partition, last.marker)));
            self.partition(partition).add_aborts(aborts);
        }
        Ok(())
    }

    pub(super) async fn save_aborts(&self, previous: &Mark, mark: &Mark) -> Result<()> {
        let save = async |partition: PartitionId| {
            let (from, to) = (previous.state.next_offset(partition), mark.state.next_offset(partition));
            let aborts = self.partition(partition).aborts_ending_in(from, to);
            let Some(last) = aborts.last().map(|last| last.marker) else { return Ok(()) };
            self.saved_aborts.lock().insert((partition, last));
            self.shared
                .state
                .save(&self.aborts_key(partition, last), &(partition, aborts), Expect::Anything)
                .await
                .map(drop)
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

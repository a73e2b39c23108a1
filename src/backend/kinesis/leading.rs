//! Reads a shard, and so leads its partitions, for as long as this gateway holds the shard's lease.

use std::sync::atomic::Ordering;

use super::shard::Shard;
use super::{Arc, KinesisTopic, reader};
use crate::cluster::Slot;
use crate::error::Error;
use crate::topics::TopicStore;
use crate::types::{PartitionId, ShardId};

impl KinesisTopic {
    pub(super) fn slot(&self, shard: ShardId) -> Slot {
        Slot::of_shard(&self.name, shard)
    }

    pub(super) fn holds(&self, shard: &Shard) -> bool {
        self.shared.cluster.tenure(self.slot(shard.id())).is_some()
    }

    /// Whether this gateway is the one that does what the topic needs done once.
    pub(super) fn is_steward(&self) -> bool {
        self.shared.cluster.tenure(Slot::of(&self.name)).is_some()
    }

    pub(super) fn start_readers(&self) {
        for shard in self.shards().into_iter().filter(|_| self.is_published()) {
            if !shard.is_finished() && !shard.is_watched.swap(true, Ordering::AcqRel) {
                self.tasks.spawn(self.arc().follow_lease(shard));
            }
        }
    }

    async fn follow_lease(self: Arc<Self>, shard: Arc<Shard>) {
        let (cluster, slot) = (&self.shared.cluster, self.slot(shard.id()));
        let mut held = cluster.tenure(slot);
        while !shard.is_finished() {
            let Some(tenure) = held else {
                self.resign(&shard);
                held = cluster.await_change(slot, None).await;
                continue;
            };
            self.partitions_at_home_in(&shard).for_each(|id| self.partition(id).unclaim_unless_within(tenure));
            tokio::select! {
                biased;
                changed = cluster.await_change(slot, held) => held = changed,
                () = reader::run(&self, &shard, tenure) => return,
            }
            self.resign(&shard);
        }
    }

    /// Puts that are on their way may still land, so their writers are told that the outcome is unknown.
    fn resign(&self, shard: &Shard) {
        shard.trouble.clear(&self.subject(shard));
        for id in self.partitions_at_home_in(shard) {
            self.partition(id).unclaim();
            self.writer.fail(id, &Error::Elsewhere);
        }
    }

    fn partitions_at_home_in(&self, shard: &Shard) -> impl Iterator<Item = PartitionId> {
        let anchored: Vec<_> = self.binding().layout.anchored_in(shard.saved.keys).collect();
        anchored.into_iter().filter(move |&id| self.home(id) == Some(shard.id()))
    }
}

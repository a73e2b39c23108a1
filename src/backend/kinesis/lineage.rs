//! Keeps a topic in step with its stream: follows splits and merges, and makes those that growth needs.
//!
//! Two shards whose ranges overlap are ancestor and descendant, and the ancestor has the lower id. That
//! still holds when the shards between them have expired, so parent ids are not needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use aws_sdk_kinesis::types::StreamStatus;
use tokio::time::timeout;

use super::marks::{Mark, Marks};
use super::numbering::{Position, ShardState};
use super::record::SavedShard;
use super::refresh::SavedEnds;
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::aws::Kind;
use crate::aws::kinesis::ListedShard;
use crate::error::{Error, Result};
use crate::layout::{HashKey, HashRange};
use crate::state::Expect;
use crate::trouble::Trouble;
use crate::types::{Offset, PartitionId, ShardId, Timestamp};

/// An account may describe 20 streams a second.
const SETTLED_INTERVAL: Duration = Duration::from_secs(60);
const UNSETTLED_INTERVAL: Duration = Duration::from_millis(500);
const FAILING_INTERVAL: Duration = Duration::from_secs(3);

impl KinesisTopic {
    pub(super) async fn keep_following(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), format!("topic '{}'", self.name));

        loop {
            let interval = match self.reconcile().await {
                Ok(is_settled) => {
                    trouble.clear(&subject);
                    if is_settled { SETTLED_INTERVAL } else { UNSETTLED_INTERVAL }
                }
                Err(error) => {
                    trouble.report(&subject, &error);
                    FAILING_INTERVAL
                }
            };
            let _ = timeout(interval, self.lineage_changed.notified()).await;
        }
    }

    /// Drops a shard whose records have all expired, once its descendants no longer need its last mark.
    pub(super) async fn forget_if_superseded(&self, shard: &Shard) -> Result<()> {
        let shards = self.shards();
        let is_oldest =
            !shards.iter().any(|other| other.id() < shard.id() && other.saved.keys.overlaps(shard.saved.keys));
        if is_oldest && is_covered(shard, &shards) {
            self.shared.state.delete(&shard.saved.key(self.id), Expect::Anything).await?;
            self.drop_shard(shard);
            shard.marks.delete_before(u64::MAX).await?;
        }
        Ok(())
    }

    pub(super) fn drop_shard(&self, shard: &Shard) {
        self.shards.write().remove(&shard.id());
    }

    /// Returns whether there is nothing more to wait for.
    async fn reconcile(self: &Arc<Self>) -> Result<bool> {
        self.verify_stream().await?;
        self.tell_of_new_shards().await?;
        let wants_growth = || self.binding().wanted_partitions > self.binding().layout.partition_count();
        if self.is_tiled() && !wants_growth() {
            return Ok(true);
        }
        let listed = self.stream.list_shards().await?;
        let mut waiting: Vec<HashRange> = Vec::new();
        for shard in &listed {
            let known = self.shards();
            let overlapping = || known.iter().filter(|known| known.saved.keys.overlaps(shard.keys));
            if overlapping().any(|known| known.id() >= shard.id) {
                continue;
            }
            match overlapping().all(|known| known.is_finished())
                && !waiting.iter().any(|keys| keys.overlaps(shard.keys))
            {
                true => self.add_shard(shard).await?,
                false => waiting.push(shard.keys),
            }
        }
        waiting.iter().for_each(|&keys| self.poke(keys));
        let is_awaited = |shard: &Arc<Shard>| {
            !shard.is_finished() && !self.holds(shard) && waiting.iter().any(|keys| keys.overlaps(shard.saved.keys))
        };
        self.reload_shards(self.shards().into_iter().filter(is_awaited).collect()).await?;
        self.tell_of_new_shards().await?;
        if waiting.is_empty() && self.is_tiled() && wants_growth() && self.is_steward() {
            self.grow_one_step(&listed).await?;
        }
        Ok(self.is_tiled() && !wants_growth())
    }

    /// The other gateways look at a topic again when its record has been written.
    async fn tell_of_new_shards(&self) -> Result<()> {
        if self.shared.cluster.is_shared() && self.owes_news.swap(false, Ordering::AcqRel) {
            self.change_binding(|_| ()).await.inspect_err(|_| self.owes_news.store(true, Ordering::Release))?;
        }
        Ok(())
    }

    async fn add_shard(self: &Arc<Self>, listed: &ListedShard) -> Result<()> {
        let native_end = |partition| {
            self.inherited(partition).map_or(Offset(0), |mark| mark.state.partitions[&partition].sequencer.native_end())
        };
        let binding = self.change_binding(|binding| binding.layout.fit(listed.keys, native_end)).await?;
        let saved = SavedShard::new(listed.id, listed.keys, &binding.layout);
        self.owes_news.store(true, Ordering::Release);
        self.shared.state.save_once(&saved.key(self.id), saved).await?;
        self.refresh().await?;
        if binding.layout.anchored_in(listed.keys).next().is_none() {
            let (stream, id) = (&self.stream.name, listed.id);
            tracing::info!("{id} of stream '{stream}' holds no partition, so Kafka producers leave it unused");
        }
        Ok(())
    }

    pub(super) async fn open_shard(&self, saved: SavedShard, ends: SavedEnds) -> Result<()> {
        let marks = Marks::new(self.shared.state.clone(), self.id, saved.id);
        let (oldest, newest) = match ends {
            Some(ends) => ends,
            None => {
                let first = match marks.save(&self.first_mark(&saved)).await {
                    Ok(()) | Err(Error::Conflict) => marks.get(0).await?,
                    Err(error) => return Err(error),
                };
                (first.clone(), first)
            }
        };
        let shard = Shard::new(&self.shared, saved, marks, oldest.clone(), newest.clone());
        // The gateway that saved a first mark just now may have known of more partitions.
        if newest.state.partitions.keys().any(|id| id.0 >= self.binding().layout.partition_count()) {
            self.reload_binding().await?;
        }
        self.note_mark(&shard, newest);
        if oldest.number > 0 {
            self.note_oldest(&shard, oldest);
        }
        self.advance_oldest(&shard).await?;
        let (id, keys, binding) = (shard.id(), shard.saved.keys, self.binding());
        self.shards.write().insert(id, shard);
        let mut homes = self.homes.write();
        for partition in binding.layout.anchored_in(keys) {
            homes.entry(partition).and_modify(|home| *home = id.max(*home)).or_insert(id);
        }
        Ok(())
    }

    /// The last shards to have held `keys` before `child`.
    pub(super) fn parents_of(&self, keys: HashRange, child: ShardId) -> Vec<Arc<Shard>> {
        let mut ancestors = self.shards();
        ancestors.retain(|shard| shard.id() < child && shard.saved.keys.overlaps(keys));
        let is_parent = |shard: &&Arc<Shard>| {
            !ancestors.iter().any(|later| later.id() > shard.id() && later.saved.keys.overlaps(shard.saved.keys))
        };
        ancestors.iter().filter(is_parent).cloned().collect()
    }

    /// A child goes on from where its finished ancestors left its partitions.
    fn first_mark(&self, &SavedShard { id, keys, .. }: &SavedShard) -> Mark {
        let binding = self.binding();
        let parents: Vec<Arc<Mark>> = self.parents_of(keys, id).iter().map(|shard| shard.newest()).collect();
        let start = |mark: &Arc<Mark>| match mark.state.position {
            Position::From(time) => time,
            Position::After(_) => Timestamp(0),
        };
        let inherit = |id| (id, self.inherited(id).map(|mark| mark.state.partitions[&id].clone()).unwrap_or_default());
        let state = ShardState {
            position: Position::From(parents.iter().map(start).max().unwrap_or(binding.start)),
            clock: parents.iter().map(|mark| mark.state.clock).max().unwrap_or_default(),
            partitions: binding.layout.anchored_in(keys).map(inherit).collect::<BTreeMap<_, _>>(),
        };
        // A child has no record from before its last parent closed.
        let read_up_to = parents.iter().map(|mark| mark.read_up_to).max();
        let read_up_to = read_up_to.unwrap_or(binding.start.max(binding.identity.created));
        // A child that is found late may have lost records under the retention that its parents knew.
        let retention = parents.iter().map(|mark| mark.retention).fold(self.facts().retention, Duration::min);
        let mut mark = Mark::first(state, read_up_to, retention);
        mark.reserve_offsets();
        mark
    }

    /// The last mark that knows the partition.
    fn inherited(&self, partition: PartitionId) -> Option<Arc<Mark>> {
        self.chain(partition)
            .iter()
            .map(|shard| shard.newest())
            .rfind(|mark| mark.state.partitions.contains_key(&partition))
    }

    async fn grow_one_step(&self, listed: &[ListedShard]) -> Result<()> {
        let facts = self.facts();
        let binding = self.change_binding(|binding| {
            while binding.layout.partition_count() < binding.wanted_partitions {
                match binding.layout.wake_widest() {
                    Some(_) => {}
                    None if facts.is_on_demand => binding.layout.add_without_range(),
                    None => break,
                }
            }
        });
        let binding = binding.await?;
        self.poke(HashRange::ALL);
        if binding.layout.partition_count() >= binding.wanted_partitions || facts.status != StreamStatus::Active {
            return Ok(());
        }
        let key: HashKey = binding.layout.next_split();
        let Some(parent) = listed.iter().find(|shard| shard.is_open && shard.keys.contains(key)) else { return Ok(()) };
        match self.stream.split(parent.id, key).await {
            Ok(()) => Ok(()),
            // The last split is still under way.
            Err(error) if error.kind == Kind::InUse => Ok(()),
            Err(error) if error.kind == Kind::Unknown || error.is_rate_limit() => Err(error.into()),
            Err(error) => {
                tracing::warn!("topic '{}' cannot grow: {error}", self.name);
                *self.growth_failure.lock() = Some(Error::Refused(error.message));
                self.change_binding(|binding| binding.wanted_partitions = 0).await.map(drop)
            }
        }
    }

    /// Whether every key belongs to a shard that is being read.
    fn is_tiled(&self) -> bool {
        let mut ranges: Vec<_> =
            self.shards().iter().filter(|shard| !shard.is_finished()).map(|shard| shard.saved.keys).collect();
        ranges.sort_unstable();
        HashRange::tile(&ranges)
    }
}

/// Whether later shards cover all of a shard's range.
fn is_covered(shard: &Shard, all: &[Arc<Shard>]) -> bool {
    let mut later: Vec<_> = all.iter().filter(|other| other.id() > shard.id()).map(|other| other.saved.keys).collect();
    later.sort_unstable();
    let mut uncovered = shard.saved.keys.first;
    for keys in later {
        if keys.contains(uncovered) {
            if keys.last >= shard.saved.keys.last {
                return true;
            }
            uncovered = HashKey(keys.last.0 + 1);
        }
    }
    false
}

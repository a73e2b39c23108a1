//! Keeps a topic in step with its stream: follows splits and merges, and makes those that growth needs.
//!
//! Two shards whose ranges overlap are ancestor and descendant, and the ancestor has the lower id. That
//! still holds when the shards between them have expired, so parent ids are not needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::types::StreamStatus;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::marks::{Mark, Marks};
use super::numbering::{Position, ShardState};
use super::reader;
use super::record::SavedShard;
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
const CONCURRENT_LOADS: usize = 16;

impl KinesisTopic {
    /// Loads the shards that have been numbered so far.
    pub(super) async fn open_shards(self: &Arc<Self>) -> Result<()> {
        let saved = self.shared.state.load_all::<SavedShard>(&SavedShard::space(self.id)).await?;
        let load = |saved: SavedShard| {
            let marks = Marks::new(self.shared.state.clone(), self.id, saved.id);
            async move { Ok::<_, Error>((saved, marks.oldest().await?.zip(marks.newest().await?))) }
        };
        let loads: Vec<_> = saved.into_iter().map(|(_, item)| load(item.value)).collect();
        let loaded: Vec<_> = stream::iter(loads).buffered(CONCURRENT_LOADS).try_collect().await?;
        let (marked, unmarked): (Vec<_>, Vec<_>) = loaded.into_iter().partition(|(_, ends)| ends.is_some());
        for group in [marked, unmarked] {
            let opens: Vec<_> = group.into_iter().map(|(saved, ends)| self.open_shard(saved, ends)).collect();
            stream::iter(opens).buffer_unordered(CONCURRENT_LOADS).try_collect::<()>().await?;
        }
        // Ancestors first, so that a partition gets its start from its first shard and its end from its last.
        let (binding, mut seen) = (self.binding(), BTreeSet::new());
        for shard in self.shards() {
            self.note_mark(&shard, shard.newest());
            let oldest = shard.ends().oldest;
            for id in binding.layout.anchored_in(shard.saved.keys).filter(|&id| seen.insert(id)) {
                self.partition(id).raise_stream_start(oldest.state.next_offset(id));
            }
        }
        Ok(())
    }

    pub(super) async fn keep_following(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), format!("topic '{}'", self.name));
        self.shards().into_iter().for_each(|shard| self.start_reader(shard));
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
            self.shards.write().remove(&shard.id());
            shard.marks.delete_before(u64::MAX).await?;
        }
        Ok(())
    }

    /// Returns whether there is nothing more to wait for.
    async fn reconcile(self: &Arc<Self>) -> Result<bool> {
        self.verify_stream().await?;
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
        if waiting.is_empty() && self.is_tiled() && wants_growth() {
            self.grow_one_step(&listed).await?;
        }
        Ok(self.is_tiled() && !wants_growth())
    }

    async fn add_shard(self: &Arc<Self>, listed: &ListedShard) -> Result<()> {
        let native_end = |partition| {
            self.inherited(partition).map_or(Offset(0), |mark| mark.state.partitions[&partition].sequencer.native_end())
        };
        let binding = self.change_binding(|binding| binding.layout.fit(listed.keys, native_end)).await?;
        let saved = SavedShard::new(listed.id, listed.keys, &binding.layout);
        let saved = self.shared.state.save_once(&saved.key(self.id), saved).await?;
        self.open_shard(saved, None).await?;
        if binding.layout.anchored_in(listed.keys).next().is_none() {
            let (stream, id) = (&self.stream.name, listed.id);
            tracing::info!("{id} of stream '{stream}' holds no partition, so Kafka producers leave it unused");
        }
        self.start_reader(self.shards.read()[&listed.id].clone());
        Ok(())
    }

    async fn open_shard(&self, saved: SavedShard, ends: Option<(Arc<Mark>, Arc<Mark>)>) -> Result<()> {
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
        let shard = Shard::new(&self.shared, saved, marks, oldest.clone(), newest);
        if oldest.number > 0 {
            self.note_oldest(&shard, oldest);
        }
        self.advance_oldest(&shard).await?;
        self.shards.write().insert(shard.id(), shard);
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
            Err(error) if error.kind == Kind::Unknown => Err(error.into()),
            Err(error) => {
                *self.growth_failure.lock() = Some(Error::Refused(error.message));
                self.change_binding(|binding| binding.wanted_partitions = 0).await.map(drop)
            }
        }
    }

    fn start_reader(self: &Arc<Self>, shard: Arc<Shard>) {
        if !shard.is_finished() {
            self.tasks.spawn(reader::run(self.clone(), shard));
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

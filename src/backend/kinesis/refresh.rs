//! Takes in what other gateways, or earlier ones, have saved about topics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::marks::{Mark, Marks};
use super::partition::Status;
use super::record::{SavedShard, TopicRecord, starts_space};
use super::shard::Shard;
use super::topic::format_of;
use super::{Arc, KinesisBackend, KinesisTopic, is_visible, provision};
use crate::backend::TOPICS;
use crate::error::{Error, Result};
use crate::state::Item;
use crate::types::{Offset, PartitionId, ShardId};

const CONCURRENT_LOADS: usize = 16;

/// A shard's oldest mark and its newest. None if it has none yet.
pub(super) type SavedEnds = Option<(Arc<Mark>, Arc<Mark>)>;

impl KinesisBackend {
    pub(super) async fn outdated_topics(&self) -> Result<Vec<String>> {
        let (mappings, view) = (self.shared.mappings.get(), self.shared.cluster.view().number);
        let mut open: HashMap<String, _> = self.topics().into_iter().map(|topic| (topic.name.clone(), topic)).collect();
        let mut outdated = Vec::new();
        for (name, Item { value, version }) in self.shared.state.load_all::<TopicRecord>(TOPICS).await? {
            let is_visible = is_visible(&mappings, &name, &value);
            let TopicRecord::Bound(binding) = value else { continue };
            let is_current = open.remove(&name).map_or(!is_visible, |topic| {
                is_visible
                    && *topic.refreshed.lock() == Some((version, view))
                    && topic.format == format_of(&mappings, &name, &binding)
            });
            outdated.extend((!is_current).then_some(name));
        }
        Ok(outdated.into_iter().chain(open.into_keys()).collect())
    }

    pub(super) async fn refresh_topic(&self, name: &str) -> Result<()> {
        let (mappings, record) = (self.shared.mappings.get(), self.shared.state.load(&TopicRecord::key(name)).await?);
        let record = record.filter(|record| is_visible(&mappings, name, &record.value));
        let binding = record.as_ref().and_then(|record| match &record.value {
            TopicRecord::Bound(binding) => Some(binding),
            TopicRecord::Planned(_) => None,
        });
        let is_bound = binding.is_some();
        let open = self.shared.catalog.get(name).and_then(|topic| self.shared.topics.get(&topic.id)?.upgrade());
        if let Some(topic) = open {
            match binding.filter(|binding| binding.id == topic.id) {
                Some(binding) if topic.is_published() && topic.format == format_of(&mappings, name, binding) => {
                    return topic.refresh().await;
                }
                Some(_) => topic.retire(&Error::Unavailable("the topic's format is changing".into())),
                None => topic.close(),
            }
        }
        match record.filter(|_| is_bound) {
            Some(record) => provision::open(&self.shared, name, record).await,
            None => Ok(()),
        }
    }
}

impl KinesisTopic {
    /// Covers all that was saved before the call, except the progress of shards that were known and are not finished.
    pub(super) async fn refresh(&self) -> Result<()> {
        self.refreshes.fresh(self.take_in_saved()).await
    }

    /// Brings a shard that another gateway reads up to its saved marks.
    pub(super) async fn reload_shards(&self, shards: Vec<Arc<Shard>>) -> Result<()> {
        let ends = self.saved_ends(shards.iter().map(|shard| shard.id()).collect()).await?;
        let is_news = |(shard, ends): &(&Arc<Shard>, SavedEnds)| {
            ends.as_ref().is_some_and(|(_, newest)| newest.number > shard.newest().number)
        };
        let changed: Vec<_> = shards.iter().zip(ends).filter(is_news).collect();
        if !changed.is_empty() {
            self.refresh().await?;
        }
        changed.into_iter().for_each(|(shard, ends)| self.note_ends(shard, ends));
        Ok(())
    }

    /// Marks are read first and noted last: all that they rest on was saved before them.
    async fn take_in_saved(&self) -> Result<()> {
        let (state, view, known) = (&self.shared.state, self.shared.cluster.view().number, self.shards());
        let version = self.reload_binding().await?;
        let mut new: BTreeMap<ShardId, SavedShard> =
            (state.load_all::<SavedShard>(&SavedShard::space(self.id)).await?.into_iter())
                .map(|(_, item)| (item.value.id, item.value))
                .collect();
        let (kept, forgotten): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|shard| new.remove(&shard.id()).is_some());
        let is_ancestor = |shard: &Arc<Shard>| {
            !shard.is_finished() && new.values().any(|child| child.keys.overlaps(shard.saved.keys))
        };
        let ancestors: Vec<_> = kept.into_iter().filter(is_ancestor).collect();
        let mut ends =
            self.saved_ends(ancestors.iter().map(|shard| shard.id()).chain(new.keys().copied()).collect()).await?;
        let starts = state.load_all::<Offset>(&starts_space(self.id)).await?;
        let (aborts, manifest) = (self.saved_abort_lists().await?, self.saved_manifest().await?);
        self.reload_binding().await?;

        for (partition, start) in starts {
            partition.parse().into_iter().for_each(|id| self.partition(PartitionId(id)).raise_floor(start.value));
        }
        self.add_abort_lists(aborts);
        self.adopt_manifest(manifest, |partition| self.partition(partition).status() == Status::Unclaimed);
        forgotten.iter().for_each(|shard| self.drop_shard(shard));
        let new_ends = ends.split_off(ancestors.len());
        ancestors.iter().zip(ends).for_each(|(shard, ends)| self.note_ends(shard, ends));
        let (marked, unmarked): (Vec<_>, Vec<_>) =
            new.into_values().zip(new_ends).partition(|(_, ends)| ends.is_some());
        let has_new_shards = !marked.is_empty() || !unmarked.is_empty();
        // Its item may have landed late, after the other gateways were told and had looked.
        if !unmarked.is_empty() {
            self.owes_news.store(true, Ordering::Release);
            self.lineage_changed.notify_one();
        }
        for group in [marked, unmarked] {
            let opens: Vec<_> = group.into_iter().map(|(saved, ends)| self.open_shard(saved, ends)).collect();
            stream::iter(opens).buffered(CONCURRENT_LOADS).try_collect::<()>().await?;
        }
        if has_new_shards || !forgotten.is_empty() {
            self.note_starts();
            self.start_readers();
        }
        *self.refreshed.lock() = Some((version, view));
        Ok(())
    }

    async fn saved_ends(&self, shards: Vec<ShardId>) -> Result<Vec<SavedEnds>> {
        let load = |shard| {
            let marks = Marks::new(self.shared.state.clone(), self.id, shard);
            async move { Ok::<_, Error>(marks.oldest().await?.zip(marks.newest().await?)) }
        };
        stream::iter(shards).map(load).buffered(CONCURRENT_LOADS).try_collect().await
    }

    fn note_ends(&self, shard: &Shard, ends: SavedEnds) {
        if let Some((oldest, newest)) = ends {
            self.note_mark(shard, newest);
            if oldest.number > 0 {
                self.note_oldest(shard, oldest);
            }
        }
    }

    /// A partition starts where its first shard does.
    fn note_starts(&self) {
        let (binding, mut seen) = (self.binding(), BTreeSet::new());
        for shard in self.shards() {
            let oldest = shard.ends().oldest;
            for id in binding.layout.anchored_in(shard.saved.keys).filter(|&id| seen.insert(id)) {
                self.partition(id).raise_stream_start(oldest.state.next_offset(id));
            }
        }
    }
}

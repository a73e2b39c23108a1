//! Which segments make up a topic's archive: one item each in the state store, and one object each.
//!
//! An object is written before the item that names it, and removed after. A segment that replaces several takes
//! over the first one's item, so a crash leaves at most items that an earlier one covers, and unnamed objects.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;

use super::super::Shared;
use super::super::topic::KinesisTopic;
use crate::blocking;
use crate::error::{AtPath, Error, Result};
use crate::log::{ENTRY_BYTES, SegmentSummary};
use crate::objects::Objects;
use crate::state::{Expect, Item, Key};
use crate::topics::TopicStore;
use crate::types::{Offset, PartitionId, Timestamp, TopicId};

/// An object is this, a segment's data file and its index. The last byte is the version.
const MAGIC: &[u8] = b"\x89SGA\x01";

/// A younger object may be about to be named, by a gateway that is being replaced.
const STRAY_AGE: Duration = Duration::from_secs(3600);

pub type Manifest = BTreeMap<(PartitionId, Offset), Item<SegmentSummary>>;

pub fn space(topic: TopicId) -> String {
    format!("archive/{topic}")
}

pub async fn remove_objects(
    shared: &Shared,
    topic: TopicId,
    is_doomed: impl Fn(&str, Timestamp) -> bool,
) -> Result<()> {
    let Some(objects) = &shared.archive else { return Ok(()) };
    for (name, written) in objects.list(&topic.to_string()).await? {
        if is_doomed(&name, written) {
            objects.delete(&name).await?;
        }
    }
    Ok(())
}

impl KinesisTopic {
    pub(in super::super) async fn saved_manifest(&self) -> Result<Manifest> {
        let items = self.shared.state.load_all::<(PartitionId, SegmentSummary)>(&space(self.id)).await?;
        let entry = |(_, Item { value: (partition, value), version }): (_, Item<(_, SegmentSummary)>)| {
            ((partition, value.base), Item { value, version })
        };
        Ok(items.into_iter().map(entry).collect())
    }

    /// Replaces what memory knows of the partitions that `is_wanted` picks.
    pub(in super::super) fn adopt_manifest(&self, mut saved: Manifest, is_wanted: impl Fn(PartitionId) -> bool) {
        let wanted: BTreeSet<_> =
            (0..self.binding().layout.partition_count()).map(PartitionId).filter(|&id| is_wanted(id)).collect();
        saved.retain(|(partition, _), _| wanted.contains(partition));
        {
            let mut manifest = self.manifest.lock();
            manifest.retain(|(partition, _), _| !wanted.contains(partition));
            manifest.append(&mut saved);
        }
        wanted.into_iter().for_each(|partition| drop(self.publish_archived(partition)));
    }

    /// Stores a segment whose files are at `stem` in the cache, where they then serve readers.
    pub(super) async fn add_segment(
        &self,
        partition: PartitionId,
        stem: PathBuf,
        segment: SegmentSummary,
    ) -> Result<()> {
        // Taken before the upload, during which the next leader's segments may become known.
        let expect = self.manifest.lock().get(&(partition, segment.base)).map(|old| old.version).into();
        let files = segment.paths(&stem);
        let cached = self.shared.cache.adopt(stem, segment);
        let read = move || files.iter().map(|file| fs::read(file).map(Bytes::from).at(file)).collect::<Result<_>>();
        let pieces = [vec![Bytes::from_static(MAGIC)], blocking::run(read).await?].concat();
        self.objects()?.put(&self.object_name(partition, &segment), pieces).await?;

        self.leadership(partition)?;
        let version =
            self.shared.state.save(&self.item_key(partition, &segment), &(partition, segment), expect).await?;
        let replaced = self.manifest.lock().insert((partition, segment.base), Item { value: segment, version });
        self.publish_archived(partition);
        self.partition(partition).add_replay(cached, segment.end());
        if let Some(replaced) = replaced {
            self.objects()?.delete(&self.object_name(partition, &replaced.value)).await?;
        }
        self.remove_unused(partition).await
    }

    /// Removes the segments that lie below the log start, or inside another.
    pub(super) async fn remove_unused(&self, partition: PartitionId) -> Result<()> {
        for Item { value: segment, version } in self.publish_archived(partition) {
            self.shared.state.delete(&self.item_key(partition, &segment), Expect::Version(version)).await?;
            self.manifest.lock().remove(&(partition, segment.base));
            self.objects()?.delete(&self.object_name(partition, &segment)).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_strays(&self, saved: &Manifest) -> Result<()> {
        let name =
            |(&(partition, _), item): (&(PartitionId, Offset), &Item<_>)| self.object_name(partition, &item.value);
        let named: HashSet<String> = saved.iter().map(name).collect();
        let old = self.shared.clock.now() - STRAY_AGE;
        remove_objects(&self.shared, self.id, |name, written| written < old && !named.contains(name)).await
    }

    /// Brings a segment into the cache. Every read then checks what it serves.
    pub(in super::super) async fn load_segment(&self, partition: PartitionId, segment: SegmentSummary) -> Result<()> {
        let name = self.object_name(partition, &segment);
        let object = match self.objects()?.get(&name).await {
            // Compaction has replaced it meanwhile.
            Err(_) if !self.partition(partition).archived().contains(&segment) => return Ok(()),
            Err(error) => {
                let saved = self
                    .shared
                    .state
                    .load::<(PartitionId, SegmentSummary)>(&self.item_key(partition, &segment))
                    .await?;
                if saved.is_some_and(|saved| saved.value.1 == segment) {
                    return Err(error);
                }
                self.is_archive_in_doubt.store(true, Ordering::Release);
                return Err(Error::Unavailable("another gateway has replaced the segment".into()));
            }
            Ok(object) => object,
        };
        let (data_bytes, index_bytes) = (segment.data_bytes() as usize, segment.entries as usize * ENTRY_BYTES);
        if !object.starts_with(MAGIC) || object.len() != MAGIC.len() + data_bytes + index_bytes {
            return Err(Error::Unreadable(format!("archive object {name} is damaged, or from a later release")));
        }
        let stem = self.shared.cache.new_stem();
        let files = segment.paths(&stem);
        let cached = self.shared.cache.adopt(stem, segment);
        let write = move || {
            let (data, index) = object[MAGIC.len()..].split_at(data_bytes);
            fs::create_dir_all(files[0].parent().unwrap_or(Path::new("")))
                .and_then(|()| fs::write(&files[0], data))
                .and_then(|()| fs::write(&files[1], index))
                .at(&files[0])
        };
        blocking::run(write).await.map(|()| self.partition(partition).add_replay(cached, segment.end()))
    }

    /// Shows readers the segments that count, and returns the others.
    fn publish_archived(&self, partition: PartitionId) -> Vec<Item<SegmentSummary>> {
        let (manifest, mut covered) = (self.manifest.lock(), self.partition(partition).floor());
        let (used, unused): (Vec<_>, Vec<_>) = (manifest.range((partition, Offset(0))..=(partition, Offset(i64::MAX))))
            .map(|(_, item)| item.clone())
            .partition(|item| {
                let reaches_further = item.value.end() > covered;
                covered = covered.max(item.value.end());
                reaches_further
            });
        self.partition(partition).set_archived(used.into_iter().map(|item| item.value).collect());
        unused
    }

    fn objects(&self) -> Result<&Objects> {
        let missing = || Error::Failed(format!("topic '{}' needs its archive, and the config names none", self.name));
        self.shared.archive.as_ref().ok_or_else(missing)
    }

    fn item_key(&self, partition: PartitionId, segment: &SegmentSummary) -> Key {
        Key::new(space(self.id), format!("{partition}/{:020}", segment.base.0))
    }

    fn object_name(&self, partition: PartitionId, segment: &SegmentSummary) -> String {
        let id = segment.rewrite.map_or(0, |rewrite| rewrite.id);
        format!("{}/{partition}/{:020}-{id:016x}.segment", self.id, segment.base.0)
    }
}

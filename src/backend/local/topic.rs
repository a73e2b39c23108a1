//! One topic on local disk.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::readers::{Readers, readers_key};
use super::record::{Edit, TopicRecord};
use super::{Shared, record_key};
use crate::batch::ValidBatch;
use crate::checkpoints::{Checkpoint, ConsumerKind, Offsets};
use crate::error::{Error, Result};
use crate::format::Packing;
use crate::layout::{HashKey, HashRange};
use crate::log::{EndWatch, Origin, ReadLimit, Write};
use crate::meters::ShardMeter;
use crate::sequencer::ProducerView;
use crate::state::{Expect, Item, Version};
use crate::store::{Contents, Durability, Partition, PartitionKey, Ticket};
use crate::stored;
use crate::topics::settings::Settings;
use crate::topics::{Bounds, Receipt, ShardView, Slice, StreamView, Topic, TopicStore, WriteOptions, Written};
use crate::types::{Offset, PartitionId, ShardId, Timestamp};

pub struct LocalTopic {
    pub(super) shared: Arc<Shared>,
    this: Weak<Self>,
    /// Appends hold this for reading, so a change of shards falls between two sequence numbers.
    pub(super) view: RwLock<View>,
    /// How Kinesis readers see Kafka's batches, if not as bare records.
    packing: RwLock<Option<Packing>>,
    /// Wakes the readers of shards when the record changes.
    pub(super) changed: EndWatch,
    pub(super) readers: Mutex<Readers>,
}

/// A topic's record, with what every append needs worked out in advance.
pub(super) struct View {
    pub(super) record: Arc<TopicRecord>,
    pub(super) settings: Settings,
    pub(super) partitions: Vec<(Arc<Partition>, ShardId)>,
    pub(super) is_deleted: bool,
    pub(super) meters: BTreeMap<ShardId, Arc<ShardMeter>>,
    /// Both in order of hash key.
    open_shards: Vec<(ShardId, HashRange)>,
    anchors: Vec<(HashKey, PartitionId)>,
}

impl LocalTopic {
    pub(super) fn open(shared: Arc<Shared>, record: TopicRecord) -> Result<Arc<Self>> {
        let (id, view) = (record.id, RwLock::new(View::new(&shared, record, &BTreeMap::new())?));
        let topic = Arc::new_cyclic(|this| Self {
            shared,
            this: this.clone(),
            view,
            packing: RwLock::default(),
            changed: EndWatch::default(),
            readers: Mutex::default(),
        });
        topic.follow_mapping();
        topic.shared.topics.insert(id, Arc::downgrade(&topic));
        topic.publish();
        Ok(topic)
    }

    pub(super) fn follow_mapping(&self) {
        let packing =
            self.shared.mappings.get().find(&self.record().name).and_then(|mapping| mapping.format?.packing());
        *self.packing.write() = packing;
    }

    pub(super) fn packing(&self) -> Option<Packing> {
        *self.packing.read()
    }

    pub fn record(&self) -> Arc<TopicRecord> {
        self.view.read().record.clone()
    }

    pub fn meter(&self, shard: ShardId) -> Arc<ShardMeter> {
        self.view.read().meters.get(&shard).cloned().unwrap_or_default()
    }

    /// Moves each partition's start past the records that retention no longer keeps.
    pub(super) fn enforce_retention(&self) -> Result<()> {
        let (Settings { retention, retention_bytes, .. }, partitions) = {
            let view = self.view.read();
            (view.settings.clone(), view.partitions.clone())
        };
        let horizon = retention.map(|retention| self.shared.clock.now() - retention);
        for (partition, _) in &partitions {
            let log = partition.log()?;
            let mut start = retention_bytes.map_or(Ok(log.start()), |bytes| log.start_keeping(bytes))?;
            let oldest = log.summaries().next().map(|oldest| oldest.first_arrival);
            if let Some(horizon) = horizon.filter(|&horizon| oldest.is_some_and(|oldest| oldest < horizon)) {
                start = start.max(log.find(|entry| entry.arrival >= horizon)?.map_or(log.end(), |entry| entry.offset));
            }
            let has_moved = start > log.start();
            drop(log);
            if has_moved {
                self.shared.store.advance_start(partition, start)?;
            }
        }
        Ok(())
    }

    /// Changes the record at one point in the store's order, and waits until that is on disk.
    pub async fn change<T, E: From<Error>>(
        &self,
        edit: impl FnOnce(&mut TopicRecord, &Edit<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let (result, ticket) = self.change_now(edit)?;
        let topic = self.this.upgrade().expect("the topic is in use");
        // Once it is in the journal, the change must be published even if the caller stops waiting.
        let published = tokio::spawn(async move {
            topic.shared.store.settle(ticket, Durability::Flushed).await.map(|()| topic.publish())
        });
        published.await.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))?;
        Ok(result)
    }

    fn change_now<T, E: From<Error>>(
        &self,
        edit: impl FnOnce(&mut TopicRecord, &Edit<'_>) -> Result<T, E>,
    ) -> Result<(T, Ticket), E> {
        let mut view = self.view.write();
        if view.is_deleted {
            return Err(Error::UnknownTopic.into());
        }
        let (mut record, now) = (TopicRecord::clone(&view.record), self.shared.now());
        if let Some(expired) = view.settings.retention.map(|retention| now.time - retention) {
            record.shards.retain(|shard| shard.closed.is_none_or(|closed| closed.time >= expired));
        }
        let native_end = |id: PartitionId| view.partitions.get(id.index()).map_or(Offset(0), |(p, _)| p.native_end());
        let result = edit(&mut record, &Edit { now, native_end: &native_end })?;
        let (key, item) =
            (record_key(&record.name), Item { value: stored::encode(&record), version: Version::random() });
        let changed = View::new(&self.shared, record, &view.meters)?;
        let ticket = self.shared.store.change_state(&key, Some(item), Expect::Anything)?;
        *view = changed;
        Ok((result, ticket))
    }

    fn publish(&self) {
        let view = self.view.read();
        if !view.is_deleted {
            self.shared.catalog.publish(Topic {
                id: view.record.id,
                name: view.record.name.clone(),
                partitions: view.record.layout.partition_count(),
                ancestry: view.record.layout.ancestry(),
                settings: view.settings.clone(),
                store: self.this.upgrade().expect("the topic is in use"),
            });
        }
        self.changed.wake();
    }

    pub(super) fn partition(&self, id: PartitionId) -> Arc<Partition> {
        self.view.read().partitions[id.index()].0.clone()
    }
}

impl View {
    fn new(shared: &Shared, record: TopicRecord, meters: &BTreeMap<ShardId, Arc<ShardMeter>>) -> Result<Self> {
        let mut view = Self {
            settings: Settings::new(record.overrides.clone())?,
            partitions: Vec::new(),
            is_deleted: false,
            meters: record
                .shards
                .iter()
                .map(|shard| (shard.id, meters.get(&shard.id).cloned().unwrap_or_default()))
                .collect(),
            open_shards: record.open_shards().map(|shard| (shard.id, shard.keys)).collect(),
            anchors: record.layout.partitions().map(|(id, partition)| (partition.anchor, id)).collect(),
            record: Arc::new(record),
        };
        view.open_shards.sort_unstable_by_key(|&(_, keys)| keys);
        let stored = |partition| shared.store.partition(PartitionKey { topic: view.record.id, partition });
        view.partitions = view.anchors.iter().map(|&(anchor, id)| (stored(id), view.open_shard(anchor).0)).collect();
        view.anchors.sort_unstable();
        Ok(view)
    }

    pub(super) fn open_shard(&self, key: HashKey) -> (ShardId, HashRange) {
        self.open_shards[self.open_shards.partition_point(|(_, keys)| keys.last < key)]
    }

    pub(super) fn anchored_in(&self, shard: HashRange) -> impl Iterator<Item = (HashKey, PartitionId)> {
        let first = self.anchors.partition_point(|&(anchor, _)| anchor < shard.first);
        self.anchors[first..].iter().copied().take_while(move |&(anchor, _)| anchor <= shard.last)
    }
}

fn bounds_of(partition: &Partition, Contents { log, sequencer, .. }: &Contents) -> Bounds {
    Bounds::new(log.start(), partition.end.get(), sequencer, log.rewritten_end())
}

#[async_trait]
impl TopicStore for LocalTopic {
    fn write(&self, partition: PartitionId, batch: ValidBatch, options: &WriteOptions) -> Result<Receipt> {
        let view = self.view.read();
        let packing = self.packing();
        if let Some(packing) = packing {
            // A rehearsal refuses what AWS would.
            packing.split(&batch, view.record.stream.max_record_bytes())?;
        }
        let (partition, shard) = &view.partitions[partition.index()];
        let write = Write { batch: &batch.batch, original: &[], origin: Origin::of(&batch.batch), shard: *shard };
        let appended = self
            .shared
            .store
            .append(partition, write, view.settings.rolling)
            .map_err(|error| options.pipeline.refuse(error))?;
        view.meters[shard]
            .count_write(if packing.is_some() { 1 } else { batch.batch.count() as usize }, batch.records.len());
        let written = Written { offset: appended.offset, log_start: appended.log_start, throttled: Duration::ZERO };
        Ok(Receipt::Journaled { store: self.shared.store.clone(), ticket: appended.ticket, written })
    }

    fn check_transactions(&self) -> Result<()> {
        // A rehearsal refuses what AWS would.
        let mappings = self.shared.mappings.get();
        let mapping = mappings.find(&self.record().name);
        mapping.and_then(|mapping| Some(mapping.format?.check_transactions(mapping.transactions))).unwrap_or(Ok(()))
    }

    fn read(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Result<Slice> {
        let partition = self.partition(partition);
        let contents = partition.lock()?;
        if !(contents.log.start()..=contents.log.end()).contains(&offset) {
            return Err(Error::OffsetOutOfRange);
        }
        let bounds = bounds_of(&partition, &contents);
        Ok(Slice::new(bounds, contents.log.read(offset, bounds.end, limit)?, &contents.aborts))
    }

    fn watch(&self, partition: PartitionId, waiter: &Arc<Notify>) {
        self.partition(partition).end.register(waiter);
    }

    fn start(&self, partition: PartitionId) -> Result<Offset> {
        Ok(self.partition(partition).log()?.start())
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.shared.store.await_acknowledged().await;
        self.known_bounds(partition).ok_or(Error::UnknownTopic)
    }

    async fn skip_earlier(&self, partition: PartitionId, time: Timestamp) -> Result<Option<Offset>> {
        Ok(self.partition(partition).log()?.find(|entry| entry.max_timestamp >= time)?.map(|entry| entry.offset))
    }

    async fn max_timestamp(&self, partition: PartitionId) -> Result<Option<Timestamp>> {
        Ok(self.partition(partition).log()?.summaries().map(|segment| segment.last.max_timestamp).max())
    }

    fn size_bytes(&self, partition: PartitionId) -> u64 {
        self.partition(partition).log().map_or(0, |log| log.size_bytes())
    }

    fn known_bounds(&self, partition: PartitionId) -> Option<Bounds> {
        let partition = self.partition(partition);
        partition.lock().ok().map(|contents| bounds_of(&partition, &contents))
    }

    fn peek(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Option<Slice> {
        self.read(partition, offset, limit).ok()
    }

    fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>> {
        Ok(self.partition(partition).lock()?.sequencer.producers())
    }

    fn retention(&self) -> Option<Duration> {
        self.view.read().settings.retention
    }

    fn stream(&self) -> StreamView {
        let view = self.view.read();
        let expired = view.settings.retention.map(|retention| self.shared.clock.now() - retention);
        let listed =
            view.record.shards.iter().filter(|shard| shard.closed.is_none_or(|closed| Some(closed.time) >= expired));
        let shards = listed.map(|shard| ShardView {
            id: shard.id,
            keys: shard.keys,
            parents: shard.parents.clone(),
            is_open: shard.closed.is_none(),
            partitions: view.anchored_in(shard.keys).map(|(_, partition)| partition).collect(),
            meter: view.meters[&shard.id].clone(),
            behind: None,
        });
        StreamView { name: self.shared.mappings.get().stream_for(&view.record.name), shards: shards.collect() }
    }

    fn native_readers(&self) -> Vec<(ConsumerKind, String, Offsets)> {
        self.reader_offsets()
    }

    async fn offsets_after(&self, checkpoints: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets> {
        self.kcl_offsets(checkpoints).await
    }

    async fn delete_records(&self, partition: PartitionId, offset: Offset) -> Result<()> {
        let ticket = self.shared.store.advance_start(&self.partition(partition), offset)?;
        self.shared.store.settle(ticket, Durability::Flushed).await
    }

    async fn configure(&self, settings: Settings) -> Result<()> {
        self.change(|record, _| {
            record.overrides = settings.overrides;
            Ok(())
        })
        .await
    }

    async fn grow(&self, partitions: u32) -> Result<()> {
        self.change(|record, at| {
            (record.layout.partition_count()..partitions).for_each(|_| record.add_partition(at));
            Ok(())
        })
        .await
    }

    async fn delete(&self) -> Result<()> {
        let (id, ticket) = {
            let mut view = self.view.write();
            let ticket = self.shared.store.change_state(&record_key(&view.record.name), None, Expect::Anything)?;
            view.is_deleted = true;
            self.shared.store.change_state(&readers_key(view.record.id), None, Expect::Anything)?;
            (view.record.id, ticket)
        };
        self.shared.store.settle(ticket, Durability::Flushed).await?;
        self.shared.catalog.withdraw(id);
        self.shared.topics.remove(&id);
        self.shared.store.retain_topics(|topic| topic != id);
        self.changed.wake();
        Ok(())
    }
}

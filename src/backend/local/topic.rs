//! One topic on local disk.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::sync::Notify;

use super::record::{Moment, TopicRecord};
use super::{Shared, record_key};
use crate::batch::ValidBatch;
use crate::error::{Error, Result};
use crate::layout::HashKey;
use crate::log::{Origin, ReadLimit, Write};
use crate::state::{Expect, Item, Version};
use crate::store::{Durability, Partition, PartitionKey, Ticket};
use crate::stored;
use crate::topics::settings::Settings;
use crate::topics::{Bounds, Receipt, Slice, Topic, TopicStore, WriteOptions, Written};
use crate::types::{Offset, PartitionId, ShardId, Timestamp};

pub struct LocalTopic {
    shared: Arc<Shared>,
    this: Weak<Self>,
    /// Appends hold this for reading, so a change of shards falls between two sequence numbers.
    view: RwLock<View>,
}

/// A topic's record, with what every append needs worked out in advance.
struct View {
    record: TopicRecord,
    settings: Settings,
    partitions: Vec<(Arc<Partition>, ShardId)>,
}

impl LocalTopic {
    pub(super) fn open(shared: Arc<Shared>, record: TopicRecord) -> Result<Arc<Self>> {
        let view = RwLock::new(View::new(&shared, record)?);
        let topic = Arc::new_cyclic(|this| Self { shared, this: this.clone(), view });
        topic.publish();
        Ok(topic)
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
    async fn change(&self, edit: impl FnOnce(&mut TopicRecord, Moment, &dyn Fn(PartitionId) -> Offset)) -> Result<()> {
        let ticket = self.change_now(edit)?;
        self.shared.store.settle(ticket, Durability::Flushed).await?;
        self.publish();
        Ok(())
    }

    fn change_now(
        &self,
        edit: impl FnOnce(&mut TopicRecord, Moment, &dyn Fn(PartitionId) -> Offset),
    ) -> Result<Ticket> {
        let mut view = self.view.write();
        let mut record = view.record.clone();
        let native_end = |id: PartitionId| view.partitions.get(id.index()).map_or(Offset(0), |(p, _)| p.native_end());
        edit(&mut record, self.shared.now(), &native_end);
        let (key, item) =
            (record_key(&record.name), Item { value: stored::encode(&record), version: Version::random() });
        let changed = View::new(&self.shared, record)?;
        let ticket = self.shared.store.change_state(&key, Some(item), Expect::Anything)?;
        *view = changed;
        Ok(ticket)
    }

    fn publish(&self) {
        let view = self.view.read();
        self.shared.catalog.publish(Topic {
            id: view.record.id,
            name: view.record.name.clone(),
            partitions: view.record.layout.partition_count(),
            settings: view.settings.clone(),
            store: self.this.upgrade().expect("the topic is in use"),
        });
    }

    fn partition(&self, id: PartitionId) -> Arc<Partition> {
        self.view.read().partitions[id.index()].0.clone()
    }
}

impl View {
    fn new(shared: &Shared, record: TopicRecord) -> Result<Self> {
        let mut open: Vec<(HashKey, ShardId)> = record.open_shards().map(|shard| (shard.keys.last, shard.id)).collect();
        open.sort_unstable();
        let partitions = (record.layout.partitions())
            .map(|(partition, placed)| {
                let (_, shard) = open[open.partition_point(|&(last, _)| last < placed.anchor)];
                (shared.store.partition(PartitionKey { topic: record.id, partition }), shard)
            })
            .collect();
        Ok(Self { settings: Settings::new(record.overrides.clone())?, partitions, record })
    }
}

#[async_trait]
impl TopicStore for LocalTopic {
    fn write(&self, partition: PartitionId, batch: ValidBatch, _: &WriteOptions) -> Result<Receipt> {
        let view = self.view.read();
        let (partition, shard) = &view.partitions[partition.index()];
        let write = Write { batch: &batch.batch, original: &[], origin: Origin::Kafka, shard: *shard };
        let appended = self.shared.store.append(partition, write, view.settings.rolling)?;
        let written = Written { offset: appended.offset, log_start: appended.log_start, throttled: Duration::ZERO };
        Ok(Receipt::Journaled { store: self.shared.store.clone(), ticket: appended.ticket, written })
    }

    fn read(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Result<Slice> {
        let partition = self.partition(partition);
        let log = partition.log()?;
        if !(log.start()..=log.end()).contains(&offset) {
            return Err(Error::OffsetOutOfRange);
        }
        let bounds = Bounds { start: log.start(), end: partition.end.get() };
        Ok(Slice { bounds, extent: log.read(offset, bounds.end, limit)? })
    }

    fn watch(&self, partition: PartitionId, waiter: &Arc<Notify>) {
        self.partition(partition).end.register(waiter);
    }

    fn start(&self, partition: PartitionId) -> Result<Offset> {
        Ok(self.partition(partition).log()?.start())
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.shared.store.await_acknowledged().await;
        Ok(Bounds { start: self.start(partition)?, end: self.partition(partition).end.get() })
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

    async fn delete_records(&self, partition: PartitionId, offset: Offset) -> Result<()> {
        let ticket = self.shared.store.advance_start(&self.partition(partition), offset)?;
        self.shared.store.settle(ticket, Durability::Flushed).await
    }

    async fn configure(&self, settings: Settings) -> Result<()> {
        self.change(|record, _, _| record.overrides = settings.overrides).await
    }

    async fn grow(&self, partitions: u32) -> Result<()> {
        self.change(|record, now, native_end| {
            for _ in record.layout.partition_count()..partitions {
                record.add_partition(now, native_end);
            }
        })
        .await
    }

    async fn delete(&self) -> Result<()> {
        let (id, key) = {
            let view = self.view.read();
            (view.record.id, record_key(&view.record.name))
        };
        let ticket = self.shared.store.change_state(&key, None, Expect::Anything)?;
        self.shared.store.settle(ticket, Durability::Flushed).await?;
        self.shared.catalog.withdraw(id);
        self.shared.topics.remove(&id);
        self.shared.store.retain_topics(|topic| topic != id);
        Ok(())
    }
}

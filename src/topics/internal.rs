//! `__consumer_offsets`, which clients expect to find listed. Commits are in the state store, so it is empty.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use uuid::Uuid;

use super::settings::{Overrides, Settings};
use super::{Bounds, Receipt, Slice, StreamView, Topic, TopicStore, WriteOptions};
use crate::batch::ValidBatch;
use crate::checkpoints::{Checkpoint, Offsets};
use crate::error::{Error, Result};
use crate::log::ReadLimit;
use crate::sequencer::{ProducerView, Sequencer};
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

pub(super) const NAME: &str = "__consumer_offsets";
pub(super) const ID: TopicId = TopicId(Uuid::from_bytes(*b"consumer offsets"));

struct Empty;

pub(super) fn topic() -> Topic {
    let settings = Settings::new(Overrides::new()).expect("the defaults are valid");
    Topic { id: ID, name: NAME.into(), partitions: 1, ancestry: BTreeMap::new(), settings, store: Arc::new(Empty) }
}

pub(super) fn refusal<T>() -> Result<T> {
    Err(Error::InvalidName(format!("topic '{NAME}' is internal, and cannot be written to or changed")))
}

fn bounds() -> Bounds {
    Bounds::new(Offset(0), Offset(0), &Sequencer::default(), Offset(0))
}

#[async_trait]
impl TopicStore for Empty {
    fn write(&self, _: PartitionId, _: ValidBatch, _: &WriteOptions) -> Result<Receipt> {
        refusal()
    }

    fn check_transactions(&self) -> Result<()> {
        refusal()
    }

    fn read(&self, _: PartitionId, offset: Offset, _: ReadLimit) -> Result<Slice> {
        let slice = Slice { bounds: bounds(), extent: None, aborted: Vec::new() };
        (offset == Offset(0)).then_some(slice).ok_or(Error::OffsetOutOfRange)
    }

    fn watch(&self, _: PartitionId, _: &Arc<Notify>) {}

    fn start(&self, _: PartitionId) -> Result<Offset> {
        Ok(Offset(0))
    }

    async fn bounds(&self, _: PartitionId) -> Result<Bounds> {
        Ok(bounds())
    }

    async fn skip_earlier(&self, _: PartitionId, _: Timestamp) -> Result<Option<Offset>> {
        Ok(None)
    }

    async fn max_timestamp(&self, _: PartitionId) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    fn size_bytes(&self, _: PartitionId) -> u64 {
        0
    }

    fn known_bounds(&self, _: PartitionId) -> Option<Bounds> {
        Some(bounds())
    }

    fn peek(&self, _: PartitionId, _: Offset, _: ReadLimit) -> Option<Slice> {
        None
    }

    fn producers(&self, _: PartitionId) -> Result<Vec<ProducerView>> {
        Ok(Vec::new())
    }

    fn retention(&self) -> Option<Duration> {
        None
    }

    fn stream(&self) -> StreamView {
        StreamView { name: String::new(), shards: Vec::new() }
    }

    async fn offsets_after(&self, _: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets> {
        refusal()
    }

    async fn delete_records(&self, _: PartitionId, _: Offset) -> Result<()> {
        refusal()
    }

    async fn configure(&self, _: Settings) -> Result<()> {
        refusal()
    }

    async fn grow(&self, _: u32) -> Result<()> {
        refusal()
    }

    async fn delete(&self) -> Result<()> {
        refusal()
    }
}

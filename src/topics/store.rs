//! What a backend provides: a place for each topic's records, and the means to make more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::settings::Settings;
use crate::batch::ValidBatch;
use crate::checkpoints::{Checkpoint, ConsumerKind, Offsets};
use crate::cluster::Tenure;
use crate::error::{Error, Result};
use crate::layout::HashRange;
use crate::log::{Extent, ReadLimit};
use crate::meters::ShardMeter;
use crate::sequencer::{Aborted, Aborts, ProducerView, Sequencer};
use crate::store::{Durability, Store, Ticket};
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

/// A backend publishes its topics, and each change to them, in the [`super::Catalog`].
///
/// Calls that change a topic never overlap for one name, and are never cancelled.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Refuses what [`Self::create`] is bound to refuse.
    fn check(&self, spec: &TopicSpec) -> Result<()>;

    async fn create(&self, spec: TopicSpec) -> Result<()>;

    /// Takes on the existing stream that a mapping gives this topic. Returns whether there is one.
    async fn adopt(&self, _topic: &str) -> Result<bool> {
        Ok(false)
    }

    /// The topics that mappings give to existing streams.
    async fn adoptable(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The topics that another gateway, or a reload of the mappings, may have changed, made or deleted.
    async fn outdated(&self) -> Result<Vec<String>>;

    /// Takes in such a change.
    async fn refresh(&self, topic: &str) -> Result<()>;

    /// Whether a topic that the catalog lacks exists all the same: hidden, or not yet heard of.
    async fn exists(&self, _topic: TopicId) -> Result<bool> {
        Ok(false)
    }

    /// Waits until reads show every write that has been acknowledged.
    async fn await_acknowledged(&self) {}

    /// Why a client could not produce and consume now. Empty if it could.
    fn obstacles(&self) -> Vec<String>;
}

#[derive(Debug, Clone)]
pub struct TopicSpec {
    pub name: String,
    pub partitions: u32,
    pub shards: u32,
    pub settings: Settings,
}

/// Changes whenever another gateway may have led the partition in between.
pub type Leadership = Option<(ShardId, Tenure)>;

/// The records of one topic. Every partition passed in is one that the catalog has published.
#[async_trait]
pub trait TopicStore: Send + Sync {
    /// The shard whose lease makes a gateway the partition's leader. None where every gateway is as good as another.
    fn home(&self, _partition: PartitionId) -> Option<ShardId> {
        None
    }

    /// Refuses unless this gateway leads the partition, as writes and reads do.
    fn leadership(&self, _partition: PartitionId) -> Result<Leadership> {
        Ok(None)
    }

    /// Takes a batch's place in the partition's order at once. The receipt waits for the rest.
    fn write(&self, partition: PartitionId, batch: ValidBatch, options: &WriteOptions) -> Result<Receipt>;

    /// Refuses if the topic cannot take part in a transaction.
    fn check_transactions(&self) -> Result<()>;

    /// Never waits. If the records are not at hand yet, the slice is empty and a watcher is woken when they are.
    fn read(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Result<Slice>;

    /// Has `waiter` notified when a read of the partition may give something new.
    fn watch(&self, partition: PartitionId, waiter: &Arc<Notify>);

    fn start(&self, partition: PartitionId) -> Result<Offset>;

    /// Waits until the end is known.
    async fn bounds(&self, partition: PartitionId) -> Result<Bounds>;

    /// An offset before which no record is as late as `time`. None if no record at all is.
    async fn skip_earlier(&self, partition: PartitionId, time: Timestamp) -> Result<Option<Offset>>;

    async fn max_timestamp(&self, partition: PartitionId) -> Result<Option<Timestamp>>;

    fn size_bytes(&self, partition: PartitionId) -> u64;

    /// None while the end is not known. Like the next five, it neither waits nor calls AWS.
    fn known_bounds(&self, partition: PartitionId) -> Option<Bounds>;

    /// Like [`Self::read`], but None for records that are not at hand.
    fn peek(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Option<Slice>;

    fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>>;

    /// How long a record is served. None is for ever.
    fn retention(&self) -> Option<Duration>;

    fn stream(&self) -> StreamView;

    /// The pollers and fan-out consumers that the backend can see, by name.
    fn native_readers(&self) -> Vec<(ConsumerKind, String, Offsets)> {
        Vec::new()
    }

    /// For each partition, its first record after a KCL application's checkpoints.
    async fn offsets_after(&self, checkpoints: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets>;

    /// Moves the log start up to `offset`, which is not past the end.
    async fn delete_records(&self, partition: PartitionId, offset: Offset) -> Result<()>;

    /// Refuses what [`Self::configure`] is bound to refuse.
    fn check_settings(&self, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    async fn configure(&self, settings: Settings) -> Result<()>;

    async fn grow(&self, partitions: u32) -> Result<()>;

    async fn delete(&self) -> Result<()>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    /// Every transaction that began below this has been decided.
    pub stable: Offset,
    pub end: Offset,
    /// From here on there are no markers, no aborted records and no gaps.
    pub dense_from: Offset,
    /// When the oldest open transaction wrote its first record.
    pub open_since: Option<Timestamp>,
}

impl Bounds {
    /// The sequencer may be ahead of `end`.
    pub fn new(start: Offset, end: Offset, sequencer: &Sequencer, rewritten_end: Offset) -> Self {
        let open = sequencer.oldest_open().filter(|open| open.first < end);
        Self {
            start,
            stable: open.map_or(end, |open| open.first.max(start)),
            end,
            dense_from: sequencer.marker_end().max(rewritten_end),
            open_since: open.map(|open| open.began),
        }
    }
}

/// The stream behind a topic, for showing.
pub struct StreamView {
    pub name: String,
    /// In order of id.
    pub shards: Vec<ShardView>,
}

pub struct ShardView {
    pub id: ShardId,
    pub keys: HashRange,
    pub parents: Vec<ShardId>,
    pub is_open: bool,
    pub partitions: Vec<PartitionId>,
    pub meter: Arc<ShardMeter>,
    /// How far the gateway's reader is from the tip. The local backend has no reader.
    pub behind: Option<Duration>,
}

#[derive(Debug)]
pub struct Slice {
    pub bounds: Bounds,
    pub extent: Option<Extent>,
    /// The aborted transactions that may have records in the extent.
    pub aborted: Vec<Aborted>,
}

impl Slice {
    pub fn new(bounds: Bounds, extent: Option<Extent>, aborts: &Aborts) -> Self {
        Self { bounds, aborted: extent.as_ref().map(|extent| extent.aborted(aborts)).unwrap_or_default(), extent }
    }

    /// Leaves out what a `read_committed` consumer may not have yet.
    pub fn keep_stable(&mut self) {
        let stable = self.bounds.stable;
        self.extent.take_if(|extent| !extent.keep_while(|entry| entry.end_offset() <= stable));
    }
}

#[derive(Debug, Clone)]
pub struct WriteOptions {
    pub durability: Durability,
    pub deadline: Instant,
    pub pipeline: Pipeline,
}

/// The writes that one connection sends without waiting for replies.
///
/// Once one is refused in a way that invites a retry, the pipeline is broken and none of its unsent
/// writes is accepted. Otherwise they would overtake the retry.
#[derive(Debug, Clone, Default)]
pub struct Pipeline(Arc<AtomicBool>);

impl Pipeline {
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Passes `error` through, and breaks the pipeline if the client will retry.
    pub fn refuse(&self, error: Error) -> Error {
        self.0.fetch_or(error.is_transient() || matches!(error, Error::Disk(_)), Ordering::AcqRel);
        error
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Written {
    pub offset: Offset,
    pub log_start: Offset,
    /// How long the write was held back by the backend's rate limits.
    pub throttled: Duration,
}

/// A write that has its place in the order, and whose outcome is still to come.
pub enum Receipt {
    Journaled { store: Arc<Store>, ticket: Ticket, written: Written },
    Queued(oneshot::Receiver<Result<Written>>),
}

impl Receipt {
    pub async fn wait(self, options: &WriteOptions) -> Result<Written> {
        match self {
            Self::Journaled { store, ticket, written } => {
                store.settle(ticket, options.durability).await.map(|()| written)
            }
            Self::Queued(outcome) => match timeout_at(options.deadline, outcome).await {
                Ok(Ok(outcome)) => outcome,
                _ => Err(options.pipeline.refuse(Error::TimedOut("Kinesis has not confirmed the write yet".into()))),
            },
        }
    }
}

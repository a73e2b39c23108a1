//! Reads partitions for a delivery, on whichever gateway leads them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::cluster::{Call, Cluster, NodeId};
use crate::error::{Error, Result};
use crate::log::ReadLimit;
use crate::topics::{Catalog, Start, Topic};
use crate::types::{Offset, PartitionId, Timestamp, TopicId};

/// A gateway with nothing to give holds up what the others gave for this long at most.
const SHARED_WAIT: Duration = Duration::from_millis(200);

pub struct Leaders {
    pub cluster: Arc<Cluster>,
    pub catalog: Arc<Catalog>,
}

/// The committed writes of one partition, from the offset that was asked for up to `next`.
#[derive(Serialize, Deserialize)]
pub struct Stretch {
    pub writes: Vec<Write>,
    pub next: Offset,
    /// The offsets before `next` have expired, and so there are no writes.
    pub has_expired: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub offset: Offset,
    pub arrival: Timestamp,
    pub batch: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Read {
    topic: TopicId,
    from: Vec<(PartitionId, Offset)>,
    bytes: usize,
    wait: Duration,
}

#[derive(Serialize, Deserialize)]
struct Locate(TopicId, PartitionId, Start);

/// A partition with nothing new is left out.
pub type Stretches = Vec<(PartitionId, Result<Stretch>)>;

impl Call for Read {
    const NAME: &'static str = "read-partitions";
    type Reply = Result<Stretches>;
}

impl Call for Locate {
    const NAME: &'static str = "locate-start";
    type Reply = Result<Offset>;
}

impl Leaders {
    pub fn new(cluster: Arc<Cluster>, catalog: Arc<Catalog>) -> Arc<Self> {
        let this = Arc::new(Self { cluster, catalog });
        this.cluster.answer(&this, |this: Arc<Self>, read| async move { this.read_own(read).await });
        this.cluster.answer(&this, |this: Arc<Self>, locate| async move { this.locate_own(locate).await });
        this
    }

    pub async fn locate(&self, topic: &Topic, partition: PartitionId, start: Start) -> Result<Offset> {
        let leader = topic.leader(partition, &self.cluster).ok_or(Error::Elsewhere)?;
        self.cluster.call(&self.cluster.view(), leader, &Locate(topic.id, partition, start)).await?
    }

    /// About `bytes` in all, from the first partitions that have records. Waits up to `wait` if none has.
    pub async fn read(
        &self,
        topic: &Topic,
        from: Vec<(PartitionId, Offset)>,
        bytes: usize,
        wait: Duration,
    ) -> Stretches {
        let (view, mut by_leader) = (self.cluster.view(), BTreeMap::<Option<NodeId>, Vec<_>>::new());
        for place in from {
            let leader = (view.members.len() > 1).then(|| topic.leader(place.0, &self.cluster)).flatten();
            by_leader.entry(leader.filter(|&leader| Some(leader) != self.cluster.node())).or_default().push(place);
        }
        let (bytes, wait) =
            (bytes / by_leader.len().max(1), if by_leader.len() > 1 { wait.min(SHARED_WAIT) } else { wait });
        let ask = async |(leader, from): (Option<NodeId>, Vec<(PartitionId, Offset)>)| {
            let (first, read) = (from[0].0, Read { topic: topic.id, from, bytes, wait });
            let stretches = match leader {
                Some(leader) => self.cluster.call(&view, leader, &read).await.flatten(),
                None => self.read_own(read).await,
            };
            stretches.unwrap_or_else(|error| vec![(first, Err(error))])
        };
        let asks: Vec<_> = by_leader.into_iter().map(ask).collect();
        join_all(asks).await.into_iter().flatten().collect()
    }

    async fn read_own(&self, Read { topic, from, bytes, wait }: Read) -> Result<Stretches> {
        let (topic, waiter) = (self.topic(topic, from.iter().map(|place| place.0).max())?, Arc::new(Notify::new()));
        if !wait.is_zero() {
            from.iter().for_each(|&(partition, _)| topic.store.watch(partition, &waiter));
        }
        let stretches = gather(&topic, &from, bytes).await;
        if stretches.iter().any(|(_, stretch)| stretch.is_ok())
            || wait.is_zero()
            || timeout(wait, waiter.notified()).await.is_err()
        {
            return Ok(stretches);
        }
        Ok(gather(&topic, &from, bytes).await)
    }

    async fn locate_own(&self, Locate(topic, partition, start): Locate) -> Result<Offset> {
        let topic = self.topic(topic, Some(partition))?;
        let bounds = topic.store.bounds(partition).await?;
        Ok(match start {
            Start::Earliest => bounds.start,
            Start::Latest => bounds.stable,
            Start::At(time) => {
                topic.seek(partition, time, bounds.stable).await?.map_or(bounds.stable, |(offset, _)| offset)
            }
        })
    }

    fn topic(&self, id: TopicId, highest: Option<PartitionId>) -> Result<Arc<Topic>> {
        self.catalog.get_by_id(id).filter(|topic| highest < Some(PartitionId(topic.partitions))).ok_or(Error::Elsewhere)
    }
}

async fn gather(topic: &Topic, from: &[(PartitionId, Offset)], mut room: usize) -> Stretches {
    let mut stretches = Vec::new();
    for &(partition, offset) in from {
        stretches
            .extend(stretch(topic, partition, offset, &mut room).await.transpose().map(|stretch| (partition, stretch)));
        if room == 0 {
            break;
        }
    }
    stretches
}

async fn stretch(topic: &Topic, partition: PartitionId, from: Offset, room: &mut usize) -> Result<Option<Stretch>> {
    let mut slice = match topic.store.read(partition, from, ReadLimit { bytes: *room, at_least_one: true }) {
        Err(Error::OffsetOutOfRange) if from < topic.store.start(partition)? => {
            return Ok(Some(Stretch { writes: Vec::new(), next: topic.store.start(partition)?, has_expired: true }));
        }
        slice => slice?,
    };
    slice.keep_stable();
    let Some(extent) = slice.extent else { return Ok(None) };
    *room = room.saturating_sub(extent.batch_bytes());
    let mut stretch = Stretch { writes: Vec::new(), next: from, has_expired: false };
    for stored in extent.load_async().await?.writes() {
        stretch.next = stored.entry.end_offset();
        if stored.is_delivered(&slice.aborted) {
            stretch.writes.push(Write {
                offset: stored.entry.offset,
                arrival: stored.entry.arrival,
                batch: stored.batch.bytes().clone(),
            });
        }
    }
    Ok(Some(stretch))
}

//! Writes from Kinesis producers.
//!
//! Each is stored as the Kafka records that consumers see. A KPL aggregate is also kept as it was put.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};

use super::topic::{LocalTopic, View};
use crate::batch::BatchBuilder;
use crate::error::{Error, Result};
use crate::format::aggregate::Aggregate;
use crate::layout::{HashKey, HashRange, Owner, range_for};
use crate::log::{Origin, Write};
use crate::store::{Durability, Ticket};
use crate::types::{PartitionId, ShardId, Timestamp};

/// Records are gathered into Kafka batches of up to this size, which suits consumers' default limits.
const BATCH_BYTES: usize = 512 << 10;

/// The most that one request's aggregates may unpack to. Their user records share keys, so they can grow a lot.
const MAX_UNPACKED_BYTES: usize = 128 << 20;

#[derive(Debug, Clone)]
pub struct NativeRecord {
    pub partition_key: Option<String>,
    /// Decides the shard.
    pub hash_key: HashKey,
    pub data: Bytes,
}

/// Where a record was stored.
#[derive(Debug, Clone, Copy, Default)]
pub struct Placed {
    pub shard: ShardId,
    pub sequence: u64,
}

enum Route {
    Bare(PartitionId),
    Aggregate(BTreeMap<PartitionId, BatchBuilder>),
}

/// Records that follow each other in one shard and share a partition.
struct Run {
    partition: PartitionId,
    batch: BatchBuilder,
    records: Vec<usize>,
}

struct Appender<'a> {
    topic: &'a LocalTopic,
    view: &'a View,
    placed: Vec<Placed>,
    ticket: Ticket,
}

impl LocalTopic {
    pub fn shard_for(&self, key: HashKey) -> ShardId {
        self.view.read().open_shard(key).0
    }

    /// Returns once the records are on disk. Within a shard they keep their order.
    pub async fn put(&self, records: &[NativeRecord]) -> Result<Vec<Placed>> {
        loop {
            match self.try_put(records)? {
                Ok((placed, ticket)) => {
                    return self.shared.store.settle(ticket, Durability::Flushed).await.map(|()| placed);
                }
                Err(dormant) => {
                    self.change(|record, _| Result::<_>::Ok(record.layout.wake(dormant))).await?;
                    let name = &self.record().name;
                    tracing::info!("topic '{name}' has a new partition, for records that Kinesis producers wrote");
                }
            }
        }
    }

    /// Stores nothing, and names the range, if a record belongs to a dormant one.
    fn try_put(&self, records: &[NativeRecord]) -> Result<Result<(Vec<Placed>, Ticket), HashKey>> {
        let (view, now) = (self.view.read(), self.shared.clock.now());
        let (mut routes, mut unpacked) = (Vec::with_capacity(records.len()), 0);
        for record in records {
            let (shard, keys) = view.open_shard(record.hash_key);
            let route = match route(&view, keys, record, now) {
                Ok(route) => route,
                Err(dormant) => return Ok(Err(dormant)),
            };
            if let Route::Aggregate(batches) = &route {
                unpacked += batches.values().map(BatchBuilder::size_bytes).sum::<usize>();
            }
            if unpacked > MAX_UNPACKED_BYTES {
                let limit = MAX_UNPACKED_BYTES >> 20;
                return Err(Error::TooLarge(format!("the request's aggregates unpack to more than {limit} MiB")));
            }
            routes.push((shard, route));
        }
        let mut appender =
            Appender { topic: self, view: &view, placed: vec![Placed::default(); records.len()], ticket: Ticket(0) };
        let mut runs: BTreeMap<ShardId, Run> = BTreeMap::new();
        for (index, (record, (shard, route))) in records.iter().zip(routes).enumerate() {
            let fits = |run: &Run| {
                matches!(route, Route::Bare(partition) if partition == run.partition)
                    && run.batch.size_bytes() < BATCH_BYTES
            };
            if !runs.get(&shard).is_none_or(fits) {
                appender.append_run(shard, runs.remove(&shard))?;
            }
            match route {
                Route::Bare(partition) => {
                    let run = runs.entry(shard).or_insert_with(|| Run {
                        partition,
                        batch: BatchBuilder::new(now),
                        records: Vec::new(),
                    });
                    run.batch.push(record.partition_key.as_ref().map(String::as_bytes), &record.data);
                    run.records.push(index);
                }
                Route::Aggregate(batches) => appender.append_aggregate(shard, index, record, batches)?,
            }
        }
        runs.into_iter().try_for_each(|(shard, run)| appender.append_run(shard, Some(run)))?;
        for (placed, record) in appender.placed.iter().zip(records) {
            view.meters[&placed.shard].count_write(1, record.data.len());
        }
        Ok(Ok((appender.placed, appender.ticket)))
    }
}

fn route(view: &View, shard: HashRange, record: &NativeRecord, now: Timestamp) -> Result<Route, HashKey> {
    let ranges = view.record.layout.ranges_in(shard);
    let partition_for = |key: Option<&[u8]>| {
        let range = &ranges[key.map_or(0, |key| range_for(ranges, key))];
        match range.owner {
            Owner::Partition(id) => Ok(id),
            Owner::Dormant(_) => Err(range.keys.first),
        }
    };
    let Some(aggregate) = Aggregate::decode(&record.data) else {
        return partition_for(record.partition_key.as_ref().map(String::as_bytes)).map(Route::Bare);
    };
    let mut batches = BTreeMap::new();
    for user in &aggregate.records {
        let key = Some(&user.partition_key[..]);
        batches.entry(partition_for(key)?).or_insert_with(|| BatchBuilder::new(now)).push(key, &user.data);
    }
    Ok(Route::Aggregate(batches))
}

impl Appender<'_> {
    fn append_run(&mut self, shard: ShardId, run: Option<Run>) -> Result<()> {
        let Some(Run { partition, batch, records }) = run else { return Ok(()) };
        let first =
            self.append(partition, Write { batch: &batch.finish(), original: &[], origin: Origin::Native, shard })?;
        records.into_iter().zip(first..).for_each(|(index, sequence)| self.placed[index] = Placed { shard, sequence });
        Ok(())
    }

    /// The original goes with the last batch, so a Kinesis reader never sees an aggregate that a crash cut short.
    fn append_aggregate(
        &mut self,
        shard: ShardId,
        index: usize,
        record: &NativeRecord,
        mut batches: BTreeMap<PartitionId, BatchBuilder>,
    ) -> Result<()> {
        while let Some((partition, batch)) = batches.pop_first() {
            let original = if batches.is_empty() { encode_original(record) } else { Vec::new() };
            let write = Write { batch: &batch.finish(), original: &original, origin: Origin::Aggregate, shard };
            self.placed[index] = Placed { shard, sequence: self.append(partition, write)? };
        }
        Ok(())
    }

    fn append(&mut self, partition: PartitionId, write: Write<'_>) -> Result<u64> {
        let (partition, _) = &self.view.partitions[partition.index()];
        let appended = self.topic.shared.store.append(partition, write, self.view.settings.rolling)?;
        self.ticket = appended.ticket;
        Ok(appended.sequence.expect("a batch with no producer is never a repeat"))
    }
}

/// The partition key's length in two bytes, the key, and the data.
fn encode_original(record: &NativeRecord) -> Vec<u8> {
    let key = record.partition_key.as_deref().unwrap_or_default();
    let mut bytes = Vec::with_capacity(2 + key.len() + record.data.len());
    bytes.put_u16(key.len() as u16);
    bytes.put_slice(key.as_bytes());
    bytes.put_slice(&record.data);
    bytes
}

/// The partition key, empty if there was none, and the data. None if the entry has no original.
pub(super) fn decode_original(original: &Bytes) -> Option<(Bytes, Bytes)> {
    let (length, rest) = original.split_first_chunk()?;
    let (key, data) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    Some((original.slice_ref(key), original.slice_ref(data)))
}

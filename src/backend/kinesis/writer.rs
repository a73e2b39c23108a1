//! Drives a topic's queues: packs their puts into PutRecords calls, and hands back the results.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::numbering::ReadBack;
use super::partition::Status;
use super::queue::{Caller, Outgoing, Queue, Waiting};
use super::topic::KinesisTopic;
use crate::aws::kinesis::PutEntry;
use crate::aws::{AwsError, Kind};
use crate::batch::ValidBatch;
use crate::error::{Error, Result};
use crate::format::{Address, Packing, PutId};
use crate::layout::HashKey;
use crate::topics::{Receipt, TopicStore, WriteOptions};
use crate::trouble::Trouble;
use crate::types::{Offset, PartitionId, ShardId};

/// What all queues of the gateway may hold, and what one partition may have of that.
pub const MAX_QUEUED_BYTES: usize = 128 << 20;
const MAX_PARTITION_QUEUED_BYTES: usize = 32 << 20;
/// What a queued batch costs beside its bytes.
const BATCH_OVERHEAD_BYTES: usize = 512;

pub const MAX_CALL_ENTRIES: usize = 500;
pub const MAX_CALL_BYTES: usize = 4 << 20;
/// No new put leaves while this many calls are out.
const MAX_CALLS: usize = 32;
pub const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Writer {
    /// Only the queues that have work.
    queues: Mutex<BTreeMap<PartitionId, Queue>>,
    pub has_work: Notify,
    trouble: Trouble,
}

type Call = Vec<(PartitionId, Outgoing)>;

impl Writer {
    pub fn admit(
        &self,
        topic: &KinesisTopic,
        packing: Packing,
        partition: PartitionId,
        batch: &ValidBatch,
        options: &WriteOptions,
    ) -> Result<Receipt> {
        let pieces = packing.split(batch, topic.facts().max_record_bytes)?;
        let mut queues = self.queues.lock();
        let queue = queues.entry(partition).or_default();
        let (caller, receipt) =
            make_caller(topic, pieces.iter().map(|piece| piece.size).sum(), queue.waiting_bytes(), options)?;
        queue.push(Waiting { pieces: pieces.into(), deadline: options.deadline, caller });
        self.has_work.notify_one();
        Ok(receipt)
    }

    pub fn handle_read_back(&self, read_back: ReadBack, log_start: Offset) {
        if let Some(queue) = self.queues.lock().get_mut(&read_back.partition) {
            queue.handle_read_back(read_back, log_start);
            self.has_work.notify_one();
        }
    }

    pub fn awaits_read_back(&self, partitions: &BTreeSet<PartitionId>) -> bool {
        let queues = self.queues.lock();
        partitions.iter().any(|partition| queues.get(partition).is_some_and(Queue::awaits_read_back))
    }

    pub fn has_stored_put(&self, partitions: &BTreeSet<PartitionId>) -> bool {
        let queues = self.queues.lock();
        partitions.iter().any(|partition| queues.get(partition).is_some_and(Queue::has_stored_put))
    }

    /// Makes one call, and logs what goes wrong with it.
    pub async fn put(&self, topic: &KinesisTopic, entries: Vec<PutEntry>) -> Vec<Result<Option<ShardId>, AwsError>> {
        let keys: Vec<_> = entries
            .iter()
            .map(|entry| entry.hash_key.unwrap_or_else(|| HashKey::of(entry.partition_key.as_bytes())))
            .collect();
        let results = topic.stream.put(entries).await.unwrap_or_else(|error| vec![Err(error); keys.len()]);
        for (&key, _) in keys
            .iter()
            .zip(&results)
            .filter(|(_, result)| result.as_ref().is_err_and(|error| error.kind == Kind::Throttled))
        {
            topic
                .shards
                .read()
                .values()
                .rfind(|shard| shard.saved.keys.contains(key))
                .inspect(|shard| shard.meter.write_throttles.add(1));
        }
        match results.iter().find_map(|result| result.as_ref().err().filter(|error| error.kind != Kind::Throttled)) {
            Some(error) => self.trouble.report(&topic.name, &error.clone().into()),
            None => self.trouble.clear(&topic.name),
        }
        results
    }

    pub fn fail(&self, partition: PartitionId, error: &Error) {
        self.queues.lock().remove(&partition).into_iter().for_each(|mut queue| queue.fail(error));
    }

    pub fn fail_all(&self, error: &Error) {
        self.queues.lock().values_mut().for_each(|queue| queue.fail(error));
    }

    pub async fn run(topic: Arc<KinesisTopic>, packing: Packing) {
        let writer = &topic.writer;
        // One counter serves all partitions: it rises in each of them.
        let mut counter = 0;
        let mut calls = JoinSet::new();
        loop {
            while calls.try_join_next().is_some() {}
            if calls.len() >= MAX_CALLS {
                calls.join_next().await;
            }
            let (puts, deadline) = writer.poll_puts(&topic, &mut counter);
            for call in pack(puts) {
                calls.spawn(send(topic.clone(), packing, call));
            }
            match deadline {
                Some(deadline) => drop(timeout_at(deadline, writer.has_work.notified()).await),
                None => writer.has_work.notified().await,
            }
        }
    }

    /// The puts to send now, and when to look again.
    fn poll_puts(&self, topic: &KinesisTopic, counter: &mut u64) -> (Call, Option<Instant>) {
        let (now, mut puts) = (Instant::now(), Vec::new());
        let mut queues = self.queues.lock();
        let mut deadline = now + EXPIRY_INTERVAL;
        queues.retain(|&partition, queue| {
            queue.expire(now);
            let state = topic.partition(partition);
            match (state.status(), state.epoch()) {
                (Status::Stopped(error), _) => queue.fail(&error),
                (Status::Unclaimed, _) if topic.leadership(partition).is_err() => queue.fail(&Error::Elsewhere),
                // A put would not be read back for a long time, and its producer would repeat it meanwhile.
                (_, None) => {}
                (_, Some(epoch)) => {
                    let next_id = || {
                        *counter += 1;
                        PutId { epoch, counter: *counter }
                    };
                    puts.extend(queue.poll_put(now, next_id).map(|put| (partition, put)));
                    deadline = queue.retry_at().map_or(deadline, |retry_at| deadline.min(retry_at));
                }
            }
            !queue.is_idle()
        });
        (puts, (!queues.is_empty()).then_some(deadline))
    }
}

/// Reserves memory for a batch of `bytes`, whose own queue holds `queued_bytes` already.
pub fn make_caller(
    topic: &KinesisTopic,
    bytes: usize,
    queued_bytes: usize,
    options: &WriteOptions,
) -> Result<(Caller, Receipt)> {
    if bytes > MAX_QUEUED_BYTES / 2 {
        return Err(Error::TooLarge(format!("the batch would take {bytes} bytes in the stream")));
    }
    let room = topic.shared.queue_room.clone().try_acquire_many_owned((bytes + BATCH_OVERHEAD_BYTES) as u32).ok();
    let Some(room) = room.filter(|_| queued_bytes < MAX_PARTITION_QUEUED_BYTES) else {
        return Err(Error::TimedOut(format!(
            "stream '{}' is not keeping up, and its queue is full",
            topic.stream.name
        )));
    };
    let (answer, outcome) = oneshot::channel();
    Ok((Caller { answer, pipeline: options.pipeline.clone(), room }, Receipt::Queued(outcome)))
}

fn pack(puts: Call) -> Vec<Call> {
    let (mut calls, mut bytes): (Vec<Call>, usize) = (Vec::new(), 0);
    for put in puts {
        let size = put.1.size();
        match calls.last_mut() {
            Some(call) if call.len() < MAX_CALL_ENTRIES && bytes + size <= MAX_CALL_BYTES => {
                call.push(put);
                bytes += size;
            }
            _ => {
                calls.push(vec![put]);
                bytes = size;
            }
        }
    }
    calls
}

async fn send(topic: Arc<KinesisTopic>, packing: Packing, call: Call) {
    let binding = topic.binding();
    let anchor =
        |partition| binding.layout.partition(partition).expect("a published partition is in the layout").anchor;
    let entry = |(partition, put): &(PartitionId, Outgoing)| {
        let address = Address { topic: topic.id, partition: *partition, anchor: anchor(*partition) };
        let data = packing.encode(address, put.id, &put.pieces);
        PutEntry { partition_key: partition.to_string(), hash_key: Some(address.anchor), data }
    };
    let writer = &topic.writer;
    let results = writer.put(&topic, call.iter().map(entry).collect()).await;
    for ((partition, put), result) in call.iter().zip(&results) {
        if let Some(queue) = writer.queues.lock().get_mut(partition) {
            queue.handle_result(Instant::now(), put.id, result.as_ref().map(drop), fastrand::f64());
        }
        if result.as_ref().err().is_none_or(|error| error.kind == Kind::Unknown) {
            topic.expect_put(anchor(*partition), result.as_ref().ok().copied().flatten());
        }
    }
    writer.has_work.notify_one();
}

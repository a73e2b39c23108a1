//! Drives the queue of a `plain` topic.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::plain_queue::{Item, PlainQueue};
use super::topic::KinesisTopic;
use super::writer::{EXPIRY_INTERVAL, MAX_CALL_BYTES, MAX_CALL_ENTRIES, make_caller};
use crate::aws::kinesis::PutEntry;
use crate::batch::ValidBatch;
use crate::error::Result;
use crate::format::plain::Plain;
use crate::topics::{Receipt, WriteOptions};
use crate::types::PartitionId;

const MAX_CALLS: usize = 8;
/// What a queued record costs beside its key and data.
const RECORD_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct PlainWriter {
    pub queue: Mutex<PlainQueue>,
    has_work: Notify,
}

impl PlainWriter {
    pub fn admit(
        &self,
        topic: &KinesisTopic,
        plain: Plain,
        partition: PartitionId,
        batch: &ValidBatch,
        options: &WriteOptions,
    ) -> Result<Receipt> {
        let records = plain.unpack(batch, topic.facts().max_record_bytes)?;
        let mut queue = self.queue.lock();
        let (caller, receipt) =
            make_caller(topic, batch.records.len() + records.len() * RECORD_OVERHEAD_BYTES, queue.bytes(), options)?;
        queue.push(
            batch.batch.producer().map(|stamp| (partition, stamp)),
            records,
            plain.is_ordered,
            options.deadline,
            caller,
        );
        self.has_work.notify_one();
        Ok(receipt)
    }

    pub async fn run(topic: Arc<KinesisTopic>) {
        let (writer, mut calls) = (&topic.plain_writer, JoinSet::new());
        loop {
            while calls.try_join_next().is_some() {}
            if calls.len() >= MAX_CALLS {
                calls.join_next().await;
            }
            let (call, deadline) = {
                let (mut queue, now) = (writer.queue.lock(), Instant::now());
                queue.expire(now);
                let call = queue.poll_call(now, MAX_CALL_ENTRIES, MAX_CALL_BYTES);
                let deadline = queue.retry_at().into_iter().fold(now + EXPIRY_INTERVAL, Instant::min);
                (call, (!queue.is_idle()).then_some(deadline))
            };
            match deadline {
                _ if !call.is_empty() => drop(calls.spawn(send(topic.clone(), call))),
                Some(deadline) => drop(timeout_at(deadline, writer.has_work.notified()).await),
                None => writer.has_work.notified().await,
            }
        }
    }
}

async fn send(topic: Arc<KinesisTopic>, call: Vec<Item>) {
    let entry = |item: &Item| PutEntry {
        partition_key: item.record.partition_key.clone(),
        hash_key: None,
        data: item.record.data.to_vec(),
    };
    let results = topic.writer.put(&topic, call.iter().map(entry).collect()).await;
    let (now, jitter) = (Instant::now(), fastrand::f64());
    for (item, result) in call.into_iter().zip(&results) {
        topic.plain_writer.queue.lock().handle_result(now, item, result.as_ref().map(drop), jitter);
        if let Some(shard) = result.as_ref().ok().and_then(|id| topic.shards.read().get(&(*id)?).cloned()) {
            shard.has_news.notify_one();
        }
    }
    topic.plain_writer.has_work.notify_one();
}

//! Calls a function with Lambda's Kinesis event. Each partition goes at its own pace, and a record may arrive twice.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::book::Book;
use super::record::{REGION, Record, runs, stream_arn};
use super::run::{Backoff, Run};
use super::source::{READ_BYTES, Source, WAIT, is_released};
use super::{Function, post};
use crate::error::{Error, Result};
use crate::layout::HashKey;
use crate::types::{Offset, PartitionId, TopicId};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// In base64 that stays under the 6 MB that Lambda takes.
const EVENT_BYTES: usize = 4 << 20;
/// What all partitions may hold together, beside one batch each.
const HELD_BYTES: usize = 64 << 20;

struct Caller<'a> {
    run: &'a Run,
    function: &'a Function,
    topic: TopicId,
}

pub async fn run(run: &Run, function: &Function, mut book: Book) -> Result<Infallible> {
    let (caller, mut lanes) = (Caller { run, function, topic: book.progress.topic }, FuturesUnordered::new());
    let mut begun = std::collections::BTreeSet::new();
    loop {
        let topic = run.leaders.catalog.get_by_id(caller.topic).ok_or(Error::UnknownTopic)?;
        let offsets = run.place.lock().clone().map(|(_, offsets)| offsets).unwrap_or_default();
        for partition in topic.partition_ids().filter(|&id| is_released(&topic, id, &offsets) && begun.insert(id)) {
            let place = (partition, offsets.get(&partition).copied().unwrap_or_default());
            lanes.push(caller.follow(place, READ_BYTES.min(HELD_BYTES / topic.partitions as usize)));
        }
        drop(topic);
        let save = async {
            if book.progress.offsets != offsets {
                book.progress.offsets = offsets;
                book.save().await?;
            }
            sleep(SAVE_INTERVAL).await;
            Result::<()>::Ok(())
        };
        tokio::select! { saved = save => saved?, Some(failed) = lanes.next() => return failed, }
    }
}

impl Caller<'_> {
    async fn follow(&self, place @ (partition, _): (PartitionId, Offset), bytes: usize) -> Result<Infallible> {
        let Function { batch_size, window, parallel, .. } = *self.function;
        let mut source = Source::single(self.run, self.topic, place, bytes);
        let advance =
            |offset| self.run.place.lock().iter_mut().for_each(|(_, offsets)| _ = offsets.insert(partition, offset));
        let (mut records, round) = (Vec::new(), batch_size * parallel);
        loop {
            if records.is_empty() {
                advance(source.reached[&partition]);
                records = source.take(WAIT).await?;
            }
            let due = Instant::now() + window;
            let is_short = |records: &[Record]| {
                (1..round).contains(&records.len()) && records.iter().map(|record| record.weight).sum::<usize>() < bytes
            };
            while is_short(&records) && (Instant::now() < due || !source.is_caught_up()) {
                records.extend(source.take(WAIT.min(due - Instant::now())).await?);
            }

            // What is left over waits for more, unless it has waited already.
            let count = if records.len() > round { records.len() / round * round } else { records.len() };
            for round in records[..count].chunks(round) {
                let mut lanes = vec![Vec::new(); parallel];
                for record in round {
                    let hash = if record.key.is_empty() || parallel == 1 {
                        record.offset.0 as u128
                    } else {
                        HashKey::of(&record.key).0
                    };
                    lanes[hash as usize % parallel].push(record.clone());
                }
                join_all(lanes.iter().map(|lane| self.deliver(lane))).await;
                advance(round[round.len() - 1].offset + 1);
            }
            records.drain(..count);
        }
    }

    async fn deliver(&self, lane: &[Record]) {
        for mut batch in runs(lane, self.function.batch_size, EVENT_BYTES) {
            let mut backoff = Backoff::new();
            while !batch.is_empty()
                && let Err((done, error)) = self.invoke(batch).await
            {
                self.run.delivered.add(done);
                if done > 0 {
                    backoff = Backoff::new();
                }
                backoff.wait(self.run, &error).await;
                batch = self.without_expired(&batch[done..]);
            }
            self.run.delivered.add(batch.len());
            self.run.note_success();
        }
    }

    /// The error tells how many records lie before the first that failed.
    async fn invoke(&self, batch: &[Record]) -> Result<(), (usize, Error)> {
        let answer = post::call_function(&self.function.url, &self.event(batch)).await.map_err(|error| (0, error))?;
        if !answer.status.is_success() || answer.is_function_error() {
            return Err((0, answer.error()));
        }
        // As in Lambda, a failure that names no record of the batch fails all of it.
        let position = |failure: &Value| {
            let offset = failure["itemIdentifier"].as_str().and_then(|text| text.parse().ok());
            offset
                .and_then(|offset| batch.binary_search_by_key(&Offset(offset), |record| record.offset).ok())
                .unwrap_or(0)
        };
        let first = match &answer.body["batchItemFailures"] {
            Value::Null => None,
            Value::Array(failures) => failures.iter().map(position).min(),
            _ => Some(0),
        };
        first.map_or(Ok(()), |first| Err((first, answer.error())))
    }

    fn without_expired<'a>(&self, batch: &'a [Record]) -> &'a [Record] {
        let start = |topic: std::sync::Arc<crate::topics::Topic>| Some(self.run.clock.now() - topic.store.retention()?);
        let horizon = self.run.leaders.catalog.get_by_id(self.topic).and_then(start);
        let (expired, kept) = batch.split_at(batch.iter().take_while(|record| Some(record.arrival) < horizon).count());
        expired.iter().for_each(|record| self.run.note_expired(record.partition, record.offset, record.offset + 1));
        kept
    }

    fn event(&self, batch: &[Record]) -> Value {
        let source = stream_arn(&self.run.spec.topic);
        let describe = |record: &Record| {
            json!({
             "kinesis": {
              "kinesisSchemaVersion": "1.0",
              "partitionKey": record.partition_key(),
              "sequenceNumber": record.offset.to_string(),
              "data": record.base64(),
              "approximateArrivalTimestamp": record.arrival.0 as f64 / 1000.0,
             },
             "eventSource": "aws:kinesis",
             "eventVersion": "1.0",
             "eventID": format!("{}:{}", record.shard(), record.offset),
             "eventName": "aws:kinesis:record",
             "invokeIdentityArn": "arn:aws:iam::000000000000:role/shardgate",
             "awsRegion": REGION,
             "eventSourceARN": source,
            })
        };
        Value::from_iter([("Records", batch.iter().map(describe).collect::<Value>())])
    }
}

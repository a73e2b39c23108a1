//! Reading a partition as a `read_committed` consumer does, a batch at a time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;

use super::{Client, ClientError, Result, Route};
use crate::batch::{Batch, BatchError, Decision};
use crate::kafka::wire::topic_name;
use crate::types::{Offset, Timestamp};

const READ_COMMITTED: i8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Start,
    /// Where the first open transaction begins, or else the end.
    Stable,
    End,
    Time(Timestamp),
}

#[derive(Debug)]
pub struct Fetched {
    /// The committed batches, each with its first offset. The first may begin before the offset that was asked for.
    pub batches: Vec<(Offset, Batch)>,
    /// Past the markers and aborted batches too.
    pub next: Offset,
    pub stable: Offset,
}

impl Client {
    /// None if no record is as late as the time.
    pub async fn offset(&self, topic: &str, partition: i32, position: Position) -> Result<Option<Offset>> {
        let time = match position {
            Position::Start => -2,
            Position::Stable | Position::End => -1,
            Position::Time(time) => time.0,
        };
        let (route, wanted) = (
            Route::Leader(topic.into(), partition),
            ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time),
        );
        let topics = vec![ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![wanted])];
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level((position == Position::Stable).into());
        let reply = self.call(&route, &request.with_topics(topics), 6).await?;
        let found = reply.topics.first().and_then(|topic| topic.partitions.first()).ok_or_else(incomplete)?;
        self.check(&route, found.error_code, None).map(|()| (found.offset >= 0).then_some(Offset(found.offset)))
    }

    /// Reads partitions of one topic that have the same leader, up to about `max_bytes` in all.
    pub async fn fetch(
        &self,
        topic: &str,
        from: &[(i32, Offset)],
        max_bytes: i32,
        wait: Duration,
    ) -> Result<Vec<Result<Fetched>>> {
        let wanted = |&(index, offset): &(i32, Offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(max_bytes)
        };
        let topics = vec![
            FetchTopic::default().with_topic(topic_name(topic)).with_partitions(from.iter().map(wanted).collect()),
        ];
        let request =
            FetchRequest::default().with_isolation_level(READ_COMMITTED).with_min_bytes(1).with_max_bytes(max_bytes);
        let route = |index| Route::Leader(topic.into(), index);
        let reply = self
            .call(&route(from[0].0), &request.with_max_wait_ms(wait.as_millis() as i32).with_topics(topics), 12)
            .await;
        let reply = reply.inspect_err(|_| from.iter().for_each(|&(index, _)| self.forget(&route(index))))?;
        self.check(&route(from[0].0), reply.error_code, None)?;
        let mut found: HashMap<i32, PartitionData> =
            reply.responses.into_iter().flat_map(|topic| topic.partitions).map(|p| (p.partition_index, p)).collect();
        let read = |&(index, offset): &(i32, Offset)| {
            let data = found.remove(&index).ok_or_else(incomplete)?;
            self.check(&route(index), data.error_code, None)?;
            let subject = format!("{topic}-{index}");
            committed(data, offset).map_err(|error| ClientError::Refused {
                code: Code::InvalidRecord,
                subject,
                detail: error.to_string(),
            })
        };
        Ok(from.iter().map(read).collect())
    }

    pub async fn fetch_one(
        &self,
        topic: &str,
        partition: i32,
        from: Offset,
        max_bytes: i32,
        wait: Duration,
    ) -> Result<Fetched> {
        self.fetch(topic, &[(partition, from)], max_bytes, wait).await?.remove(0)
    }
}

fn committed(data: PartitionData, from: Offset) -> Result<Fetched, BatchError> {
    let mut announced: Vec<_> =
        data.aborted_transactions.into_iter().flatten().map(|a| (a.first_offset, a.producer_id.0)).collect();
    announced.sort_unstable_by(|a, b| b.cmp(a));
    let (mut bytes, mut aborting) = (data.records.unwrap_or_default(), HashSet::new());
    let mut fetched = Fetched { batches: Vec::new(), next: from, stable: Offset(data.last_stable_offset) };
    while let Some((base, batch)) = Batch::split_served(&mut bytes)? {
        let (end, producer) = (base + batch.span(), batch.producer().map(|stamp| stamp.id));
        while let Some((_, producer)) = announced.pop_if(|(first, _)| *first < end.0) {
            aborting.insert(producer);
        }
        if batch.is_control() {
            producer.filter(|_| batch.decision() == Some(Decision::Abort)).inspect(|id| _ = aborting.remove(id));
        } else if end > from
            && batch.count() > 0
            && !(batch.is_transactional() && producer.is_some_and(|id| aborting.contains(&id)))
        {
            fetched.batches.push((base, batch));
        }
        fetched.next = fetched.next.max(end);
    }
    Ok(fetched)
}

fn incomplete() -> ClientError {
    ClientError::Lost("a reply leaves out a partition".into())
}

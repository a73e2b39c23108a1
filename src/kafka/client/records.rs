//! Reading a partition as a `read_committed` consumer does, a batch at a time.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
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
    /// The committed batches, each with its first offset. The first may begin before the offset that was asked
    /// for, and compaction may have left one empty.
    pub batches: Vec<(Offset, Batch)>,
    /// Past the markers and aborted batches too.
    pub next: Offset,
}

impl Client {
    /// One for each partition, which is None if it has no record as late as the time.
    pub async fn offsets(
        &self,
        topic: &str,
        partitions: Range<i32>,
        position: Position,
    ) -> Result<Vec<Option<Offset>>> {
        let time = match position {
            Position::Start => -2,
            Position::Stable | Position::End => -1,
            Position::Time(time) => time.0,
        };
        let (route, mut by_leader, mut found) =
            (|index| Route::Leader(topic.into(), index), BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for index in partitions.clone() {
            let wanted = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time);
            by_leader.entry(self.resolve(&route(index)).await?.to_string()).or_default().push(wanted);
        }
        for wanted in by_leader.into_values() {
            let leader = route(wanted[0].partition_index);
            let topics = vec![ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(wanted)];
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level((position == Position::Stable).into());
            for told in self
                .call(&leader, &request.with_topics(topics), 6)
                .await?
                .topics
                .into_iter()
                .flat_map(|topic| topic.partitions)
            {
                self.check(&route(told.partition_index), told.error_code, None)?;
                found.insert(told.partition_index, (told.offset >= 0).then_some(Offset(told.offset)));
            }
        }
        partitions.map(|index| found.remove(&index).ok_or_else(incomplete)).collect()
    }

    pub async fn offset(&self, topic: &str, partition: i32, position: Position) -> Result<Offset> {
        self.offsets(topic, partition..partition + 1, position).await?[0].ok_or_else(incomplete)
    }

    /// Reads about `max_bytes`, and at least one batch if there is one within `wait`.
    pub async fn fetch(
        &self,
        topic: &str,
        partition: i32,
        from: Offset,
        max_bytes: i32,
        wait: Duration,
    ) -> Result<Fetched> {
        let request =
            FetchRequest::default().with_isolation_level(READ_COMMITTED).with_max_wait_ms(wait.as_millis() as i32);
        self.fetch_as(request.with_max_bytes(max_bytes), topic, partition, from).await
    }

    /// Like [`Self::fetch`], but it reads on through transactions, whatever their fate.
    pub async fn fetch_undecided(&self, topic: &str, partition: i32, from: Offset, max_bytes: i32) -> Result<Fetched> {
        self.fetch_as(FetchRequest::default().with_max_wait_ms(500).with_max_bytes(max_bytes), topic, partition, from)
            .await
    }

    /// What the broker expects next of a producer, if it remembers that and can be asked.
    pub async fn next_sequence(&self, topic: &str, partition: i32, producer: i64) -> Result<Option<i32>> {
        let wanted = describe_producers_request::TopicRequest::default()
            .with_name(topic_name(topic))
            .with_partition_indexes(vec![partition]);
        let route = Route::Leader(topic.into(), partition);
        let reply = match self.call(&route, &DescribeProducersRequest::default().with_topics(vec![wanted]), 0).await {
            Err(error) if !error.is_transient() => return Ok(None),
            reply => reply?,
        };
        let mut known = reply.topics.iter().flat_map(|topic| &topic.partitions).flat_map(|told| &told.active_producers);
        Ok(known
            .find(|known| known.producer_id.0 == producer)
            .map(|known| known.last_sequence.wrapping_add(1) & i32::MAX))
    }

    async fn fetch_as(&self, request: FetchRequest, topic: &str, partition: i32, from: Offset) -> Result<Fetched> {
        let wanted = FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(from.0)
            .with_partition_max_bytes(request.max_bytes);
        let topics = vec![FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![wanted])];
        let route = Route::Leader(topic.into(), partition);
        let reply = self.call(&route, &request.with_min_bytes(1).with_topics(topics), 12).await?;
        self.check(&route, reply.error_code, None)?;
        let data = reply.responses.into_iter().flat_map(|topic| topic.partitions).next().ok_or_else(incomplete)?;
        self.check(&route, data.error_code, None)?;
        let subject = format!("{topic}-{partition}");
        committed(data, from).map_err(|error| ClientError::Refused {
            code: Code::InvalidRecord,
            subject,
            detail: error.to_string(),
        })
    }

    /// The offset of the one batch that a reply is about.
    pub fn produced(&self, route: &Route, reply: &ProduceResponse) -> Result<Offset> {
        let told =
            reply.responses.first().and_then(|topic| topic.partition_responses.first()).ok_or_else(incomplete)?;
        self.check(route, told.error_code, told.error_message.as_ref()).map(|()| Offset(told.base_offset))
    }
}

/// With `acks=all`. Send it at a version up to 11, which names topics.
pub fn produce_request(topic: &str, partition: i32, batch: Bytes, timeout: Duration) -> ProduceRequest {
    let partitions =
        vec![produce_request::PartitionProduceData::default().with_index(partition).with_records(Some(batch))];
    let topics =
        vec![produce_request::TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(partitions)];
    ProduceRequest::default().with_acks(-1).with_timeout_ms(timeout.as_millis() as i32).with_topic_data(topics)
}

fn committed(data: PartitionData, from: Offset) -> Result<Fetched, BatchError> {
    let mut announced: Vec<_> =
        data.aborted_transactions.into_iter().flatten().map(|a| (a.first_offset, a.producer_id.0)).collect();
    announced.sort_unstable_by(|a, b| b.cmp(a));
    let (mut bytes, mut aborting) = (data.records.unwrap_or_default(), HashSet::new());
    let mut fetched = Fetched { batches: Vec::new(), next: from };
    while let Some((base, batch)) = Batch::split_served(&mut bytes)? {
        let (end, producer) = (base + batch.span(), batch.producer().map(|stamp| stamp.id));
        while let Some((_, producer)) = announced.pop_if(|(first, _)| *first < end.0) {
            aborting.insert(producer);
        }
        if batch.is_control() {
            producer.filter(|_| batch.decision() == Some(Decision::Abort)).inspect(|id| _ = aborting.remove(id));
        } else if end > from && !(batch.is_transactional() && producer.is_some_and(|id| aborting.contains(&id))) {
            fetched.batches.push((base, batch));
        }
        fetched.next = fetched.next.max(end);
    }
    Ok(fetched)
}

fn incomplete() -> ClientError {
    ClientError::Lost("a reply leaves out a partition".into())
}

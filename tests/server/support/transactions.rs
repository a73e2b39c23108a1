//! A transactional producer of the second protocol, and a `read_committed` consumer.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record, RecordBatchDecoder};

use super::batches::{encode, record, text};
use super::kafka::*;
use super::{Node, eventually};
use crate::one;

#[derive(Clone)]
pub struct Transactor {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    sequences: BTreeMap<(String, i32), i32>,
}

impl Transactor {
    pub fn init(kafka: &mut Kafka, id: &str) -> Self {
        let request = one!(InitProducerIdRequest, transactional_id = Some(name(id)), transaction_timeout_ms = 600_000);
        let reply = kafka.call(&request, 5);
        assert_eq!(outcome(reply.error_code), Ok(()));
        Self { name: id.into(), id: reply.producer_id.0, epoch: reply.producer_epoch, sequences: BTreeMap::new() }
    }

    pub fn request(&mut self, topic: &str, partition: i32, records: Vec<Record>) -> ProduceRequest {
        let next = self.sequences.entry((topic.into(), partition)).or_default();
        let (sequence, producer_id, producer_epoch) = (*next, self.id, self.epoch);
        *next += records.len() as i32;
        let stamp = |record| Record { transactional: true, producer_id, producer_epoch, sequence, ..record };
        produce_request(topic, [(partition, encode(records.into_iter().map(stamp), Compression::None))])
            .with_transactional_id(Some(name(&self.name)))
    }

    /// The value is the key too.
    pub fn send(&mut self, kafka: &mut Kafka, topic: &str, partition: i32, value: &str) -> Result<i64, Code> {
        offset_of(&kafka.call(&self.request(topic, partition, vec![record(Some(value), value)]), 12))
    }

    pub fn stage(&self, kafka: &mut Kafka, group: &str, topic: &str, offset: i64) -> Result<(), Code> {
        let partitions = vec![one!(TxnOffsetCommitRequestPartition, committed_offset = offset)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(name(&self.name))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(name(group))
            .with_topics(vec![one!(TxnOffsetCommitRequestTopic, name = name(topic), partitions = partitions)]);
        outcome(kafka.call(&request, 5).topics[0].partitions[0].error_code)
    }

    pub fn ending(&self, commit: bool) -> EndTxnRequest {
        (EndTxnRequest::default().with_transactional_id(name(&self.name)).with_committed(commit))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn end(&mut self, kafka: &mut Kafka, commit: bool) -> Result<(), Code> {
        let reply = kafka.call(&self.ending(commit), 5);
        outcome(reply.error_code)?;
        (self.id, self.epoch, self.sequences) = (reply.producer_id.0, reply.producer_epoch, BTreeMap::new());
        Ok(())
    }
}

/// What a `read_committed` consumer gets of a partition from `from` on, by Kafka's client rules.
pub fn committed_records(kafka: &mut Kafka, topic: &str, partition: i32, from: i64) -> Vec<Record> {
    let (mut next, mut records) = (from, Vec::new());
    // On Kinesis this waits until the gateway has reached the tip.
    kafka.bounds(topic, partition);
    loop {
        let request = fetch_request(topic, partition, next).with_isolation_level(1);
        let fetched = eventually("records", || {
            let fetched = kafka.fetch(&request);
            assert_eq!(outcome(fetched.error_code), Ok(()));
            (next >= fetched.last_stable_offset || fetched.records.as_ref().is_some_and(|bytes| !bytes.is_empty()))
                .then_some(fetched)
        });
        if next >= fetched.last_stable_offset {
            return records;
        }
        let (mut bytes, mut announced) = (fetched.records.unwrap(), fetched.aborted_transactions.unwrap_or_default());
        let mut aborting = BTreeSet::new();
        while !bytes.is_empty() {
            let base = i64::from_be_bytes(bytes[..8].try_into().unwrap());
            let end = base + i64::from(i32::from_be_bytes(bytes[23..27].try_into().unwrap())) + 1;
            aborting.extend(
                announced.extract_if(.., |aborted| aborted.first_offset < end).map(|aborted| aborted.producer_id.0),
            );
            for record in RecordBatchDecoder::decode(&mut bytes).unwrap().records {
                if record.control && record.key.as_deref() == Some(&[0; 4]) {
                    aborting.remove(&record.producer_id);
                } else if !record.control
                    && record.offset >= next
                    && !(record.transactional && aborting.contains(&record.producer_id))
                {
                    records.push(record);
                }
            }
            next = end;
        }
    }
}

pub fn committed_values(node: &Node, topic: &str, partition: i32) -> Vec<String> {
    committed_records(&mut node.kafka(), topic, partition, 0).iter().map(|record| text(&record.value)).collect()
}

//! Transactions through crashes, timeouts and fencing, and what each kind of reader sees of them.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use serde_json::json;
use shardgate::format::aggregate::Aggregate;

use crate::one;
use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::*;
use crate::support::transactions::*;
use crate::support::{Node, eventually, on_every_backend, wait_until};

fn stable_commit(node: &Node) -> Result<i64, Code> {
    let topics = vec![one!(OffsetFetchRequestTopic, name = name("t"), partition_indexes = vec![0])];
    let request = one!(OffsetFetchRequest, group_id = name("g"), topics = Some(topics), require_stable = true);
    let found = node.kafka().call(&request, 7).topics.remove(0).partitions.remove(0);
    outcome(found.error_code).map(|()| found.committed_offset)
}

#[test]
fn an_open_transaction_goes_on_after_a_crash_and_an_acknowledged_one_is_visible_at_once() {
    on_every_backend(|node, _| {
        node.kafka().create("t", 2);
        let mut writer = Transactor::init(&mut node.kafka(), "w");
        writer.send(&mut node.kafka(), "t", 0, "a").unwrap();
        writer.stage(&mut node.kafka(), "g", "t", 5).unwrap();
        node.kafka().produce("t", 0, batch(["plain"])).unwrap();
        node.restart();
        assert_eq!((committed_values(node, "t", 0), stable_commit(node)), (vec![], Err(Code::UnstableOffsetCommit)));
        assert_eq!(node.kafka().committed("g", "t", 0), -1);

        writer.send(&mut node.kafka(), "t", 1, "b").unwrap();
        writer.end(&mut node.kafka(), true).unwrap();
        node.restart();
        assert_eq!(stable_commit(node), Ok(5));
        assert_eq!([0, 1].map(|partition| committed_values(node, "t", partition)), [vec!["a", "plain"], vec!["b"]]);
    });
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_fenced() {
    on_every_backend(|node, advance| {
        node.kafka().create("t", 1);
        let mut writer = Transactor::init(&mut node.kafka(), "w");
        writer.send(&mut node.kafka(), "t", 0, "late").unwrap();
        writer.stage(&mut node.kafka(), "g", "t", 5).unwrap();
        node.kafka().produce("t", 0, batch(["plain"])).unwrap();
        advance(601);
        wait_until("the abort", || committed_values(node, "t", 0) == ["plain"] && stable_commit(node) == Ok(-1));
        assert_eq!(writer.send(&mut node.kafka(), "t", 0, "later"), Err(Code::InvalidProducerEpoch));
        assert_eq!(writer.end(&mut node.kafka(), true), Err(Code::InvalidTxnState));
        writer.end(&mut node.kafka(), false).unwrap();
        writer.send(&mut node.kafka(), "t", 0, "again").unwrap();
        writer.end(&mut node.kafka(), true).unwrap();
        assert_eq!(committed_values(node, "t", 0), ["plain", "again"]);
    });
}

#[test]
fn interleaved_transactions_read_the_same_from_any_offset_after_crashes() {
    on_every_backend(|node, advance| {
        let (mut random, mut kafka) = (fastrand::Rng::with_seed(7), node.kafka());
        kafka.create("t", 1);
        let mut writers = ["a", "b", "c"].map(|id| (Transactor::init(&mut kafka, id), Vec::new()));
        let mut committed = Vec::new();
        for step in 0..150 {
            let (writer, written) = &mut writers[random.usize(..3)];
            match random.u8(..10) {
                ..6 => written.push(writer.send(&mut kafka, "t", 0, "x").unwrap()),
                _ if written.is_empty() => {}
                choice => {
                    writer.end(&mut kafka, choice < 8).unwrap();
                    committed.extend(written.drain(..).filter(|_| choice < 8));
                }
            }
            if step % 50 == 49 {
                for (writer, written) in writers.iter_mut().filter(|_| step > 50) {
                    *writer = Transactor::init(&mut kafka, &writer.name);
                    written.clear();
                }
                // Long enough for a gateway to save a mark, and to have to read what lies before it again.
                advance(if step > 50 { 1000 } else { 0 });
                (0..3).for_each(|_| _ = kafka.bounds("t", 0));
                node.restart();
                kafka = node.kafka();
            }
        }
        committed.sort_unstable();
        for from in (0..kafka.bounds("t", 0).1).step_by(11) {
            let read: Vec<_> = committed_records(&mut kafka, "t", 0, from).iter().map(|record| record.offset).collect();
            assert_eq!(read, committed[committed.partition_point(|&offset| offset < from)..]);
        }
    });
}

#[test]
fn a_decision_whose_markers_could_not_be_written_is_carried_out_after_a_crash() {
    let aws = Node::rehearsal("");
    let mut node = Node::gateway(&aws, "read: poll", "topics: [{topic: t, partitions: 2, format: kafka}]");
    let mut writer = Transactor::init(&mut node.kafka(), "w");
    (0..2).for_each(|partition| _ = writer.send(&mut node.kafka(), "t", partition, "a").unwrap());
    writer.stage(&mut node.kafka(), "g", "t", 5).unwrap();
    aws.set_faults(json!({"throttle": 1.0}));
    let mut waiting = node.kafka();
    waiting.write(&frame(&writer.ending(true), 5, 0));
    let described = one!(DescribeTransactionsRequest, transactional_ids = vec![name("w")]);
    wait_until("the decision", || {
        &*node.kafka().call(&described, 0).transaction_states[0].transaction_state == "PrepareCommit"
    });
    node.kill();
    aws.set_faults(json!({}));
    node.restart();
    assert_eq!(eventually("the commit", || stable_commit(&node).ok()), 5);
    assert_eq!([0, 1].map(|partition| committed_values(&node, "t", partition)), [["a"], ["a"]]);
    assert_eq!(writer.end(&mut node.kafka(), true), Ok(()));
}

#[test]
fn a_local_kinesis_reader_gets_committed_records_only_and_in_order() {
    let node = Node::start("topics: [{topic: t, partitions: 2, shards: 1}]");
    let (kafka, kinesis) = (&mut node.kafka(), node.kinesis());
    let mut writer = Transactor::init(kafka, "w");
    writer.send(kafka, "t", 0, "aborted").unwrap();
    writer.end(kafka, false).unwrap();
    kinesis.put("t", "k", "before");
    writer.send(kafka, "t", 1, "committed").unwrap();
    kafka.produce("t", 0, batch(["after"])).unwrap();
    let mut page = kinesis.call("GetRecords", json!({"ShardIterator": kinesis.iterator("t", 0, json!({}))}));
    assert_eq!(texts(&list(&page["Records"])), ["before"]);
    writer.end(kafka, true).unwrap();
    assert_eq!(texts(&kinesis.drain(page["NextShardIterator"].take(), 1)), ["committed", "after"]);
}

#[test]
fn a_format_that_kinesis_readers_can_read_needs_consent_and_hides_its_markers() {
    let aws = Node::rehearsal("");
    let topics = "topics: [{topic: kpl, shards: 1}, {topic: plain, shards: 1, format: plain}, {topic: t, shards: 1, transactions: true}]";
    let node = Node::gateway(&aws, "read: poll", topics);
    let kafka = &mut node.kafka();
    let mut writer = Transactor::init(kafka, "w");
    for (topic, cause) in [("kpl", "`transactions: true`"), ("plain", "cannot carry transactions")] {
        let reply = kafka.call(&writer.request(topic, 0, vec![record(None, "a")]), 12);
        assert_eq!(offset_of(&reply), Err(Code::PolicyViolation));
        assert!(reply.responses[0].partition_responses[0].error_message.as_ref().unwrap().contains(cause));
    }
    writer.send(kafka, "t", 0, "a").unwrap();
    writer.end(kafka, true).unwrap();
    assert!(aws.kinesis().read("kpl", 0).is_empty() && aws.kinesis().read("plain", 0).is_empty());
    let stored: Vec<_> = aws.kinesis().read("t", 0).iter().map(data_of).collect();
    assert_eq!(Aggregate::decode(&stored[0].clone().into()).unwrap().records.len(), 1);
    assert!(stored[1].starts_with(&stored[0][..4]) && Aggregate::decode(&stored[1].clone().into()).is_none());
}

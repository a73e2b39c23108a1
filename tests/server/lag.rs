//! Lag, as `/metrics` reports it. The clock of a rehearsal stands in for waiting.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::records::{Compression, Record};
use serde_json::json;

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::*;
use crate::support::node::http;
use crate::support::transactions::Transactor;
use crate::support::{Node, eventually, numbered, on_every_backend, wait_until};

const AGE: &str = "shardgate_iterator_age_seconds";
const RECORDS: &str = "shardgate_lag_records";

fn scrape(node: &Node) -> BTreeMap<String, f64> {
    let text = String::from_utf8(http(node.http, "GET /metrics", &[], &[]).1).unwrap();
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}

fn series(metric: &str, consumer: &str, kind: &str, partition: &str) -> String {
    format!(r#"{metric}{{consumer="{consumer}",kind="{kind}",topic="t",partition="{partition}"}}"#)
}

/// Of group "g" on partition 0.
fn value(node: &Node, metric: &str) -> f64 {
    eventually(metric, || scrape(node).get(&series(metric, "g", "group", "0")).copied())
}

fn commit(node: &Node, offset: i64) {
    node.kafka().commit(&commit_request("g", "t", [(0, offset)])).unwrap();
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn a_dead_consumer_keeps_falling_behind_across_a_restart() {
    on_every_backend(|node, advance| {
        node.kafka().create("t", 1);
        commit(node, 0);
        node.kafka().produce("t", 0, batch(numbered(0..100))).unwrap();
        // Long enough for a gateway to save a mark, so that it must read the record again to date it.
        advance(1000);
        (0..3).for_each(|_| _ = node.kafka().bounds("t", 0));
        node.restart();
        assert_eq!(value(node, RECORDS), 100.0);
        let earlier = value(node, AGE);
        assert!((1000.0..1100.0).contains(&earlier), "{earlier}");
        wait_until("the age to rise", || value(node, AGE) > earlier);
        assert_eq!(scrape(node)[r#"kafka_consumergroup_lag{consumergroup="g",topic="t",partition="0"}"#], 100.0);
    });
}

#[test]
fn age_counts_from_arrival_whatever_the_producer_says_and_is_zero_when_idle() {
    on_every_backend(|node, advance| {
        node.kafka().create("t", 1);
        let stamped = |timestamp| encode([Record { timestamp, ..record(None, "v") }], Compression::None);
        for (offset, timestamp) in [(0, 1_000), (1, 4_000_000_000_000)] {
            commit(node, offset);
            let sent = now();
            node.kafka().produce("t", 0, stamped(timestamp)).unwrap();
            let acknowledged = now();
            std::thread::sleep(std::time::Duration::from_millis(300));
            let (asked, age, answered) = (now(), value(node, AGE), now());
            assert!((asked - acknowledged - 0.1..answered - sent + 0.1).contains(&age), "{age}");
        }
        commit(node, 2);
        advance(3600);
        node.kafka().bounds("t", 0);
        assert_eq!((value(node, AGE), value(node, RECORDS)), (0.0, 0.0));
    });
}

#[test]
fn headroom_runs_out_and_then_records_count_as_lost() {
    on_every_backend(|node, advance| {
        node.kafka().try_create("t", 1, &[("retention.ms", "7200000"), ("segment.ms", "60000")]).unwrap();
        commit(node, 0);
        node.kafka().produce("t", 0, batch(numbered(0..5))).unwrap();
        advance(3600);
        node.kafka().produce("t", 0, batch(["later"])).unwrap();
        assert!((3500.0..=3600.0).contains(&value(node, "shardgate_retention_headroom_seconds")));
        assert_eq!(value(node, "shardgate_expired_unread_records"), 0.0);
        advance(4000);
        wait_until("expiry", || value(node, "shardgate_expired_unread_records") == 5.0);
        assert_eq!(value(node, RECORDS), 1.0);
    });
}

#[test]
fn partitions_without_a_commit_are_flagged_and_stay_out_of_sums() {
    let node = Node::start("topics: [{topic: t, partitions: 3}]");
    (0..3).for_each(|partition| _ = node.kafka().produce("t", partition, batch(numbered(0..10))).unwrap());
    commit(&node, 4);
    let metrics = scrape(&node);
    assert_eq!(metrics[r#"kafka_consumergroup_lag_sum{consumergroup="g",topic="t"}"#], 6.0);
    assert_eq!(metrics.keys().filter(|series| series.contains(r#"reason="no_commit""#)).count(), 2);
    assert_eq!(metrics.keys().filter(|series| series.starts_with(AGE)).count(), 1);
}

#[test]
fn series_vanish_with_their_topic_or_group_and_lag_is_never_negative() {
    let node = Node::start("");
    let naming = |text: &str| scrape(&node).keys().filter(|series| series.contains(text)).count();
    let mut kafka = node.kafka();
    kafka.create("t", 1);
    commit(&node, 50);
    assert_eq!(value(&node, RECORDS), 0.0);
    kafka.delete("t").unwrap();
    assert_eq!(naming(r#"topic="t""#), 0);
    kafka.create("t", 1);
    assert_eq!(naming(AGE), 0);
    commit(&node, 0);
    assert_eq!(naming(AGE), 1);
    kafka.call(&DeleteGroupsRequest::default().with_groups_names(vec![name("g")]), 2);
    assert_eq!(naming(r#"="g""#), 0);
}

#[test]
fn past_the_cap_lag_is_rolled_up_by_topic() {
    let node = Node::start("metrics: {max_series: 100}\ntopics: [{topic: t, partitions: 50}]");
    (0..50).for_each(|partition| _ = node.kafka().produce("t", partition, batch(["v"])).unwrap());
    node.kafka().commit(&commit_request("g", "t", (0..50).map(|partition| (partition, 0)))).unwrap();
    let metrics = scrape(&node);
    assert_eq!(metrics[&series(RECORDS, "g", "group", "all")], 50.0);
    assert!(metrics.keys().filter(|series| series.contains("topic=")).count() <= 100);
    assert!(metrics["shardgate_dropped_series"] > 0.0);
}

#[test]
fn a_group_id_stays_text_in_a_label() {
    let node = Node::start("topics: [{topic: t}]");
    node.kafka().commit(&commit_request("a\"} 1\n\\", "t", [(0, 0)])).unwrap();
    assert_eq!(scrape(&node)[&series(RECORDS, r#"a\"} 1\n\\"#, "group", "0")], 0.0);
}

#[test]
fn only_the_poller_that_stopped_falls_behind_and_its_series_outlasts_a_split() {
    let node = Node::start("");
    let kinesis = node.kinesis();
    kinesis.create("t", 1);
    let read_as = |access_key: &str, shard| {
        let headers = headers("GetRecords", "json").map(|header| header.replace("=test/", &format!("={access_key}/")));
        let body = json!({"ShardIterator": kinesis.iterator("t", shard, json!({}))}).to_string();
        assert_eq!(http(kinesis.0, "POST /", &headers, body.as_bytes()).0, 200);
    };
    let lag_of = |access_key: &str| -> f64 {
        let prefix = format!(r#"{RECORDS}{{consumer="{access_key}",kind="poller""#);
        let lags = scrape(&node).into_iter().filter(|(series, _)| series.starts_with(&prefix));
        lags.map(|(_, lag)| lag).reduce(|a, b| a + b).unwrap()
    };
    kinesis.put("t", "a", "read by both");
    ["stopped", "running"].into_iter().for_each(|reader| read_as(reader, 0));
    kinesis.split("t", &shard_id(0), u128::MAX / 2);
    numbered(0..20).iter().for_each(|key| _ = kinesis.put("t", key, "v"));
    (0..3).for_each(|shard| read_as("running", shard));
    assert_eq!((lag_of("stopped"), lag_of("running")), (20.0, 0.0));
}

#[test]
fn a_fan_out_consumer_has_lag_until_it_is_deregistered() {
    let node = Node::start("");
    let kinesis = node.kinesis();
    kinesis.create("t", 1);
    kinesis.put("t", "a", "delivered");
    let consumer = json!({"StreamARN": arn("t"), "ConsumerName": "app"});
    let registered = kinesis.call("RegisterStreamConsumer", consumer.clone());
    kinesis.split("t", &shard_id(0), u128::MAX / 2);
    kinesis.put("t", "a", "unread");
    // The subscription ends with its closed shard.
    let subscribe = json!({
        "ConsumerARN": registered["Consumer"]["ConsumerARN"],
        "ShardId": shard_id(0),
        "StartingPosition": {"Type": "TRIM_HORIZON"},
    });
    assert_eq!(kinesis.send("SubscribeToShard", "json", subscribe.to_string().as_bytes()).0, 200);
    let series = series(RECORDS, "app", "fan_out", "0");
    assert_eq!(scrape(&node)[&series], 1.0);
    kinesis.call("DeregisterStreamConsumer", consumer);
    wait_until("the series to go", || !scrape(&node).contains_key(&series));
}

#[test]
fn a_scrape_answers_while_kinesis_is_away() {
    let mut aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: t, partitions: 1}]");
    commit(&gateway, 0);
    gateway.kafka().produce("t", 0, batch(["v"])).unwrap();
    aws.kill();
    assert_eq!(value(&gateway, RECORDS), 1.0);
    assert!(value(&gateway, AGE) > 0.0);
}

#[test]
fn markers_and_aborted_or_undecided_records_are_not_lag() {
    on_every_backend(|node, advance| {
        let kafka = &mut node.kafka();
        kafka.create("t", 1);
        let mut writer = Transactor::init(kafka, "w");
        for commit in [true, false, true] {
            (0..2).for_each(|_| _ = writer.send(kafka, "t", 0, "x").unwrap());
            writer.end(kafka, commit).unwrap();
        }
        writer.send(kafka, "t", 0, "open").unwrap();
        advance(100);
        kafka.bounds("t", 0);
        for (offset, lag) in [(0, 4.0), (2, 2.0), (4, 2.0), (7, 1.0), (8, 0.0)] {
            commit(node, offset);
            assert_eq!((value(node, RECORDS), value(node, AGE) > 0.0), (lag, lag > 0.0), "at offset {offset}");
        }
        assert!(scrape(node)[r#"shardgate_open_transaction_age_seconds{topic="t",partition="0"}"#] >= 100.0);
    });
}

//! Which streams a gateway takes on, and what it does with them.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::records::{Compression, Record};
use serde_json::json;

use crate::admin::{config, set_config};
use crate::support::batches::*;
use crate::support::kinesis::*;
use crate::support::node::{command, gateway_config};
use crate::support::{Node, numbered, wait_until};

fn aws_with_stream() -> (Node, Kinesis) {
    let aws = Node::rehearsal("");
    let kinesis = aws.kinesis();
    kinesis.create("s", 1);
    (aws, kinesis)
}

#[test]
fn start_decides_where_an_adopted_stream_is_numbered_from() {
    let (aws, kinesis) = aws_with_stream();
    for value in ["expiring", "old", "recent"] {
        kinesis.put("s", "k", value);
        aws.advance_clock(7 * 3600 + 3500);
    }
    let recent = kinesis.read("s", 0)[2]["ApproximateArrivalTimestamp"].as_f64().unwrap();
    let time = humantime::format_rfc3339(std::time::UNIX_EPOCH + std::time::Duration::from_secs_f64(recent - 1.0));
    let starts = ["earliest".into(), time.to_string(), "latest".into()];
    let gateways =
        starts.map(|start| Node::gateway(&aws, "", &format!("topics: [{{topic: t, stream: s, start: {start}}}]")));
    kinesis.put("s", "k", "new");
    for (mut gateway, skipped) in gateways.into_iter().zip(0..) {
        for _ in 0..2 {
            assert_eq!(gateway.kafka().values("t", 0), ["old", "recent", "new"][skipped..]);
            gateway.restart();
        }
    }
    assert!(kinesis.consumers("s").is_empty());
}

#[test]
fn a_stream_with_a_history_is_adopted_with_its_closed_shards() {
    let (aws, kinesis) = aws_with_stream();
    kinesis.put("s", "b", "0");
    kinesis.rescale("s", 2);
    kinesis.put("s", "b", "1");
    kinesis.rescale("s", 1);
    kinesis.put("s", "b", "2");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: s}]");
    let mut kafka = gateway.kafka();
    wait_until("the dormant range to wake", || kafka.partitions("s") == 2);
    assert_eq!([kafka.values("s", 0), kafka.values("s", 1)], [numbered(0..1), numbered(1..3)]);
}

#[test]
fn records_that_are_read_in_one_page_still_expire_one_by_one() {
    let (aws, kinesis) = aws_with_stream();
    kinesis.put("s", "k", "old");
    aws.advance_clock(20 * 3600);
    kinesis.put("s", "k", "new");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: s}]");
    assert_eq!(gateway.kafka().bounds("s", 0), (0, 2));
    aws.advance_clock(1000);
    (0..3).for_each(|_| _ = gateway.kafka().bounds("s", 0));
    aws.advance_clock(5 * 3600);
    wait_until("expiry", || gateway.kafka().bounds("s", 0).0 > 0);
    assert_eq!(gateway.kafka().values("s", 0), ["new"]);
}

#[test]
fn retention_is_set_on_an_own_stream_and_only_reported_on_an_adopted_one() {
    let (aws, kinesis) = aws_with_stream();
    let gateway = Node::gateway(&aws, "", "topics: [{topic: s}]");
    let mut kafka = gateway.kafka();
    assert_eq!(config(&mut kafka, "s", "retention.ms"), "86400000");
    assert_eq!(set_config(&mut kafka, "s", "retention.ms", "172800000"), Err(Code::PolicyViolation));
    assert_eq!(kafka.try_create("own", 1, &[("retention.ms", "-1")]), Err(Code::InvalidConfig));
    kafka.create("own", 1);
    set_config(&mut kafka, "own", "retention.ms", "172800001").unwrap();
    assert_eq!(["s", "own"].map(|stream| kinesis.summary(stream)["RetentionPeriodHours"].take()), [24, 49]);
}

#[test]
fn a_recreated_stream_stops_its_topic_until_the_topic_is_deleted() {
    let (aws, kinesis) = aws_with_stream();
    let gateway = Node::gateway(&aws, "", "topics: [{topic: t, stream: s, format: kpl}]");
    let mut kafka = gateway.kafka();
    kafka.produce("t", 0, batch(["old"])).unwrap();
    let old_id = kafka.metadata("t", false).topic_id;
    kinesis.on("s", "DeleteStream", json!({"EnforceConsumerDeletion": true}));
    kinesis.create("s", 1);
    kinesis.put("s", "k", "new");
    gateway.await_log("Delete the topic to reset it");
    assert_eq!(kafka.produce("t", 0, batch(["refused"])), Err(Code::UnknownServerError));

    kafka.delete("t").unwrap();
    assert_ne!(kafka.metadata("t", false).topic_id, old_id);
    assert_eq!(kafka.values("t", 0), ["new"]);
}

#[test]
fn a_mapping_cannot_be_pointed_at_another_stream() {
    let (aws, _) = aws_with_stream();
    let mut gateway = Node::gateway(&aws, "", "topics: [{topic: t, stream: s}]");
    gateway.kill();
    std::fs::write(
        gateway.folder.path().join("other.yaml"),
        gateway_config(&aws, "", "topics: [{topic: t, stream: u}]"),
    )
    .unwrap();
    let output = command(gateway.folder.path())
        .args(["serve", "--config", "other.yaml", "--kafka", "127.0.0.1:0"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("belong to stream 's'"));
    gateway.reconfigure(&gateway_config(&aws, "", ""));
    assert_eq!(gateway.kafka().partitions("t"), 0);
}

#[test]
fn an_auto_stream_is_read_and_refused_for_writing() {
    let aws = Node::rehearsal("");
    let kinesis = aws.kinesis();
    kinesis.on("s", "CreateStream", json!({"RecordDistributionStrategy": "AUTO"}));
    (0..20).for_each(|_| drop(kinesis.on("s", "PutRecord", json!({"Data": ""}))));
    let gateway = Node::gateway(&aws, "", "topics: [{topic: s, format: kpl}]");
    let mut kafka = gateway.kafka();
    assert_eq!(kafka.produce("s", 0, batch(["v"])), Err(Code::PolicyViolation));
    let records: Vec<_> = (0..4).flat_map(|partition| kafka.read("s", partition)).collect();
    assert!(records.len() == 20 && records.iter().all(|record| record.key.is_none()));
}

#[test]
fn a_topic_name_too_long_for_a_stream_still_gets_one() {
    let aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "", "");
    for topic in ["a", "b"].map(|end| "t".repeat(248) + end) {
        gateway.kafka().create(&topic, 1);
        assert_eq!(gateway.kafka().produce(&topic, 0, batch(["v"])), Ok(0));
    }
    assert_eq!(list(&aws.kinesis().call("ListStreams", json!({}))["StreamNames"]).len(), 2);
}

#[test]
fn plain_writes_bare_records_by_key_and_in_order_despite_failures() {
    let aws = Node::rehearsal("faults: {fail_records: [2, 3]}");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: t, partitions: 2, format: plain}]");
    let mut kafka = gateway.kafka();
    assert_eq!(
        kafka.produce("t", 0, encode(numbered(0..5).iter().map(|value| record(Some("b"), value)), Compression::Lz4)),
        Ok(-1)
    );
    assert_eq!((texts(&aws.kinesis().read("t", 1)), kafka.values("t", 1)), (numbered(0..5), numbered(0..5)));

    kafka.produce("t", 0, batch(vec!["keyless"; 40])).unwrap();
    let keyless =
        [0, 1].map(|partition| kafka.read("t", partition).iter().filter(|record| record.key.is_none()).count());
    assert!(keyless[0] > 0 && keyless[1] > 0 && keyless[0] + keyless[1] == 40);
}

#[test]
fn plain_refuses_what_it_cannot_carry_unless_it_may_lose_it() {
    let aws = Node::rehearsal("");
    let mappings =
        "topics: [{topic: strict, shards: 1, format: plain}, {topic: lossy, shards: 1, format: plain, lossy: true}]";
    let gateway = Node::gateway(&aws, "", mappings);
    let mut kafka = gateway.kafka();
    let mut with_header = record(Some("k"), "v");
    with_header.headers.insert("h".into(), None);
    for awkward in [with_header, Record { value: None, ..record(Some("k"), "") }, record(Some(&"k".repeat(300)), "v")] {
        let bytes = encode([awkward], Compression::None);
        assert_eq!(
            [kafka.produce("strict", 0, bytes.clone()), kafka.produce("lossy", 0, bytes)],
            [Err(Code::InvalidRecord), Ok(-1)]
        );
    }
    assert_eq!(
        (kafka.values("strict", 0).len(), texts(&aws.kinesis().read("lossy", 0))),
        (0, ["v", "", "v"].map(String::from).into())
    );
}

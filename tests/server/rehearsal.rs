//! AWS's quotas, seeded faults and the clock.

use serde_json::{Value, json};

use crate::support::kinesis::*;
use crate::support::node::http;
use crate::support::{Node, numbered, wait_until};

fn put_all(kinesis: &Kinesis, entries: Vec<Value>) -> Vec<Value> {
    list(&kinesis.on("s", "PutRecords", json!({"Records": entries}))["Records"])
        .iter()
        .map(|result| result["ErrorCode"].clone())
        .collect()
}

fn numbered_entries(count: usize) -> Vec<Value> {
    numbered(0..count).iter().map(|value| entry("k", value)).collect()
}

#[test]
fn an_ordinary_server_has_no_controls_and_no_quotas() {
    let node = Node::start("topics: [{topic: s}]");
    assert_eq!(http(node.http, "PUT /rehearsal/clock", &[], b"{\"advance_seconds\": 1}").0, 409);
    assert!(put_all(&node.kinesis(), vec![entry("k", vec![0; 900_000]); 3]).iter().all(Value::is_null));
}

#[test]
fn exactly_the_third_record_fails() {
    let node = Node::rehearsal("faults: {fail_records: [3]}");
    node.kinesis().create("s", 1);
    assert_eq!(json!(put_all(&node.kinesis(), numbered_entries(4))), json!([null, null, "InternalFailure", null]));
    assert_eq!(texts(&node.kinesis().read("s", 0)), ["0", "1", "3"]);
}

#[test]
fn the_same_seed_deals_the_same_faults() {
    let node = Node::rehearsal("");
    node.kinesis().create("s", 1);
    let [first, again, other] = [1, 1, 2].map(|seed| {
        node.set_faults(json!({"seed": seed, "throttle": 0.3, "partial_failure": 0.3}));
        put_all(&node.kinesis(), numbered_entries(50))
    });
    assert!(first == again && first != other);
    assert_eq!(http(node.http, "PUT /rehearsal/faults", &[], b"{\"throttle\": 2}").0, 400);
}

#[test]
fn a_put_can_fail_and_be_stored_and_a_read_can_come_back_empty_or_expired() {
    let node = Node::rehearsal("");
    let kinesis = node.kinesis();
    kinesis.create("s", 1);
    for fault in ["stored_but_failed", "late_put"] {
        node.set_faults(json!({fault: 1, "late_put_ms": 100}));
        assert_eq!(kinesis.try_on("s", "PutRecord", entry("k", fault)), Err("InternalFailure".into()));
    }
    wait_until("both puts", || kinesis.read("s", 0).len() == 2);
    let read = |faults| {
        node.set_faults(faults);
        kinesis.try_call("GetRecords", json!({"ShardIterator": kinesis.iterator("s", 0, json!({}))}))
    };
    assert_eq!(read(json!({"expired_iterator": 1})), Err("ExpiredIteratorException".into()));
    let empty = read(json!({"empty_page": 1})).unwrap();
    assert!(list(&empty["Records"]).is_empty() && empty["MillisBehindLatest"] != 0);
    node.set_faults(json!({}));
    assert_eq!(kinesis.drain(empty["NextShardIterator"].clone(), 10).len(), 2);
}

#[test]
fn aws_limits_throttle_data_and_control_calls() {
    let node = Node::rehearsal("aws_limits: true");
    let kinesis = node.kinesis();
    kinesis.create("s", 1);
    let codes = put_all(&kinesis, vec![entry("k", vec![0; 400_000]); 3]);
    assert_eq!(json!(codes), json!([null, null, "ProvisionedThroughputExceededException"]));
    let input = json!({"ShardIterator": kinesis.iterator("s", 0, json!({"ShardIteratorType": "LATEST"}))});
    wait_until("a throttled read", || {
        kinesis.try_call("GetRecords", input.clone()) == Err("ProvisionedThroughputExceededException".into())
    });
    wait_until("a throttled listing", || {
        kinesis.try_call("ListStreams", json!({})) == Err("LimitExceededException".into())
    });
    let rescale = |_: &usize| {
        node.advance_clock(60);
        kinesis
            .try_on("s", "UpdateShardCount", json!({"TargetShardCount": 1, "ScalingType": "UNIFORM_SCALING"}))
            .is_ok()
    };
    assert_eq!((0..12).filter(rescale).count(), 10);
}

#[test]
fn a_hot_on_demand_shard_is_split() {
    let node = Node::rehearsal("aws_limits: true");
    let kinesis = node.kinesis();
    kinesis.on("s", "CreateStream", json!({"StreamModeDetails": {"StreamMode": "ON_DEMAND"}}));
    kinesis.await_active("s");
    put_all(&kinesis, vec![entry("k", vec![0; 900_000]); 6]);
    assert_eq!(kinesis.open_shards("s").len(), 4);
    node.advance_clock(300);
    kinesis.put("s", "k", "later");
    assert_eq!(kinesis.open_shards("s").len(), 5);
}

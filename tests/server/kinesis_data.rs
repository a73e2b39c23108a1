//! Records through the Kinesis API, and between it and Kafka's.

use bytes::Bytes;
use ciborium::{Value as Cbor, cbor};
use kafka_protocol::records::{Compression, Record};
use serde_json::json;
use shardgate::format::aggregate::{Aggregate, UserRecord};
use shardgate::layout::HashKey;

use crate::support::batches::{batch, encode, record, text};
use crate::support::kinesis::*;
use crate::support::{Node, numbered, wait_until};

pub fn aggregate(pairs: &[(&str, &str)]) -> Vec<u8> {
    let user = |(key, data): &(&str, &str)| UserRecord {
        partition_key: key.to_string().into(),
        data: data.to_string().into(),
    };
    Aggregate { records: pairs.iter().map(user).collect(), private: Bytes::new() }.encode(HashKey(0))
}

#[test]
fn a_shard_of_several_partitions_reads_in_write_order_at_any_page_size() {
    let mut node = Node::start("topics: [{topic: s, partitions: 4, shards: 1}]");
    let (kinesis, mut kafka, mut random) = (node.kinesis(), node.kafka(), fastrand::Rng::with_seed(2));
    for values in numbered(0..300).chunks(6) {
        match random.bool() {
            true => _ = kafka.produce("s", random.i32(0..4), batch(values)).unwrap(),
            false => drop(kinesis.on(
                "s",
                "PutRecords",
                json!({"Records": values.iter().map(|v| entry(v, v)).collect::<Vec<_>>()}),
            )),
        }
    }
    node.restart();
    let kinesis = node.kinesis();
    for limit in [1, 7, 10_000] {
        assert_eq!(texts(&kinesis.drain(kinesis.iterator("s", 0, json!({})), limit)), numbered(0..300));
    }
    let records = kinesis.read("s", 0);
    assert!(records.is_sorted_by(|a, b| a["SequenceNumber"].as_str() < b["SequenceNumber"].as_str()));
    for (kind, first) in [("AT_SEQUENCE_NUMBER", 100), ("AFTER_SEQUENCE_NUMBER", 101)] {
        let position = json!({"ShardIteratorType": kind, "StartingSequenceNumber": records[100]["SequenceNumber"]});
        assert_eq!(texts(&kinesis.drain(kinesis.iterator("s", 0, position), 50)), numbered(first..300));
    }
    assert_eq!((0..4).map(|partition| node.kafka().read("s", partition).len()).sum::<usize>(), 300);
}

#[test]
fn an_aggregate_is_whole_for_kinesis_and_unpacked_for_kafka() {
    let node = Node::start("topics: [{topic: s, partitions: 2, shards: 1}]");
    let (kinesis, mut kafka) = (node.kinesis(), node.kafka());
    let data = aggregate(&[("a", "1"), ("b", "2"), ("a", "3")]);
    let stored = kinesis.put("s", "outer", &data);
    let [only] = &kinesis.read("s", 0)[..] else { panic!("one record was put") };
    assert_eq!(
        (data_of(only), &only["PartitionKey"], &only["SequenceNumber"]),
        (data, &json!("outer"), &stored["SequenceNumber"])
    );
    assert_eq!([kafka.values("s", 0), kafka.values("s", 1)], [vec!["1", "3"], vec!["2"]]);
    assert_eq!(text(&kafka.read("s", 1)[0].key), "b");
}

#[test]
fn a_kafka_record_is_one_bare_record_unless_the_mapping_names_a_format() {
    let node = Node::start("topics: [{topic: bare}, {topic: packed, stream: prod-packed, format: kpl}]");
    let (kinesis, mut kafka) = (node.kinesis(), node.kafka());
    let records = [
        record(Some("key"), "v"),
        Record { key: Some(vec![0xff].into()), value: None, ..record(None, "") },
        record(None, "w"),
    ];
    for topic in ["bare", "packed"] {
        kafka.produce(topic, 0, encode(records.clone(), Compression::Zstd)).unwrap();
    }
    let bare = kinesis.read("bare", 0);
    assert_eq!(texts(&bare), ["v", "", "w"]);
    assert!(
        bare.iter().map(|record| &record["PartitionKey"]).eq(["key", "00594fd4f42ba43fc1ca0427a0576295", "0"].iter())
    );
    let [packed] = &kinesis.read("prod-packed", 0)[..] else { panic!("one batch was produced") };
    assert_eq!(Aggregate::decode(&data_of(packed).into()).unwrap().records.len(), 3);
}

#[test]
fn time_seeks_lag_iterator_expiry_and_retention_follow_the_clock() {
    let node = Node::rehearsal("");
    let kinesis = node.kinesis();
    kinesis.create("s", 1);
    for value in ["first", "second"] {
        kinesis.put("s", "k", value);
        node.advance_clock(3600);
    }
    let (iterator, records) = (kinesis.iterator("s", 0, json!({})), kinesis.read("s", 0));
    let behind = kinesis.call("GetRecords", json!({"ShardIterator": iterator, "Limit": 1}))["MillisBehindLatest"]
        .as_u64()
        .unwrap();
    assert!((3_600_000..3_700_000).contains(&behind));
    let second_at = records[1]["ApproximateArrivalTimestamp"].as_f64().unwrap();
    for (time, expected) in [(0.0, 2), (second_at, 1), (second_at + 0.001, 0)] {
        let position = json!({"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": time});
        assert_eq!(kinesis.drain(kinesis.iterator("s", 0, position), 10).len(), expected);
    }
    node.advance_clock(301);
    assert_eq!(
        kinesis.try_call("GetRecords", json!({"ShardIterator": iterator})),
        Err("ExpiredIteratorException".into())
    );
    node.advance_clock(22 * 3600);
    assert_eq!(texts(&kinesis.read("s", 0)), ["second"]);
    wait_until("Kafka's start to follow", || node.kafka().bounds("s", 0) == (1, 2));
}

#[test]
fn record_and_request_sizes_are_limited_and_a_dry_run_writes_nothing() {
    let node = Node::start("");
    let kinesis = node.kinesis();
    kinesis.create("s", 1);
    let put = |bytes: usize, more| kinesis.try_on("s", "PutRecord", with(entry("k", vec![0; bytes]), more)).map(drop);
    assert_eq!(put(1, json!({"DryRun": true})), Err("DryRunOperationException".into()));
    assert_eq!(
        put(1, json!({"ExplicitHashKey": "340282366920938463463374607431768211456"})),
        Err("InvalidArgumentException".into())
    );
    assert_eq!(put(1, json!({"PartitionKey": "é".repeat(257)})), Err("ValidationException".into()));
    assert_eq!(
        [put(1 << 20, json!({})), put((1 << 20) - 1, json!({})), put(0, json!({}))],
        [Err("ValidationException".into()), Ok(()), Ok(())]
    );
    kinesis.call("UpdateMaxRecordSize", json!({"StreamARN": arn("s"), "MaxRecordSizeInKiB": 10_240}));
    let too_much = json!({"Records": vec![entry("k", vec![0; 5_300_000]); 2]});
    assert_eq!(kinesis.try_on("s", "PutRecords", too_much), Err("InvalidArgumentException".into()));
    assert_eq!(put(2 << 20, json!({})), Ok(()));
    assert!(kinesis.read("s", 0).iter().map(|record| data_of(record).len()).eq([(1 << 20) - 1, 0, 2 << 20]));
}

#[test]
fn cbor_has_raw_bytes_and_whole_milliseconds() {
    let node = Node::start("topics: [{topic: s}]");
    let kinesis = node.kinesis();
    let call = |action, input: Cbor| -> Cbor {
        let mut body = Vec::new();
        ciborium::into_writer(&input, &mut body).unwrap();
        ciborium::from_reader(&kinesis.send(action, "cbor", &body).1[..]).unwrap()
    };
    let member = |map: &Cbor, name: &str| {
        map.as_map().unwrap().iter().find(|(key, _)| key.as_text() == Some(name)).unwrap().1.clone()
    };
    let bytes: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    call(
        "PutRecord",
        cbor!({"StreamName" => "s", "PartitionKey" => "k", "Data" => Cbor::Bytes(bytes.clone())}).unwrap(),
    );
    let as_json = kinesis.read("s", 0).remove(0);
    let millis = (as_json["ApproximateArrivalTimestamp"].as_f64().unwrap() * 1000.0).round() as i64;
    let time = Cbor::Tag(1, Box::new(millis.into()));
    let position = cbor!({"StreamName" => "s", "ShardId" => shard_id(0), "ShardIteratorType" => "AT_TIMESTAMP", "Timestamp" => time});
    let iterator = member(&call("GetShardIterator", position.unwrap()), "ShardIterator");
    let found = member(&call("GetRecords", cbor!({"ShardIterator" => iterator}).unwrap()), "Records")
        .into_array()
        .unwrap()
        .remove(0);
    assert!(data_of(&as_json) == bytes && member(&found, "Data") == Cbor::Bytes(bytes));
    assert_eq!(member(&found, "ApproximateArrivalTimestamp"), time);
}

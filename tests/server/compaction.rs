//! Compaction on every backend, and topics that outlast their streams.

use std::collections::BTreeMap;
use std::fs;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::records::{Compression, Record};

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::texts;
use crate::support::node::{command, gateway_config};
use crate::support::transactions::*;
use crate::support::{Node, eventually, on_every_backend, wait_until};

const DAY: u64 = 24 * 60 * 60;
const EAGER: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];

fn put(node: &Node, pairs: &[(&str, Option<&str>)]) -> i64 {
    let records = pairs
        .iter()
        .map(|&(key, value)| Record { value: value.map(|value| value.to_owned().into()), ..record(Some(key), "") });
    node.kafka().produce("t", 0, encode(records, Compression::Gzip)).unwrap()
}

fn contents(node: &Node, from: i64) -> Vec<String> {
    let show = |record: &Record| format!("{} {}={}", record.offset, text(&record.key), text(&record.value));
    committed_records(&mut node.kafka(), "t", 0, from).iter().map(show).collect()
}

#[track_caller]
fn await_contents(node: &Node, expected: &[&str]) {
    wait_until(&format!("{expected:?}"), || contents(node, 0) == expected);
}

/// A day at a time, each of which the gateway has read up to before the next begins.
fn let_days_pass(aws: &Node, gateway: &Node, days: u64) {
    for _ in 0..days {
        aws.advance_clock(DAY);
        (0..3).for_each(|_| _ = gateway.kafka().bounds("t", 0));
    }
}

fn archived_objects(node: &Node) -> Vec<std::path::PathBuf> {
    let list =
        |folder: std::path::PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    list(node.folder.path().join("archive"))
        .flat_map(list)
        .flat_map(list)
        .filter(|path| path.extension().is_some_and(|kind| kind == "segment"))
        .collect()
}

#[test]
fn the_latest_of_each_key_keeps_its_offset_and_a_tombstone_goes_after_its_time() {
    on_every_backend(|node, advance| {
        node.kafka().try_create("t", 1, &[&EAGER[..], &[("delete.retention.ms", "3600000")]].concat()).unwrap();
        assert_eq!(node.kafka().produce("t", 0, batch(["keyless"])), Err(Code::InvalidRecord));
        put(node, &[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]);
        put(node, &[("a", Some("2"))]);
        put(node, &[("a", Some("3")), ("c", None)]);
        await_contents(node, &["1 b=1", "4 a=3", "5 c=<null>"]);
        assert_eq!(contents(node, 3), ["4 a=3", "5 c=<null>"]);
        assert!(committed_records(&mut node.kafka(), "t", 0, 0).iter().all(|record| record.timestamp == 1000));
        assert_eq!(node.kafka().try_offset_at("t", 0, 1000), Ok(1));

        node.restart();
        advance(3601);
        await_contents(node, &["1 b=1", "4 a=3"]);
        assert_eq!((node.kafka().bounds("t", 0), put(node, &[("b", Some("2"))])), ((0, 6), 6));
        await_contents(node, &["4 a=3", "6 b=2"]);
    });
}

#[test]
fn neither_an_aborted_nor_an_open_transaction_replaces_a_value() {
    on_every_backend(|node, _| {
        let kafka = &mut node.kafka();
        kafka.try_create("t", 1, &EAGER).unwrap();
        put(node, &[("a", Some("old")), ("b", Some("old")), ("c", Some("old"))]);
        let mut writer = Transactor::init(kafka, "w");
        for (key, commit) in [("a", false), ("b", true)] {
            writer.send(kafka, "t", 0, key).unwrap();
            writer.end(kafka, commit).unwrap();
        }
        await_contents(node, &["0 a=old", "2 c=old", "5 b=b"]);
        writer.send(kafka, "t", 0, "c").unwrap();
        put(node, &[("a", Some("new"))]);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        assert_eq!(contents(node, 0), ["0 a=old", "2 c=old", "5 b=b"]);
        writer.end(kafka, false).unwrap();
        await_contents(node, &["2 c=old", "5 b=b", "8 a=new"]);
    });
}

#[test]
fn random_writes_keep_their_meaning_through_kills_during_compaction() {
    on_every_backend(|node, _| {
        node.kafka().try_create("t", 1, &[&EAGER[..], &[("delete.retention.ms", "0")]].concat()).unwrap();
        let (mut random, mut expected) = (fastrand::Rng::with_seed(3), BTreeMap::new());
        for round in 0..4 {
            let began = std::time::Instant::now();
            while began.elapsed().as_millis() < 1000 + round * 5 {
                let (key, value) =
                    (random.u8(..40).to_string(), Some(random.u32(..).to_string()).filter(|_| random.u8(..5) > 0));
                expected.insert(key.clone(), (put(node, &[(&key, value.as_deref())]), value));
            }
            node.restart();
        }
        let mut live: Vec<_> =
            expected.iter().filter_map(|(key, (offset, value))| Some((offset, key, value.as_ref()?))).collect();
        live.sort();
        let live: Vec<_> = live.iter().map(|(offset, key, value)| format!("{offset} {key}={value}")).collect();
        wait_until("only live keys", || contents(node, 0) == live);
    });
}

#[test]
fn local_compaction_frees_the_disk_and_shows_kinesis_readers_what_is_left() {
    let node = Node::start("");
    node.kafka().try_create("t", 1, &EAGER).unwrap();
    let large = encode([record(Some("a"), vec![b'x'; 500_000])], Compression::None);
    (0..10).for_each(|_| _ = node.kafka().produce("t", 0, large.clone()).unwrap());
    put(&node, &[("a", Some("small")), ("b", Some("other"))]);
    let list = |folder: std::path::PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let used = || {
        list(node.data_dir().join("local/topics"))
            .flat_map(list)
            .flat_map(fs::metadata)
            .map(|file| file.len())
            .sum::<u64>()
    };
    wait_until("the old segments to go", || used() < 1000);
    assert_eq!(texts(&node.kinesis().read("t", 0)), ["small", "other"]);
}

#[test]
fn an_archived_topic_outlasts_its_stream_and_is_never_served_without_its_archive() {
    let aws = Node::rehearsal("");
    let mut node = Node::gateway(&aws, "read: poll", "archive: archive");
    node.kafka().try_create("t", 1, &[("retention.ms", "-1")]).unwrap();
    put(&node, &[("a", Some("1")), ("a", Some("2"))]);
    let_days_pass(&aws, &node, 1);
    wait_until("an object", || !archived_objects(&node).is_empty());
    let_days_pass(&aws, &node, 8);
    assert!(aws.kinesis().read("t", 0).is_empty());
    node.restart();
    assert_eq!(put(&node, &[("b", Some("3"))]), 2);
    assert_eq!(contents(&node, 0), ["0 a=1", "1 a=2", "2 b=3"]);
    assert_eq!((node.kafka().bounds("t", 0), node.kafka().try_offset_at("t", 0, 0)), ((0, 3), Ok(0)));

    node.kill();
    let object = archived_objects(&node).remove(0);
    let mut bytes = fs::read(&object).unwrap();
    bytes[70] ^= 1;
    fs::write(&object, bytes).unwrap();
    node.restart();
    let refusal = eventually("an answer", || outcome(node.kafka().fetch(&fetch_request("t", 0, 0)).error_code).err());
    assert_eq!(refusal, Code::CorruptMessage);

    node.kill();
    let config = format!("listen: {{kafka: '127.0.0.1:0'}}\n{}", gateway_config(&aws, "", ""));
    fs::write(node.folder.path().join("bare.yaml"), config).unwrap();
    let output = command(node.folder.path()).args(["serve", "--config", "bare.yaml"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("topic 't' needs its archive"));
}

#[test]
fn consumers_get_past_offsets_that_were_lost_between_the_archive_and_the_stream() {
    let aws = Node::rehearsal("");
    let mut node = Node::gateway(&aws, "read: poll", "archive: archive");
    node.kafka().try_create("t", 1, &EAGER).unwrap();
    put(&node, &[("a", Some("1")), ("a", Some("2"))]);
    await_contents(&node, &["1 a=2"]);
    node.kill();
    aws.advance_clock(8 * DAY);
    node.restart();
    let offset = put(&node, &[("b", Some("3"))]);
    assert_eq!(contents(&node, 0), ["1 a=2".into(), format!("{offset} b=3")]);
    node.await_log("in neither the archive nor the stream");
}

#[test]
fn retention_and_deletion_empty_the_archive() {
    let aws = Node::rehearsal("");
    let node = Node::gateway(&aws, "read: poll", "archive: archive");
    let configs = [("cleanup.policy", "compact,delete"), ("retention.ms", "864000000"), ("segment.ms", "1")];
    node.kafka().try_create("t", 1, &configs).unwrap();
    put(&node, &[("a", Some("1"))]);
    wait_until("an object", || !archived_objects(&node).is_empty());
    let_days_pass(&aws, &node, 9);
    assert_eq!(contents(&node, 0), ["0 a=1"]);
    let_days_pass(&aws, &node, 2);
    wait_until("expiry", || archived_objects(&node).is_empty() && node.kafka().bounds("t", 0) == (1, 1));
    put(&node, &[("a", Some("2"))]);
    wait_until("another object", || !archived_objects(&node).is_empty());
    node.kafka().delete("t").unwrap();
    wait_until("the objects to go", || archived_objects(&node).is_empty());
}

#[test]
fn without_an_archive_a_topic_cannot_outlast_its_stream() {
    let aws = Node::rehearsal("");
    let node = Node::gateway(&aws, "read: poll", "");
    for config in [("cleanup.policy", "compact"), ("retention.ms", "-1"), ("retention.ms", "31536000001")] {
        assert_eq!(node.kafka().try_create("t", 1, &[config]), Err(Code::InvalidConfig));
    }
}

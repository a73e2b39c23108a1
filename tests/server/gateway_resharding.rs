//! Splits and merges under a gateway, and positions across them.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::kinesis_data::aggregate;
use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::*;
use crate::support::node::{command, http};
use crate::support::{Node, eventually, numbered, wait_until};

type Contents = Vec<Vec<(String, String)>>;

fn contents(kafka: &mut Kafka) -> Contents {
    let pairs = |records: Vec<kafka_protocol::records::Record>| {
        records.iter().map(|r| (text(&r.key), text(&r.value))).collect()
    };
    (0..kafka.partitions("t")).map(|partition| pairs(kafka.read("t", partition))).collect()
}

/// Random writes through both protocols, reshards, growth and crashes. `aws` is None on the local backend.
fn simulate(seed: u64, broker: &mut Node, aws: Option<&Node>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut written, mut promised, mut seen) = (0, BTreeMap::new(), Contents::new());
    for step in 0..70 {
        let (kinesis, mut kafka) = (aws.unwrap_or(broker).kinesis(), broker.kafka());
        let open = kinesis.open_shards("t");
        let (key, at) = (format!("key-{}", random.u8(..12)), random.usize(..open.len()));
        let action = random.u8(..16);
        println!("step {step}: action {action} with {key} at {at}, after {written} records");
        match action {
            0 if open.len() < 6 => kinesis.split("t", &open[at].0, random.u128(open[at].1 + 1..=open[at].2)),
            1 if at > 0 => kinesis.merge("t", &open[at].0, &open[at - 1].0),
            2 => kinesis.rescale("t", random.usize(open.len().div_ceil(2)..=(open.len() * 2).min(6).max(open.len()))),
            // A dormant range may wake by itself meanwhile, which leaves nothing to add.
            3 => drop(Some(kafka.partitions("t") + 1).map(|count| kafka.grow("t", count))),
            4 => broker.restart(),
            5 => aws.unwrap_or(broker).advance_clock(1000),
            6..9 => {
                let partition = random.i32(0..kafka.partitions("t"));
                promised
                    .insert((partition, kafka.produce("t", partition, batch([written.to_string()])).unwrap()), written);
                written += 1;
            }
            9 => {
                kinesis.put("t", &key, aggregate(&[(&key, &written.to_string()), (&key, &(written + 1).to_string())]));
                written += 2;
            }
            _ => {
                kinesis.put("t", &key, written.to_string());
                written += 1;
            }
        }
        if step % 14 == 13 {
            let now = eventually("every record", || {
                Some(contents(&mut broker.kafka())).filter(|now| now.concat().len() >= written)
            });
            assert!(
                seen.iter().zip(&now).all(|(before, now)| now.starts_with(before)),
                "seed {seed}: an offset changed"
            );
            seen = now;
        }
    }
    let mut values: Vec<usize> = seen.concat().iter().map(|(_, value)| value.parse().unwrap()).collect();
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..written), "seed {seed}");
    for ((partition, offset), value) in promised {
        assert_eq!(seen[partition as usize][offset as usize].1, value.to_string(), "seed {seed}");
    }
    // A key only ever moves to a later partition, so reading them in turn keeps it in order.
    let mut last: HashMap<String, usize> = HashMap::new();
    for (key, value) in seen.concat().into_iter().filter(|(key, _)| key.starts_with("key")) {
        assert!(last.insert(key, value.parse().unwrap()) < value.parse().ok(), "seed {seed}: a key is out of order");
    }
}

#[test]
fn offsets_stay_consecutive_and_stable_on_the_local_backend() {
    for seed in 0..8 {
        simulate(seed, &mut Node::start("rehearsal: {}\ntopics: [{topic: t, partitions: 3, shards: 2}]"), None);
    }
}

#[test]
fn offsets_stay_consecutive_and_stable_on_a_gateway() {
    let seeds = std::env::var("SHARDGATE_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (aws, read) = (Node::rehearsal(""), ["poll", "auto", "fan_out"][seed as usize % 3]);
        println!("seed {seed}");
        simulate(
            seed,
            &mut Node::gateway(&aws, &format!("read: {read}"), "topics: [{topic: t, partitions: 3, shards: 2}]"),
            Some(&aws),
        );
    }
}

#[test]
fn scaling_a_stream_that_only_kafka_writes_changes_no_partition() {
    let aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: t, partitions: 2}]");
    let mut kafka = gateway.kafka();
    for (count, offset) in [4, 3, 2, 1].into_iter().zip(0..) {
        aws.kinesis().rescale("t", count);
        assert_eq!([0, 1].map(|partition| kafka.produce("t", partition, batch([offset.to_string()]))), [Ok(offset); 2]);
    }
    assert_eq!((kafka.partitions("t"), kafka.values("t", 1)), (2, numbered(0..4)));
    gateway.await_log("holds no partition");
}

#[test]
fn growth_uses_dormant_ranges_then_splits_and_never_splits_an_on_demand_stream() {
    let aws = Node::rehearsal("");
    let kinesis = aws.kinesis();
    kinesis.on("demand", "CreateStream", json!({}));
    let gateway =
        Node::gateway(&aws, "", "topics: [{topic: t, partitions: 1, shards: 2}, {topic: demand, format: kpl}]");
    let mut kafka = gateway.kafka();
    for (topic, partitions, shards) in [("t", 2, 2), ("t", 4, 4), ("demand", 6, 4)] {
        kafka.grow(topic, partitions).unwrap();
        assert_eq!(kinesis.open_shards(topic).len(), shards);
        assert_eq!(kafka.produce(topic, partitions - 1, batch(["v"])), Ok(0));
    }
}

#[test]
fn growth_goes_on_after_a_crash() {
    let aws = Node::rehearsal("aws_limits: true");
    let mut gateway = Node::gateway(&aws, "polls_per_second: 3", "topics: [{topic: t, partitions: 1}]");
    let topic = kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic::default()
        .with_name(name("t"))
        .with_count(4);
    let mut kafka = gateway.kafka();
    kafka.write(&frame(&kafka_protocol::messages::CreatePartitionsRequest::default().with_topics(vec![topic]), 3, 0));
    wait_until("the first split", || aws.kinesis().open_shards("t").len() > 1);
    gateway.restart();
    wait_until("the rest", || gateway.kafka().partitions("t") == 4);
    assert_eq!(aws.kinesis().open_shards("t").len(), 4);
}

fn show(gateway: &Node, group: &str) -> Value {
    let arguments = ["checkpoints", "show", "--config", "config.yaml", "--topic", "t", "--json", "--group", group];
    let output = command(gateway.folder.path())
        .env("SHARDGATE_HTTP", gateway.http.to_string())
        .args(arguments)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// What importing the shown checkpoints would commit.
fn import(gateway: &Node, shown: &Value) -> Value {
    let checkpoint = |shard: &Value| match shard["checkpoint"].as_str().unwrap() {
        "TRIM_HORIZON" => json!("TrimHorizon"),
        "SHARD_END" => json!("ShardEnd"),
        sequence => json!({"After": {"sequence": sequence, "sub_sequence": shard["sub_sequence_number"]}}),
    };
    let checkpoints: BTreeMap<usize, Value> = list(&shown["shards"]).iter().map(checkpoint).enumerate().collect();
    let request =
        json!({"group": "other", "topic": "t", "action": {"Import": {"checkpoints": checkpoints, "is_dry_run": true}}});
    serde_json::from_slice::<Value>(&http(gateway.http, "PUT /checkpoints", &[], request.to_string().as_bytes()).1)
        .unwrap()["Imported"]
        .take()
}

#[test]
fn every_offset_has_a_checkpoint_that_leads_back_to_it() {
    let aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "read: poll", "topics: [{topic: t, partitions: 1}]");
    let (kinesis, mut kafka) = (aws.kinesis(), gateway.kafka());
    kafka.produce("t", 0, batch(numbered(0..3))).unwrap();
    // So that one mark falls in an idle stretch.
    aws.advance_clock(1000);
    (0..3).for_each(|_| _ = kafka.bounds("t", 0));
    kinesis.put("t", "a", aggregate(&[("a", "3"), ("a", "4")]));
    (0..2).for_each(|_| assert_eq!(kafka.produce("t", 0, idempotent(1, 0, "5")), Ok(5)));
    kafka
        .produce(
            "t",
            0,
            encode([6, 7].map(|n| record(None, vec![n; 600_000])), kafka_protocol::records::Compression::Zstd),
        )
        .unwrap();
    kinesis.split("t", &shard_id(0), 1 << 127);
    kafka.produce("t", 0, batch(["8"])).unwrap();

    let parent = kinesis.read("t", 0);
    for (offset, last_read) in
        [None, Some((0, 0)), Some((0, 1)), Some((0, 2)), Some((1, 0)), Some((1, 1)), Some((2, 0)), Some((4, 0))]
            .into_iter()
            .enumerate()
    {
        kafka.commit(&commit_request("g", "t", [(0, offset as i64)])).unwrap();
        let shown = show(&gateway, "g");
        let expected = last_read
            .map_or(json!([null, null]), |(record, sub): (usize, u32)| json!([parent[record]["SequenceNumber"], sub]));
        assert_eq!(
            json!([shown["partitions"][0]["sequence_number"], shown["partitions"][0]["sub_sequence_number"]]),
            expected
        );
        assert_eq!(
            (&shown["shards"][0]["repeats"], &shown["shards"][1]["checkpoint"]),
            (&json!(0), &json!("TRIM_HORIZON"))
        );
        assert_eq!(import(&gateway, &shown), json!({"0": offset}));
    }
    for offset in [8, 9] {
        kafka.commit(&commit_request("g", "t", [(0, offset)])).unwrap();
        let shown = show(&gateway, "g");
        assert_eq!(
            (&shown["shards"][0]["checkpoint"], import(&gateway, &shown)),
            (&json!("SHARD_END"), json!({"0": offset}))
        );
    }
}

#[test]
fn a_shard_of_two_partitions_is_exported_at_the_earlier_and_the_repeats_are_counted() {
    let aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "", "topics: [{topic: t, partitions: 2, shards: 1}]");
    let mut kafka = gateway.kafka();
    [0, 1, 0, 0, 1].into_iter().for_each(|partition| _ = kafka.produce("t", partition, batch(["v"])).unwrap());
    kafka.commit(&commit_request("g", "t", [(0, 3), (1, 0)])).unwrap();
    let shown = show(&gateway, "g");
    assert_eq!(
        (&shown["shards"][0]["checkpoint"], &shown["shards"][0]["repeats"]),
        (&aws.kinesis().read("t", 0)[0]["SequenceNumber"], &json!(2))
    );
    assert_eq!(import(&gateway, &shown), json!({"0": 1, "1": 0}));
}

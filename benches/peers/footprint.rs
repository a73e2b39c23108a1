//! Start-up time, memory and recovery.

use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use serde_json::json;

use crate::Options;
use crate::kafka_load::{Target, kibibytes, megabytes, produce, spread};
use crate::measure::*;
use crate::peers::Peer;
use crate::support::Node;
use crate::support::kinesis::entry;

const UNTIL_FULL: Duration = Duration::from_secs(120);
const PARTITIONS: i32 = 1000;

pub fn run(options: &Options) {
    heading("Footprint, with each server's default flushing.", &["Measure", "shardgate", "Kafka"]);
    let start = || {
        let (began, node) = (Instant::now(), Node::start(""));
        node.kafka().call(&MetadataRequest::default(), 12);
        (began.elapsed(), node)
    };
    let (own_start, node) = (0..5).map(|_| start()).min_by_key(|(time, _)| *time).unwrap();
    let own = measure(Target::of(&node), own_start);
    let peer = options.with_peers.then(|| Peer::apache_kafka(false));
    let peer = peer.map(|(peer, time)| measure(Target { address: peer.address, pid: peer.process.id() }, time));
    for (row, name) in [
        "First Metadata reply on an empty folder, ms",
        "Memory when idle, MiB",
        "The same without mapped files, MiB",
        "Peak memory under load, MiB",
    ]
    .iter()
    .enumerate()
    {
        println!("| {name} | {:.0} | {:.0} |", own[row], peer.map_or(f64::NAN, |peer| peer[row]));
    }
    recovery();
    kinesis_memory();
}

fn measure(target: Target, start_time: Duration) -> [f64; 4] {
    let [idle, own] = ["VmRSS", "RssAnon"].map(|field| memory_mib(target.pid, field));
    for (partitions, per_connection, batch) in [(4, 1, kibibytes(256)), (256, 64, kibibytes(1))] {
        target.with_topic(partitions, |topic| {
            produce(target, topic, &spread(partitions, per_connection), &batch, 1.0, RUN_TIME)
        });
    }
    [start_time.as_secs_f64() * 1e3, idle, own, memory_mib(target.pid, "VmHWM")]
}

fn recovery() {
    let (mut node, batch) = (Node::start(&format!("topics: [{{topic: t, partitions: {PARTITIONS}}}]")), kibibytes(16));
    for _ in 0..5 {
        produce(Target::of(&node), "t", &spread(PARTITIONS, 125), &batch, megabytes(&batch), UNTIL_FULL);
    }
    let end = node.kafka().bounds("t", 0);
    node.kill();
    let began = Instant::now();
    node.restart();
    assert_eq!(node.kafka().bounds("t", 0), end);
    println!(
        "| Restart after kill -9 with 10 GiB in {PARTITIONS} partitions, ms | {} | |",
        began.elapsed().as_millis()
    );
}

fn kinesis_memory() {
    let node = Node::start("topics: [{topic: s, partitions: 4}]");
    let records: Vec<_> = (0..8).map(|key| entry(&key.to_string(), random_bytes(256 << 10))).collect();
    let body = json!({"StreamName": "s", "Records": records}).to_string();
    let memory = [1, 4].map(|gibibytes| {
        (0..gibibytes * 512)
            .for_each(|_| assert_eq!(node.kinesis().send("PutRecords", "json", body.as_bytes()).0, 200));
        memory_mib(node.process.id(), "VmHWM")
    });
    println!(
        "| Peak memory after 1 GiB, then 5 GiB, of 256 KiB Kinesis records, MiB | {:.0}, {:.0} | |",
        memory[0], memory[1]
    );
}

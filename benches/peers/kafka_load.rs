//! The Kafka API on the local store, beside Apache Kafka. Every produce has `acks=all`.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion};
use kafka_protocol::records::Compression;

use crate::Options;
use crate::measure::*;
use crate::peers::Peer;
use crate::support::batches::{batch, encode, record};
use crate::support::kafka::*;
use crate::support::{Node, wait_until};

const MEGABYTE: f64 = 1e6;

/// Runs are best of this many. A JVM needs more of them to reach its speed.
const OWN_RUNS: usize = 3;
const JVM_RUNS: usize = 5;

#[derive(Clone, Copy)]
pub struct Target {
    pub address: SocketAddr,
    pub pid: u32,
}

type Workload = fn(Target, &str) -> Rate;

const WORKLOADS: [(&str, i32, Workload); 6] = [
    ("Produce 256 KiB batches, MB/s", 4, bulk),
    ("Produce one 100-byte record a request, requests/s", 16, small),
    ("Produce 1 KiB batches to 256 partitions, batches/s", 256, wide),
    ("Produce zstd batches of 200 JSON records, records/s", 4, compressed),
    ("Commit 8 partitions from 16 groups, commits/s", 8, commits),
    ("Fetch 1 MiB at a time, MB/s", 4, fetch),
];
const LATENCY: &str = "Produce to waiting consumer, p50 / p99 in µs";

impl Target {
    pub fn of(node: &Node) -> Self {
        Self { address: node.kafka_addresses[0], pid: node.process.id() }
    }

    /// Runs `work` on a new topic, whose partitions all take writes.
    pub fn with_topic<T>(self, partitions: i32, work: impl FnOnce(&str) -> T) -> T {
        let (mut kafka, topic) = (Kafka::connect(self.address), format!("bench-{}", fastrand::u64(..)));
        kafka.create(&topic, partitions);
        (0..partitions)
            .for_each(|partition| wait_until("a leader", || kafka.try_offset_at(&topic, partition, -1).is_ok()));
        let result = work(&topic);
        kafka.delete(&topic).unwrap();
        result
    }
}

pub fn run(options: &Options) {
    let mut columns = Vec::new();
    for flushes in [false, true] {
        columns.push(column(options, Target::of(&Node::start(&format!("fsync: {flushes}"))), OWN_RUNS));
        columns.push(match options.with_peers.then(|| Peer::apache_kafka(flushes).0) {
            Some(peer) => column(options, Target { address: peer.address, pid: peer.process.id() }, JVM_RUNS),
            None => Default::default(),
        });
    }
    let titles = [
        "Workload",
        "shardgate",
        "Kafka",
        "shardgate, flushing",
        "Kafka, flushing",
        "Neither flushes",
        "Both flush",
        "Only shardgate flushes",
    ];
    heading("Kafka API. In brackets: server CPU in µs per unit. The last three columns are times better.", &titles);
    let names = WORKLOADS.iter().map(|(name, ..)| *name).chain([LATENCY]).filter(|name| options.wants(name));
    for (row, name) in names.enumerate() {
        let cells: Vec<_> =
            columns.iter().map(|column| column.get(row).cloned().unwrap_or(("-".into(), f64::NAN))).collect();
        let ratios = [(0, 1), (2, 3), (2, 1)].map(|(own, peer)| format!("{:.1}", cells[own].1 / cells[peer].1));
        println!(
            "| {name} | {} | {} |",
            cells.iter().map(|cell| &*cell.0).collect::<Vec<_>>().join(" | "),
            ratios.join(" | ")
        );
    }
}

/// Each row's text, and a score for which more is better.
fn column(options: &Options, target: Target, runs: usize) -> Vec<(String, f64)> {
    let wanted = WORKLOADS.iter().filter(|(name, ..)| options.wants(name));
    let rates = wanted.map(|(_, partitions, workload)| {
        best_of(runs, || target.with_topic(*partitions, |topic| workload(target, topic)))
    });
    let mut cells: Vec<_> = rates.map(|rate| (rate.to_string(), rate.per_second)).collect();
    if options.wants(LATENCY) {
        let [p50, p99] = (0..runs).map(|_| target.with_topic(1, |topic| latency(target, topic))).min().unwrap();
        cells.push((format!("{} / {}", p50.as_micros(), p99.as_micros()), 1.0 / p50.as_secs_f64()));
    }
    cells
}

fn reply_length(buffer: &[u8]) -> Option<usize> {
    buffer.first_chunk().map(|length| 4 + u32::from_be_bytes(*length) as usize)
}

fn decode<R: Decodable + HeaderVersion>(mut reply: Bytes, version: i16) -> R {
    reply.advance(4);
    ResponseHeader::decode(&mut reply, R::header_version(version)).unwrap();
    R::decode(&mut reply, version).unwrap()
}

/// One connection for each list of partitions, each sending `batch` to all of its own in every request.
pub fn produce(
    target: Target,
    topic: &str,
    connections: &[Vec<i32>],
    batch: &Bytes,
    units_per_batch: f64,
    time: Duration,
) -> Rate {
    let check = |reply| {
        let partitions = decode::<ProduceResponse>(reply, PRODUCE).responses.remove(0).partition_responses;
        partitions.iter().for_each(|partition| assert_eq!(outcome(partition.error_code), Ok(())));
        partitions.len() as f64 * units_per_batch
    };
    let load = |partitions: &Vec<i32>| {
        let request =
            frame(&produce_request(topic, partitions.iter().map(|&partition| (partition, batch.clone()))), PRODUCE, 0);
        Load { request, in_flight: 5, reply_length, check: &check }
    };
    drive(target.address, target.pid, time, connections.iter().map(load).collect())
}

pub fn spread(partitions: i32, per_connection: usize) -> Vec<Vec<i32>> {
    Vec::from_iter(0..partitions).chunks(per_connection).map(Vec::from).collect()
}

pub fn kibibytes(count: usize) -> Bytes {
    batch((0..count).map(|_| random_bytes(1014)))
}

pub fn megabytes(batch: &Bytes) -> f64 {
    batch.len() as f64 / MEGABYTE
}

fn bulk(target: Target, topic: &str) -> Rate {
    let batch = kibibytes(256);
    warm_page_cache();
    produce(target, topic, &spread(4, 1), &batch, megabytes(&batch), RUN_TIME)
}

fn small(target: Target, topic: &str) -> Rate {
    produce(target, topic, &spread(16, 1), &batch([random_bytes(100)]), 1.0, RUN_TIME)
}

fn wide(target: Target, topic: &str) -> Rate {
    warm_page_cache();
    produce(target, topic, &spread(256, 64), &kibibytes(1), 1.0, RUN_TIME)
}

fn compressed(target: Target, topic: &str) -> Rate {
    let json = |id| {
        format!(
            r#"{{"id":{id},"user":"user-{}","event":"click","price":{}}}"#,
            fastrand::u32(..10_000),
            fastrand::u32(..1000)
        )
    };
    produce(
        target,
        topic,
        &spread(4, 1),
        &encode((0..200).map(|id| record(None, json(id))), Compression::Zstd),
        200.0,
        RUN_TIME,
    )
}

fn commits(target: Target, topic: &str) -> Rate {
    let check = |reply| {
        assert!(
            decode::<OffsetCommitResponse>(reply, COMMIT).topics[0]
                .partitions
                .iter()
                .all(|partition| partition.error_code == 0)
        );
        1.0
    };
    let mut kafka = Kafka::connect(target.address);
    let mut load = |group: i32| {
        let group = format!("{topic}-{group}");
        let request = commit_request(&group, topic, (0..8).map(|partition| (partition, 1)));
        kafka.call(&FindCoordinatorRequest::default().with_key(name(&group)), 3);
        wait_until("the coordinator", || kafka.commit(&request).is_ok());
        Load { request: frame(&request, COMMIT, 0), in_flight: 1, reply_length, check: &check }
    };
    drive(target.address, target.pid, RUN_TIME, (0..16).map(&mut load).collect())
}

fn fetch(target: Target, topic: &str) -> Rate {
    let (mut kafka, batch) = (Kafka::connect(target.address), kibibytes(255));
    for partition in (0..4).cycle().take(4 * 64) {
        kafka.produce(topic, partition, batch.clone()).unwrap();
    }
    let check = |reply| {
        let records = decode::<FetchResponse>(reply, FETCH).responses.remove(0).partitions.remove(0).records.unwrap();
        assert!(records.len() >= 4 * batch.len());
        4.0 * megabytes(&batch)
    };
    let load = |partition| Load {
        request: frame(&fetch_request(topic, partition, 0), FETCH, 0),
        in_flight: 1,
        reply_length,
        check: &check,
    };
    drive(target.address, target.pid, RUN_TIME, (0..4).map(load).collect())
}

fn latency(target: Target, topic: &str) -> [Duration; 2] {
    let (mut producer, mut consumer) = (Kafka::connect(target.address), Kafka::connect(target.address));
    let request = frame(&produce_request(topic, [(0, batch([random_bytes(100)]))]), PRODUCE, 0);
    let sample = |offset| {
        consumer.write(&frame(&fetch_request(topic, 0, offset).with_max_wait_ms(5000), FETCH, 0));
        // Long enough for the fetch to be waiting.
        std::thread::sleep(Duration::from_micros(300));
        let began = Instant::now();
        producer.write(&request);
        let fetched: FetchResponse = consumer.receive(FETCH).1;
        let elapsed = began.elapsed();
        assert_eq!(
            (offset_of(&producer.receive(PRODUCE).1), fetched.responses[0].partitions[0].high_watermark),
            (Ok(offset), offset + 1)
        );
        elapsed
    };
    percentiles((0..2000).map(sample).collect())
}

//! What moves a backlog: the mirror, deliveries, and reading through the other protocol.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use bytes::Bytes;
use serde_json::json;

use crate::Options;
use crate::kafka_load::kibibytes;
use crate::measure::{Cost, cost_of, heading, memory_mib, metric, random_bytes, warm_page_cache};
use crate::support::batches::batch;
use crate::support::kafka::fetch_request;
use crate::support::kinesis::entry;
use crate::support::node::{command, http};
use crate::support::{Node, wait_until};

const PARTITIONS: i32 = 4;
const SERVER: &str = "topics: [{topic: t, partitions: 4}]";

/// Given the megabytes to move, it returns the cost and the peak memory in MiB.
type Job = fn(usize) -> (Cost, f64);

const JOBS: [(&str, Job); 9] = [
    ("Mirror, 256 KiB batches", |megabytes| mirror(megabytes, kibibytes(256))),
    ("Mirror, 4 KiB batches", |megabytes| mirror(megabytes, kibibytes(4))),
    ("Deliver JSON to a folder", |megabytes| deliver(megabytes, "newline: true")),
    ("Deliver with gzip", |megabytes| deliver(megabytes, "compression: gzip")),
    ("Deliver by a partition key of 10 values", |megabytes| {
        deliver(megabytes, "prefix: '!{partitionKeyFromQuery:k}/', partition_keys: {k: .event}")
    }),
    ("Deliver as Parquet", |megabytes| deliver(megabytes, &converting("parquet"))),
    ("Deliver as ORC", |megabytes| deliver(megabytes, &converting("orc"))),
    ("GetRecords of what Kafka producers wrote", get_records),
    ("Fetch of what Kinesis producers wrote", fetch),
];

pub fn run(options: &Options) {
    heading(
        "Backlogs, with flushing. MB/s, then MB for each second of CPU, then peak MiB.",
        &["Job", "100 MB", "1,000 MB"],
    );
    for (name, job) in JOBS.into_iter().filter(|job| options.wants(job.0)) {
        let [small, large] = [100, 1000].map(|megabytes| {
            let (Cost { time, cpu }, memory) = job(megabytes);
            let [rate, cpu_rate] = [time, cpu].map(|time| megabytes as f64 / time.as_secs_f64());
            format!("{rate:.0}, {cpu_rate:.0}, {memory:.0}")
        });
        println!("| {name} | {small} | {large} |");
    }
}

/// A server that has been restarted since, so that its peak memory is the job's.
fn holding(megabytes: usize, batches: &[Bytes]) -> Node {
    let mut node = Node::start(&format!("fsync: false\n{SERVER}"));
    let (mut kafka, mut bytes) = (node.kafka(), 0);
    for (batch, partition) in batches.iter().cycle().zip((0..PARTITIONS).cycle()) {
        if bytes >= megabytes * 1_000_000 {
            break;
        }
        kafka.produce("t", partition, batch.clone()).unwrap();
        bytes += batch.len();
    }
    node.signal(rustix::process::Signal::TERM);
    node.process.wait().unwrap();
    rustix::fs::sync();
    node.reconfigure(SERVER);
    warm_page_cache();
    node
}

fn ends(node: &Node) -> Vec<i64> {
    (0..PARTITIONS).map(|partition| node.kafka().bounds("t", partition).1).collect()
}

fn on_server(node: &Node, work: impl FnOnce()) -> (Cost, f64) {
    (cost_of(node.process.id(), work), memory_mib(node.process.id(), "VmHWM"))
}

fn mirror(megabytes: usize, batch: Bytes) -> (Cost, f64) {
    let (source, target) = (holding(megabytes, &[batch]), Node::start(""));
    let words = format!(
        "mirror --from {} --to {} --topic t --http 127.0.0.1:0",
        source.kafka_addresses[0], target.kafka_addresses[0]
    );
    let mut process = command(target.folder.path())
        .args(words.split(' '))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let cost = cost_of(process.id(), || {
        let address = lines.next().unwrap().unwrap().rsplit_once(' ').unwrap().1.parse().unwrap();
        assert_eq!(http(address, "GET /sync", &[], &[]).0, 200);
    });
    let memory = memory_mib(process.id(), "VmHWM");
    process.kill().and_then(|()| process.wait()).unwrap();
    assert_eq!(ends(&target), ends(&source));
    (cost, memory)
}

fn converting(format: &str) -> String {
    format!(
        "convert: {{format: {format}, columns: {{id: bigint, at: timestamp, user: string, event: string, price: double, paid: boolean, page: string}}}}"
    )
}

/// About 190 bytes.
fn event() -> String {
    let page = format!("https://shop.example/items/{:032x}?from=search", fastrand::u128(..));
    json!({
"id": fastrand::u64(..1 << 40), "at": 1_798_761_600_000 + fastrand::u64(..1 << 26), "user": format!("user-{}", fastrand::u32(..100_000)),
"event": format!("kind-{}", fastrand::u8(..10)), "price": f64::from(fastrand::u32(..100_000)) / 100.0, "paid": fastrand::bool(), "page": page,
}).to_string()
}

fn deliver(megabytes: usize, settings: &str) -> (Cost, f64) {
    let node = holding(megabytes, &Vec::from_iter((0..201).map(|_| batch((0..1000).map(|_| event())))));
    let records = ends(&node).iter().sum::<i64>() as f64;
    on_server(&node, || {
        node.reload(&format!(
            "{SERVER}\ndeliveries: [{{name: d, topic: t, to: out, buffer: {{seconds: 1, mib: 32}}, {settings}}}]"
        ));
        wait_until("the delivery", || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            metric(node.http, "shardgate_delivery_records_total{delivery=\"d\",outcome=\"delivered\"") == Some(records)
        });
    })
}

fn get_records(megabytes: usize) -> (Cost, f64) {
    let node = holding(megabytes, &[kibibytes(256)]);
    let (kinesis, ends) = (node.kinesis(), ends(&node));
    on_server(&node, || {
        for (shard, end) in ends.into_iter().enumerate() {
            let (mut iterator, mut count) = (kinesis.iterator("t", shard, json!({})), 0);
            while count < end {
                let (_, page) = kinesis.send(
                    "GetRecords",
                    "json",
                    json!({"ShardIterator": iterator, "Limit": 2000}).to_string().as_bytes(),
                );
                let page: Page = serde_json::from_slice(&page).unwrap();
                (iterator, count) = (page.next_shard_iterator, count + page.records.len() as i64);
            }
        }
    })
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    records: Vec<serde::de::IgnoredAny>,
    next_shard_iterator: serde_json::Value,
}

fn fetch(megabytes: usize) -> (Cost, f64) {
    let node = Node::start(SERVER);
    let records = Vec::from_iter((0..500).map(|key| entry(&key.to_string(), random_bytes(1000))));
    let body = json!({"StreamName": "t", "Records": records}).to_string();
    (0..2 * megabytes).for_each(|_| assert_eq!(node.kinesis().send("PutRecords", "json", body.as_bytes()).0, 200));
    let (mut kafka, ends) = (node.kafka(), ends(&node));
    on_server(&node, || {
        for (partition, end) in (0..).zip(ends) {
            let mut next = 0;
            while next < end {
                let records = kafka.fetch(&fetch_request("t", partition, next)).records.unwrap();
                next = crate::support::batches::decode(records).last().unwrap().offset + 1;
            }
        }
    })
}

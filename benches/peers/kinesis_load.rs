//! The Kinesis API, beside ferrokinesis in memory. Records have 1 KiB of random data, on four shards.

use std::net::SocketAddr;

use bytes::Bytes;
use ciborium::Value as Cbor;
use serde_json::{Value, json};

use crate::Options;
use crate::measure::*;
use crate::peers::Peer;
use crate::support::Node;
use crate::support::kinesis::*;

const RUNS: usize = 3;
const PAGE_RECORDS: usize = 1000;

#[derive(Clone, Copy)]
struct Target {
    kinesis: Kinesis,
    pid: u32,
    encoding: &'static str,
}

type Workload = fn(Target, &str) -> Rate;

const WORKLOADS: [(&str, Workload); 3] = [
    ("PutRecord, records/s", put_record),
    ("PutRecords of 500, records/s", put_records),
    ("GetRecords of 1,000, records/s", get_records),
];

pub fn run(options: &Options) {
    let titles = [
        "Workload",
        "shardgate",
        "shardgate, CBOR",
        "shardgate, flushing",
        "ferrokinesis",
        "Neither flushes",
        "Only shardgate flushes",
    ];
    heading("Kinesis API. In brackets: server CPU in µs per record. The last two columns are times better.", &titles);
    for (name, workload) in WORKLOADS.into_iter().filter(|(name, _)| options.wants(name)) {
        let measure = |address: SocketAddr, pid, encoding| {
            let (kinesis, stream) = (Kinesis(address), format!("bench-{}", fastrand::u64(..)));
            kinesis.create(&stream, 4);
            warm_page_cache();
            workload(Target { kinesis, pid, encoding }, &stream)
        };
        let own = |fsync: bool, encoding| {
            best_of(RUNS, || {
                let node = Node::start(&format!("fsync: {fsync}"));
                measure(node.kinesis().0, node.process.id(), encoding)
            })
        };
        let (json, cbor, flushing) = (own(false, "json"), own(false, "cbor"), own(true, "json"));
        let peer = best_of(if options.with_peers { RUNS } else { 0 }, || {
            let peer = Peer::ferrokinesis();
            measure(peer.address, peer.process.id(), "json")
        });
        let [plain_ratio, flushing_ratio] = [json, flushing].map(|own| own.per_second / peer.per_second);
        println!("| {name} | {json} | {cbor} | {flushing} | {peer} | {plain_ratio:.1} | {flushing_ratio:.1} |");
    }
}

fn reply_length(buffer: &[u8]) -> Option<usize> {
    let head = str::from_utf8(&buffer[..buffer.windows(4).position(|bytes| bytes == b"\r\n\r\n")?]).unwrap();
    Some(
        head.len()
            + 4
            + head.split_once("content-length: ").unwrap().1.lines().next().unwrap().parse::<usize>().unwrap(),
    )
}

/// CBOR has the data as bytes.
fn as_cbor(value: &Value) -> Cbor {
    match value {
        Value::Array(items) => Cbor::Array(items.iter().map(as_cbor).collect()),
        Value::Object(members) => {
            let member = |(name, member): (&String, _)| {
                (name.as_str().into(), if name == "Data" { data_of(value).into() } else { as_cbor(member) })
            };
            Cbor::Map(members.iter().map(member).collect())
        }
        other => Cbor::serialized(other).unwrap(),
    }
}

/// One connection for each input. A reply must succeed, and have at least `min_bytes` for each of its `records`.
fn send(target: Target, action: &str, inputs: Vec<Value>, records: usize, min_bytes: usize) -> Rate {
    let check = |reply: Bytes| {
        let has_failure = action == "PutRecords" && memchr::memmem::find(&reply, b"ErrorMessage").is_some();
        assert!(
            reply.starts_with(b"HTTP/1.1 200") && reply.len() >= records * min_bytes && !has_failure,
            "{:?}",
            reply.slice(..200)
        );
        records as f64
    };
    let load = |input: &Value| {
        let mut body = Vec::new();
        match target.encoding {
            "cbor" => ciborium::into_writer(&as_cbor(input), &mut body).unwrap(),
            _ => serde_json::to_writer(&mut body, input).unwrap(),
        }
        let headers = headers(action, target.encoding).join("\r\n");
        let head = format!("POST / HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
        Load { request: [head.as_bytes(), &body].concat(), in_flight: 1, reply_length, check: &check }
    };
    drive(target.kinesis.0, target.pid, RUN_TIME, inputs.iter().map(load).collect())
}

fn random_entry() -> Value {
    entry(&fastrand::u32(..).to_string(), random_bytes(1024))
}

fn put_record(target: Target, stream: &str) -> Rate {
    send(target, "PutRecord", (0..16).map(|_| with(random_entry(), json!({"StreamName": stream}))).collect(), 1, 56)
}

fn put_records_input(stream: &str) -> Value {
    json!({"StreamName": stream, "Records": Vec::from_iter((0..500).map(|_| random_entry()))})
}

fn put_records(target: Target, stream: &str) -> Rate {
    send(target, "PutRecords", (0..4).map(|_| put_records_input(stream)).collect(), 500, 56)
}

fn get_records(target: Target, stream: &str) -> Rate {
    (0..10).for_each(|_| drop(target.kinesis.call("PutRecords", put_records_input(stream))));
    let input =
        |shard| json!({"ShardIterator": target.kinesis.iterator(stream, shard, json!({})), "Limit": PAGE_RECORDS});
    send(
        target,
        "GetRecords",
        (0..4).map(input).collect(),
        PAGE_RECORDS,
        if target.encoding == "cbor" { 1100 } else { 1450 },
    )
}

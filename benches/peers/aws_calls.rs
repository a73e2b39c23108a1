//! How often a gateway calls AWS.

use std::time::{Duration, Instant};

use crate::Options;
use crate::kafka_load::{Target, kibibytes, produce, spread};
use crate::measure::{heading, metric};
use crate::peers::Peer;
use crate::support::Node;

const SHARDS: i32 = 8;
const WATCH_TIME: Duration = Duration::from_secs(30);
const ACTIONS: [&str; 6] =
    ["kinesis:PutRecords", "kinesis:GetRecords", "kinesis:", "dynamodb:PutItem", "dynamodb:Query", "dynamodb:"];

pub fn run(_: &Options) {
    let titles = ["Gateway", "PutRecords", "GetRecords", "Other Kinesis", "PutItem", "Query", "Other DynamoDB"];
    heading(
        &format!("Calls for each shard-hour, from one gateway with {SHARDS} shards, past what it makes with none."),
        &titles,
    );
    let table = Peer::dynalite();
    for read in ["auto", "poll"] {
        let aws = Node::start(crate::gateway::LIKE_AWS);
        let state = format!("{{table: state-{read}, endpoint: 'http://{}'}}", table.address);
        let gateway = Node::start(&format!(
            "backend: {{type: kinesis, endpoint: 'http://{}', read: {read}, state: {state}}}",
            aws.kinesis().0
        ));
        let idle = || std::thread::sleep(WATCH_TIME);
        let base = hourly(&gateway, idle);
        if read == "auto" {
            print_row("With no shards, for each hour", base);
        }
        let row = |name: &str, calls: [f64; 6]| {
            print_row(
                &format!("`read: {read}`, {name}"),
                std::array::from_fn(|at| (calls[at] - base[at]).max(0.0) / f64::from(SHARDS)),
            );
        };
        Target::of(&gateway).with_topic(SHARDS, |topic| {
            std::thread::sleep(Duration::from_secs(3));
            row("idle", hourly(&gateway, idle));
            row(
                "busy",
                hourly(&gateway, || {
                    _ = produce(Target::of(&gateway), topic, &spread(SHARDS, 1), &kibibytes(64), 1.0, WATCH_TIME)
                }),
            );
        });
    }
}

fn hourly(gateway: &Node, work: impl FnOnce()) -> [f64; 6] {
    let count = || {
        ACTIONS
            .map(|action| metric(gateway.http, &format!("shardgate_aws_calls_total{{action=\"{action}")).unwrap_or(0.0))
    };
    let (before, began) = (count(), Instant::now());
    work();
    let (after, hours) = (count(), began.elapsed().as_secs_f64() / 3600.0);
    let mut calls: [f64; 6] = std::array::from_fn(|at| (after[at] - before[at]) / hours);
    for rest in [2, 5] {
        calls[rest] -= calls[rest - 1] + calls[rest - 2];
    }
    calls
}

fn print_row(name: &str, calls: [f64; 6]) {
    println!("| {name} | {} |", calls.map(|count| format!("{:.0}", count.abs())).join(" | "));
}

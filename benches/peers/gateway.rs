//! The Kinesis backend, with a second shardgate standing in for Kinesis on the same machine.

use std::time::{Duration, Instant};

use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use bytes::Bytes;

use crate::Options;
use crate::kafka_load::{Target, kibibytes, megabytes, produce, spread};
use crate::measure::*;
use crate::support::Node;
use crate::support::batches::batch;
use crate::support::kafka::Kafka;
use crate::support::kinesis::{arn, shard_id};

pub const LIKE_AWS: &str = "fsync: false\nrehearsal: {aws_limits: true, faults: {latency_ms: 20}}";
const UNLIMITED: &str = "fsync: false";

/// Long enough that the second of burst that a shard starts with counts for little.
const LIMITED_RUN_TIME: Duration = Duration::from_secs(10);

pub fn run(options: &Options) {
    heading("Kinesis backend. In brackets: gateway CPU in µs per unit.", &["Workload", "Result"]);
    let row = |name: &str, measure: &dyn Fn() -> String| {
        if options.wants(name) {
            println!("| {name} | {} |", measure());
        }
    };
    let rate = |aws: &str, format: &str, shards: i32, batch: Bytes, units: f64, time: Duration| {
        on_gateway(aws, "auto", format, shards, |target, topic| {
            produce(target, topic, &spread(shards, 1), &batch, units, time).to_string()
        })
    };
    for shards in [1, 8, 64] {
        let name = format!("AWS's limits, {shards} shard(s), 1 KiB records, MB/s");
        row(&name, &|| rate(LIKE_AWS, "kpl", shards, kibibytes(64), megabytes(&kibibytes(64)), LIMITED_RUN_TIME));
    }
    let small = batch((0..500).map(|_| random_bytes(50)));
    row("AWS's limits, 1 shard, 50-byte records, records/s", &|| {
        rate(LIKE_AWS, "kpl", 1, small.clone(), 500.0, LIMITED_RUN_TIME)
    });
    for read in ["auto", "poll"] {
        row(&format!("AWS's limits, one produce at a time, `read: {read}`, p50 / p99 in ms"), &|| {
            let [p50, p99] = on_gateway(LIKE_AWS, read, "kpl", 1, acknowledgement).map(|time| time.as_secs_f64() * 1e3);
            format!("{p50:.1} / {p99:.1}")
        });
    }
    row("AWS's limits, a bare SDK puts a record and receives it by fan-out, p50 / p99 in ms", &|| {
        let [p50, p99] = bare_round_trip(&Node::start(LIKE_AWS)).map(|time| time.as_secs_f64() * 1e3);
        format!("{p50:.1} / {p99:.1}")
    });
    for format in ["kafka", "kpl", "plain"] {
        let name = format!("No limits, 8 shards, `{format}`, MB/s");
        row(&name, &|| rate(UNLIMITED, format, 8, kibibytes(256), megabytes(&kibibytes(256)), RUN_TIME));
    }
}

fn on_gateway<T>(aws: &str, read: &str, format: &str, shards: i32, work: impl FnOnce(Target, &str) -> T) -> T {
    let aws = Node::start(aws);
    let gateway = Node::gateway(
        &aws,
        &format!("polls_per_second: 3, read: {read}"),
        &format!("topics: [{{topic: '*', format: {format}}}]"),
    );
    let target = Target::of(&gateway);
    target.with_topic(shards, |topic| {
        // Time for the fan-out consumer to become active.
        std::thread::sleep(Duration::from_secs(2));
        warm_page_cache();
        work(target, topic)
    })
}

fn acknowledgement(target: Target, topic: &str) -> [Duration; 2] {
    let (mut kafka, began) = (Kafka::connect(target.address), Instant::now());
    let sample = || {
        let sent = Instant::now();
        kafka.produce(topic, 0, batch(["value"])).unwrap();
        sent.elapsed()
    };
    percentiles(std::iter::repeat_with(sample).take_while(|_| began.elapsed() < LIMITED_RUN_TIME / 2).collect())
}

#[tokio::main]
async fn bare_round_trip(aws: &Node) -> [Duration; 2] {
    aws.kinesis().create("s", 1);
    let client = aws.kinesis().sdk();
    let registered = client.register_stream_consumer().stream_arn(arn("s")).consumer_name("c").send().await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let request =
        client.subscribe_to_shard().consumer_arn(registered.consumer().unwrap().consumer_arn()).shard_id(shard_id(0));
    let latest = StartingPosition::builder().r#type(ShardIteratorType::Latest).build().unwrap();
    let (mut events, mut samples) = (request.starting_position(latest).send().await.unwrap().event_stream, Vec::new());
    for _ in 0..100 {
        let sent = Instant::now();
        client.put_record().stream_name("s").partition_key("k").data(b"value".to_vec().into()).send().await.unwrap();
        while events.recv().await.unwrap().unwrap().as_subscribe_to_shard_event().unwrap().records.is_empty() {}
        samples.push(sent.elapsed());
    }
    percentiles(samples)
}

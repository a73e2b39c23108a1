//! A scrape of many groups' lag, and what scraping does to a producer.

use std::time::{Duration, Instant};

use crate::Options;
use crate::measure::*;
use crate::support::Node;
use crate::support::batches::batch;
use crate::support::kafka::commit_request;
use crate::support::node::http;

const GROUPS: i64 = 100;
const PARTITIONS: i32 = 100;
const BATCHES: usize = 50;
const SCRAPES: usize = 30;

pub fn run(_: &Options) {
    heading(
        &format!("Scraping {GROUPS} groups that lag on {PARTITIONS} partitions. Times in ms."),
        &["Backend", "Scrape, p50 / worst", "Produce alone, p99 / worst", "Produce while scraped, p99 / worst"],
    );
    let topics = format!("topics: [{{topic: t, partitions: {PARTITIONS}, shards: 4}}]");
    row("Local", &Node::start(&topics));
    row("Kinesis", &Node::gateway(&Node::start("fsync: false"), "", &topics));
}

fn row(backend: &str, node: &Node) {
    let mut kafka = node.kafka();
    for partition in (0..PARTITIONS).cycle().take(PARTITIONS as usize * BATCHES) {
        kafka.produce("t", partition, batch(["a", "b", "c", "d"])).unwrap();
    }
    let mut commit_all = |lead: i64| {
        for group in 0..GROUPS {
            let offsets = (0..PARTITIONS).map(|partition| (partition, group + lead));
            kafka.commit(&commit_request(&format!("group-{group}"), "t", offsets)).unwrap();
        }
    };
    let scrape = || {
        let (began, (_, body)) = (Instant::now(), http(node.http, "GET /metrics", &[], &[]));
        let elapsed = began.elapsed();
        let ages = str::from_utf8(&body).unwrap().lines().filter(|line| line.starts_with("shardgate_iterator_age"));
        assert_eq!(ages.count(), GROUPS as usize * PARTITIONS as usize);
        elapsed
    };
    // Every commit moves between scrapes, so that no scrape lives on what the last one found.
    let mut scrapes: Vec<_> = (0..SCRAPES).map(|round| (commit_all(round as i64 % 2 * GROUPS), scrape()).1).collect();
    scrapes.sort_unstable();
    let alone = produce_for(node, RUN_TIME);
    let scraped = std::thread::scope(|scope| {
        let producer = scope.spawn(|| produce_for(node, RUN_TIME));
        while !producer.is_finished() {
            scrape();
        }
        producer.join().unwrap()
    });
    println!("| {backend} | {} | {alone} | {scraped} |", pair(scrapes[SCRAPES / 2], scrapes[SCRAPES - 1]));
}

fn produce_for(node: &Node, time: Duration) -> String {
    let (mut kafka, began, mut samples) = (node.kafka(), Instant::now(), Vec::new());
    while began.elapsed() < time {
        let sent = Instant::now();
        kafka.produce("t", 0, batch(["value"])).unwrap();
        samples.push(sent.elapsed());
    }
    let worst = *samples.iter().max().unwrap();
    pair(percentiles(samples)[1], worst)
}

fn pair(first: Duration, second: Duration) -> String {
    format!("{:.1} / {:.1}", first.as_secs_f64() * 1e3, second.as_secs_f64() * 1e3)
}

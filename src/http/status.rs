//! The status page and its data. The page is built into the binary, and may load nothing from elsewhere.

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use serde_json::{Value, json};

use super::{Reply, Scene, reply};
use crate::access::{Resource, Right};
use crate::lag::{HISTORY_INTERVAL, MAX_HISTORIES, rank};
use crate::layout::HashKey;
use crate::topics::{ShardView, Topic};

/// More would not be looked at. The page says how many there are.
const MAX_TOPICS: usize = 200;
const MAX_SHARDS: usize = 256;

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", "text/javascript", include_str!("page/page.js")),
];

pub(super) fn file(path: &str) -> Option<Reply> {
    let (_, content_type, body) = FILES.iter().find(|(own, ..)| *own == path)?;
    let mut reply = reply(StatusCode::OK, content_type, (*body).into());
    reply.headers_mut().insert(
        CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'self'; img-src data:; frame-ancestors 'none'"),
    );
    Some(reply)
}

pub(super) fn data(scene: &Scene) -> Value {
    let (site, ranking) = (&scene.site, rank(&scene.rows));
    let consumers =
        ranking.iter().take(MAX_HISTORIES).map(|row| json!({"lag": row, "history": site.lag.history_of(row)}));
    let topics = scene.topics();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "role": if site.gateway.is_some() { "Kinesis backend" } else if site.broker.is_some() { "local backend" } else { "monitor" },
        "obstacles": if scene.caller.may(Right::Describe, Resource::Server) { site.obstacles() } else { Vec::new() },
        "history_interval_seconds": HISTORY_INTERVAL.as_secs(),
        "consumer_count": ranking.len(),
        "consumers": consumers.collect::<Value>(),
        "topic_count": topics.len(),
        "topics": topics.iter().take(MAX_TOPICS).map(|topic| describe(topic)).collect::<Value>(),
    })
}

fn describe(topic: &Topic) -> Value {
    let (stream, share) = (topic.store.stream(), |key: HashKey| key.0 as f64 / u128::MAX as f64);
    let shard = |shard: &ShardView| {
        json!({
            "id": shard.id,
            "from": share(shard.keys.first),
            "to": share(shard.keys.last),
            "parents": shard.parents,
            "is_open": shard.is_open,
            "partitions": shard.partitions,
        })
    };
    let records = topic
        .partition_ids()
        .map(|partition| topic.store.known_bounds(partition).map(|bounds| bounds.end.0 - bounds.start.0));
    json!({
        "name": topic.name,
        "stream": stream.name,
        "partitions": topic.partitions,
        "open_shards": stream.shards.iter().filter(|shard| shard.is_open).count(),
        "records": records.sum::<Option<i64>>(),
        "bytes": topic.partition_ids().map(|partition| topic.store.size_bytes(partition)).sum::<u64>(),
        "retention_seconds": topic.store.retention().map(|retention| retention.as_secs()),
        "shards": stream.shards[stream.shards.len().saturating_sub(MAX_SHARDS)..].iter().map(shard).collect::<Value>(),
    })
}

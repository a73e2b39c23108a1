//! `/metrics`. Series come from one snapshot, so they vanish with their topic or group.
//!
//! They are written in order of importance, because past the cap the rest are dropped.

use std::sync::Arc;

use prometheus::TextEncoder;

use super::Scene;
use super::exposition::{Exposition, Labels};
use crate::access::{Caller, Resource, Right};
use crate::broker::Broker;
use crate::checkpoints::ConsumerKind;
use crate::cluster::{Cluster, Slot};
use crate::lag::{Row, roll_up};
use crate::topics::{ShardView, StreamView, Topic};
use crate::types::Timestamp;

/// About what a row of lag costs, with kafka_exporter's two.
const SERIES_PER_ROW: usize = 6;

pub(super) fn render(scene: &Scene) -> String {
    let Scene { site, rows, caller } = scene;
    let mut out = Exposition { room: site.max_series, ..Exposition::default() };

    let rolled = (rows.len() * SERIES_PER_ROW > site.max_series).then(|| roll_up(rows));
    lag(&mut out, rolled.as_deref().unwrap_or(rows));
    if let Some(broker) = &site.broker {
        let topics: Vec<_> =
            scene.topics().into_iter().map(|topic| (held_part(&topic, &broker.cluster), topic)).collect();
        topic_totals(&mut out, &topics, &broker.cluster);
        group_totals(&mut out, broker, caller, rows);
        deliveries(&mut out, broker, caller);
        shards(&mut out, &topics);
        group_partitions(&mut out, if rolled.is_some() { &[] } else { rows });
        let node = broker.cluster.node().map_or(-1, |node| node.0);
        partitions(&mut out, &topics, node, broker.clock.now());
        if let Ok(disk) = rustix::fs::statvfs(&broker.data_dir) {
            out.gauge(
                "shardgate_disk_free_bytes",
                "Free space on the data folder's disk.",
                disk.f_bavail * disk.f_frsize,
            );
            out.gauge("shardgate_disk_size_bytes", "Size of the data folder's disk.", disk.f_blocks * disk.f_frsize);
        }
        out.gauge("kafka_brokers", "Brokers in the cluster.", broker.cluster.view().members.len());
        out.room += 1;
        let address = Labels::default().with("id", &node.to_string()).with("address", &site.kafka_address);
        out.family("kafka_broker_info", "The broker's id and address.", [(&address, 1)]);
    }
    if let Some((used, limit)) = site.gateway.as_ref().map(|gateway| gateway.cache_use()) {
        out.gauge("shardgate_cache_bytes", "Size of the cache of records.", used);
        out.gauge("shardgate_cache_limit_bytes", "Size at which the cache evicts.", limit);
    }
    out.gauge(
        "shardgate_ready",
        "Whether a client could produce and consume now.",
        u8::from(site.obstacles().is_empty()),
    );
    out.gauge("shardgate_dropped_series", "Series left out of this scrape by metrics.max_series.", out.dropped);
    TextEncoder::new().encode_utf8(&prometheus::gather(), &mut out.text).expect("the registered metrics are valid");
    out.text
}

fn deliveries(out: &mut Exposition, broker: &Broker, caller: &Caller) {
    let visible = broker
        .deliveries
        .running()
        .into_iter()
        .filter(|run| caller.may(Right::Describe, Resource::Topic(&run.spec.topic)));
    let runs: Vec<_> = visible.map(|run| (Labels::default().with("delivery", &run.spec.name), run)).collect();
    let outcomes = runs.iter().flat_map(|(labels, run)| {
        [("delivered", &run.delivered), ("failed", &run.failed), ("dropped", &run.dropped), ("expired", &run.expired)]
            .map(|(outcome, tally)| (labels.clone().with("outcome", outcome), tally.get()))
    });
    let outcomes: Vec<_> = outcomes.collect();
    out.family(
        "shardgate_delivery_records_total",
        "Records that a delivery is done with.",
        outcomes.iter().map(|(labels, count)| (labels, count)),
    );
    out.family(
        "shardgate_delivery_failing",
        "Whether a delivery is retrying after an error.",
        runs.iter().map(|(labels, run)| (labels, u8::from(run.trouble.get().is_some()))),
    );
}

/// The topic's stream, with only the shards that this gateway holds.
fn held_part(topic: &Topic, cluster: &Cluster) -> StreamView {
    let mut stream = topic.store.stream();
    stream.shards.retain(|shard| cluster.tenure(Slot::of_shard(&topic.name, shard.id)).is_some());
    stream
}

fn labelled<'a, T>(items: impl IntoIterator<Item = T>, labels: impl Fn(&T) -> Labels + 'a) -> Vec<(Labels, T)> {
    items.into_iter().map(|item| (labels(&item), item)).collect()
}

/// The series of the items that have a value.
fn each<T, V>(items: &[(Labels, T)], value: impl Fn(&T) -> Option<V>) -> impl Iterator<Item = (&Labels, V)> {
    items.iter().filter_map(move |(labels, item)| Some((labels, value(item)?)))
}

fn of_topic(name: &str) -> Labels {
    Labels::default().with("topic", name)
}

fn lag(out: &mut Exposition, rows: &[Row]) {
    let labels = |row: &&Row| {
        Labels::default()
            .with("consumer", &row.consumer)
            .with("kind", row.kind.into())
            .with("topic", &row.topic)
            .with("partition", &row.partition)
    };
    let rows = labelled(rows, labels);
    out.family(
        "shardgate_iterator_age_seconds",
        "Now minus the arrival time of the oldest unread record.",
        each(&rows, |row| row.age_seconds),
    );
    out.family("shardgate_lag_records", "Unread records that are still retained.", each(&rows, |row| row.lag_records));
    out.family(
        "shardgate_retention_headroom_seconds",
        "Time until the oldest unread record expires.",
        each(&rows, |row| row.headroom_seconds),
    );
    out.family(
        "shardgate_expired_unread_records",
        "Records that expired before they were read.",
        each(&rows, |row| row.expired_records),
    );
    let unknown: Vec<_> = rows
        .iter()
        .filter_map(|(labels, row)| Some((labels.clone().with("reason", row.unknown?.into()), ())))
        .collect();
    out.family("shardgate_lag_unknown", "Lag that is not known, and so has no series.", each(&unknown, |()| Some(1)));
}

fn topic_totals(out: &mut Exposition, topics: &[(StreamView, Arc<Topic>)], cluster: &Cluster) {
    let stewarded = |topic: &&Arc<Topic>| cluster.tenure(Slot::of(&topic.name)).map(drop);
    let topics = labelled(topics.iter().map(|(_, topic)| topic), |topic| of_topic(&topic.name));
    let stored = |topic: &&Arc<Topic>| {
        Some(topic.partition_ids().map(|partition| topic.store.size_bytes(partition)).sum::<u64>())
    };
    out.family(
        "shardgate_topic_retention_seconds",
        "How long records are served.",
        each(&topics, |topic| stewarded(topic).and(topic.store.retention()).map(|kept| kept.as_secs_f64())),
    );
    out.family(
        "shardgate_topic_stored_bytes",
        "Size of the retained records of the partitions that this process leads.",
        each(&topics, stored),
    );
    out.family(
        "kafka_topic_partitions",
        "Partitions of the topic.",
        each(&topics, |topic| stewarded(topic).map(|()| topic.partitions)),
    );
}

fn of_group(row: &Row) -> Labels {
    Labels::default().with("consumergroup", &row.consumer).with("topic", &row.topic)
}

fn group_totals(out: &mut Exposition, broker: &Broker, caller: &Caller, rows: &[Row]) {
    let by_topic = rows.chunk_by(Row::is_of_same_consumer_and_topic).filter(|rows| rows[0].kind == ConsumerKind::Group);
    let by_topic = labelled(by_topic, |rows| of_group(&rows[0]));
    let sum = |value: fn(&Row) -> Option<i64>| {
        each(&by_topic, move |rows| rows.iter().filter_map(value).reduce(i64::saturating_add))
    };
    out.family("kafka_consumergroup_lag_sum", "Lag over the partitions that have a commit.", sum(exporter_lag));
    out.family(
        "kafka_consumergroup_current_offset_sum",
        "Sum of the committed offsets.",
        sum(|row| Some(row.offset?.0)),
    );
    let groups = labelled(
        broker.groups.list().into_iter().filter(|group| caller.may(Right::Describe, Resource::Group(&group.id))),
        |group| Labels::default().with("consumergroup", &group.id),
    );
    out.family("kafka_consumergroup_members", "Members of the group.", each(&groups, |group| Some(group.members)));
}

/// kafka_exporter counts from the commit, expired records included.
fn exporter_lag(row: &Row) -> Option<i64> {
    Some(row.lag_records? + row.expired_records?)
}

fn group_partitions(out: &mut Exposition, rows: &[Row]) {
    let rows = labelled(rows.iter().filter(|row| row.kind == ConsumerKind::Group), |row| {
        of_group(row).with("partition", &row.partition)
    });
    let lag = |row: &&Row| if row.offset.is_some() { exporter_lag(row) } else { Some(-1) };
    out.family("kafka_consumergroup_lag", "The end offset minus the commit, or -1 without one.", each(&rows, lag));
    out.family(
        "kafka_consumergroup_current_offset",
        "The commit, or -1.",
        each(&rows, |row| Some(row.offset.map_or(-1, |offset| offset.0))),
    );
}

fn shards(out: &mut Exposition, topics: &[(StreamView, Arc<Topic>)]) {
    let of_stream = |(stream, topic): &(StreamView, Arc<Topic>)| of_topic(&topic.name).with("stream", &stream.name);
    let shards: Vec<(Labels, &ShardView)> = (topics.iter())
        .flat_map(|topic| {
            topic.0.shards.iter().map(|shard| (of_stream(topic).with("shard", &shard.id.to_string()), shard))
        })
        .collect();
    out.family(
        "shardgate_shard_bytes_total",
        "Bytes written to the shard.",
        each(&shards, |shard| Some(shard.meter.bytes.get())),
    );
    out.family(
        "shardgate_shard_records_total",
        "Kinesis records written to the shard.",
        each(&shards, |shard| Some(shard.meter.records.get())),
    );
    let throttles: Vec<_> = (shards.iter())
        .flat_map(|(labels, shard)| {
            [("read", &shard.meter.read_throttles), ("write", &shard.meter.write_throttles)]
                .map(|(name, tally)| (labels.clone().with("operation", name), tally))
        })
        .collect();
    out.family(
        "shardgate_shard_throttles_total",
        "Throttled reads and records.",
        each(&throttles, |tally| Some(tally.get())),
    );
    let behind = |shard: &&ShardView| shard.behind.filter(|_| shard.is_open).map(|behind| behind.as_secs_f64());
    out.family(
        "shardgate_shard_behind_seconds",
        "The gateway's own distance from the shard's tip.",
        each(&shards, behind),
    );
    let jumps = |shard: &&ShardView| shard.behind.map(|_| shard.meter.offset_jumps.get());
    out.family(
        "shardgate_shard_offset_jumps_total",
        "Times that records may have expired before the gateway read them.",
        each(&shards, jumps),
    );
    let info = |(labels, shard): &(Labels, &ShardView)| {
        let parents: Vec<String> = shard.parents.iter().map(ToString::to_string).collect();
        (
            labels
                .clone()
                .with("state", if shard.is_open { "open" } else { "closed" })
                .with("parents", &parents.join(",")),
            (),
        )
    };
    out.family(
        "shardgate_shard_info",
        "The shard's state and lineage.",
        each(&shards.iter().map(info).collect::<Vec<_>>(), |()| Some(1)),
    );
}

fn partitions(out: &mut Exposition, topics: &[(StreamView, Arc<Topic>)], node: i32, now: Timestamp) {
    let (mut placed, mut bounds) = (Vec::new(), Vec::new());
    for (stream, topic) in topics {
        let labels = |partition: &dyn ToString| of_topic(&topic.name).with("partition", &partition.to_string());
        for shard in stream.shards.iter().filter(|shard| shard.is_open) {
            placed.extend(
                shard
                    .partitions
                    .iter()
                    .map(|id| (labels(id).with("stream", &stream.name).with("shard", &shard.id.to_string()), ())),
            );
        }
        bounds.extend(
            topic
                .partition_ids()
                .filter(|&id| topic.store.leadership(id).is_ok())
                .map(|id| (labels(&id), topic.store.known_bounds(id))),
        );
    }
    out.family(
        "shardgate_open_transaction_age_seconds",
        "How long the oldest open transaction has held read_committed consumers back.",
        each(&bounds, |bounds| Some(now.since(bounds.as_ref()?.open_since?).as_secs_f64())),
    );
    out.family("shardgate_partition_info", "The shard that the partition lives in.", each(&placed, |()| Some(1)));
    out.family(
        "kafka_topic_partition_current_offset",
        "The end offset.",
        each(&bounds, |bounds| Some(bounds.as_ref()?.end)),
    );
    out.family(
        "kafka_topic_partition_oldest_offset",
        "The log start.",
        each(&bounds, |bounds| Some(bounds.as_ref()?.start)),
    );
    // A partition's leader is its only replica.
    for (name, value) in [
        ("leader", node),
        ("replicas", 1),
        ("in_sync_replica", 1),
        ("leader_is_preferred", 1),
        ("under_replicated_partition", 0),
    ] {
        out.family(
            &format!("kafka_topic_partition_{name}"),
            "As kafka_exporter reports it for a single replica.",
            each(&bounds, |_| Some(value)),
        );
    }
}

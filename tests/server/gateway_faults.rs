//! The Kinesis backend under faults, quotas and the passing of time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use serde_json::json;

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::{Node, eventually, numbered, wait_until};

const DAY: u64 = 24 * 3600;

fn start(rehearsal: &str, backend: &str) -> (Node, Node) {
    let aws = Node::rehearsal(rehearsal);
    let gateway = Node::gateway(
        &aws,
        backend,
        "topics: [{topic: t, partitions: 2, shards: 1, config: {retention.ms: 86400000}}]",
    );
    gateway.kafka().bounds("t", 0);
    (aws, gateway)
}

/// Has the gateway save a mark, by letting enough time pass.
fn mark(aws: &Node, gateway: &Node) {
    aws.advance_clock(1000);
    gateway.kafka().produce("t", 1, batch(["tick"])).unwrap();
    gateway.kafka().produce("t", 1, batch(["tock"])).unwrap();
}

#[test]
fn every_kind_of_fault_and_crashes_leave_each_record_once_at_its_acknowledged_offset() {
    for read in ["poll", "auto"] {
        let (aws, mut gateway) = start("", &format!("read: {read}"));
        aws.set_faults(json!({
            "seed": 4, "throttle": 0.1, "partial_failure": 0.1, "stored_but_failed": 0.15,
            "late_put": 0.15, "late_put_ms": 200, "empty_page": 0.2, "expired_iterator": 0.05,
        }));
        let request = |n: i32| frame(&produce_request("t", [(0, idempotent(7, n, n.to_string()))]), PRODUCE, n);
        let mut kafka = gateway.kafka();
        for first in (0..100).step_by(5) {
            let pipeline: Vec<u8> = (first..first + 5).flat_map(request).collect();
            if first % 25 == 20 {
                kafka.write(&pipeline);
                gateway.restart();
                kafka = gateway.kafka();
            }
            kafka.write(&pipeline);
            (first..first + 5).for_each(|n| assert_eq!(offset_of(&kafka.receive(PRODUCE).1), Ok(n.into())));
        }
        aws.set_faults(json!({}));
        gateway.restart();
        assert_eq!(gateway.kafka().values("t", 0), numbered(0..100));
    }
}

#[test]
fn a_write_that_times_out_keeps_its_place_and_nothing_behind_it_overtakes() {
    let (aws, gateway) = start("", "");
    aws.set_faults(json!({"partial_failure": 1}));
    let request = |n: i32, timeout_ms| {
        frame(&produce_request("t", [(0, idempotent(7, n, n.to_string()))]).with_timeout_ms(timeout_ms), PRODUCE, n)
    };
    let mut kafka = gateway.kafka();
    kafka.write(&request(0, 1500));
    gateway.await_log("InternalFailure");
    kafka.write(&(1..5).flat_map(|n| request(n, 3000)).collect::<Vec<u8>>());
    assert_eq!(offset_of(&kafka.receive(PRODUCE).1), Err(Code::RequestTimedOut));
    wait_until("the connection to close", || kafka.is_closed());

    aws.set_faults(json!({}));
    let mut kafka = gateway.kafka();
    wait_until("the first write to land", || kafka.values("t", 0) == ["0"]);
    kafka.write(&(0..5).flat_map(|n| request(n, 30_000)).collect::<Vec<u8>>());
    (0..5).for_each(|n| assert_eq!(offset_of(&kafka.receive(PRODUCE).1), Ok(n)));
}

#[test]
fn a_saturated_shard_slows_its_producer_loses_nothing_and_leaves_other_shards_alone() {
    let aws = Node::rehearsal("aws_limits: true");
    let gateway = Node::gateway(&aws, "polls_per_second: 3", "topics: [{topic: t, partitions: 2, format: kafka}]");
    let (mut hot, mut other) = (gateway.kafka(), gateway.kafka());
    (0..20).for_each(|n| hot.write(&frame(&produce_request("t", [(0, batch([vec![n; 200_000]]))]), PRODUCE, 0)));
    let reply = other.call(&produce_request("t", [(1, batch(["v"]))]), PRODUCE);
    assert_eq!((offset_of(&reply), reply.throttle_time_ms), (Ok(0), 0));
    let replies: Vec<kafka_protocol::messages::ProduceResponse> = (0..20).map(|_| hot.receive(PRODUCE).1).collect();
    assert!(replies.iter().map(offset_of).eq((0..20).map(Ok)));
    assert!(replies.iter().any(|reply| reply.throttle_time_ms > 0));
}

#[test]
fn fan_out_is_renewed_and_polling_takes_over_when_it_is_lost() {
    let (aws, gateway) = start("", "read: auto");
    let (kinesis, mut kafka) = (aws.kinesis(), gateway.kafka());
    let consumer = eventually("a consumer", || kinesis.consumers("t").pop())["ConsumerARN"].take();
    // AWS does not renew a subscription that is under five seconds old.
    std::thread::sleep(Duration::from_secs(6));
    aws.set_faults(json!({"expired_iterator": 1}));
    assert_eq!(kafka.produce("t", 0, batch(["pushed"])), Ok(0));
    aws.advance_clock(301);
    assert_eq!(kafka.produce("t", 0, batch(["after renewal"])), Ok(1));
    assert!(!gateway.log().contains("polling"));

    aws.set_faults(json!({}));
    kinesis.call("DeregisterStreamConsumer", json!({"ConsumerARN": consumer}));
    assert_eq!(kafka.produce("t", 0, batch(["polled"])), Ok(2));
    gateway.await_log("polling, since fan-out cannot be had");
}

#[test]
fn twenty_groups_and_a_replay_leave_a_native_poller_its_reads() {
    let (aws, mut gateway) = start("aws_limits: true", "read: poll, polls_per_second: 3");
    let values: Vec<String> = (0..30).map(|n| format!("{n:050000}")).collect();
    values.chunks(10).for_each(|values| _ = gateway.kafka().produce("t", 0, batch(values)).unwrap());
    mark(&aws, &gateway);
    gateway.restart();
    let (is_done, kinesis) = (AtomicBool::new(false), aws.kinesis());
    std::thread::scope(|scope| {
        for group in 0..19 {
            let (mut kafka, is_done) = (gateway.kafka(), &is_done);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    kafka.fetch(&fetch_request("t", 0, 30));
                    kafka.commit(&commit_request(&format!("g{group}"), "t", [(0, 30)])).unwrap();
                }
            });
        }
        let replay = scope.spawn(|| gateway.kafka().values("t", 0));
        let mut iterator = kinesis.iterator("t", 0, json!({"ShardIteratorType": "LATEST"}));
        let mut poll = |_: &usize| {
            std::thread::sleep(Duration::from_millis(600));
            let page = kinesis.try_call("GetRecords", json!({"ShardIterator": iterator}));
            page.map(|mut page| iterator = page["NextShardIterator"].take()).is_ok()
        };
        let served = (0..8).filter(&mut poll).count();
        is_done.store(true, Ordering::Relaxed);
        assert!(replay.join().unwrap() == values && served >= 7, "{served} of 8 polls were served");
    });
}

#[test]
fn records_leave_the_log_before_they_leave_the_stream() {
    let (aws, mut gateway) = start("", "read: poll");
    for value in ["old", "new"] {
        gateway.kafka().produce("t", 0, batch([value])).unwrap();
        mark(&aws, &gateway);
        aws.advance_clock(DAY / 2 - 1300);
        gateway.kafka().bounds("t", 0);
    }
    wait_until("the start to move", || gateway.kafka().bounds("t", 0) == (1, 2));
    assert_eq!(aws.kinesis().read("t", 0).len(), 6);
    gateway.restart();
    assert_eq!(gateway.kafka().values("t", 0), ["new"]);
}

#[test]
fn an_idle_shard_keeps_its_offsets_for_longer_than_retention() {
    let (aws, mut gateway) = start("", "read: poll");
    gateway.kafka().produce("t", 0, batch(["only"])).unwrap();
    for _ in 0..6 {
        aws.advance_clock(DAY / 3);
        (0..3).for_each(|_| assert_eq!(gateway.kafka().bounds("t", 0).1, 1));
    }
    gateway.restart();
    assert_eq!(gateway.kafka().produce("t", 0, batch(["next"])), Ok(1));
}

#[test]
fn after_downtime_past_retention_no_offset_names_another_record() {
    for reshards in [false, true] {
        let (aws, mut gateway) = start("", "");
        let kinesis = aws.kinesis();
        gateway.kafka().produce("t", 0, batch(["served"])).unwrap();
        gateway.kill();
        kinesis.put("t", "a", "never read");
        if reshards {
            [2, 4].into_iter().for_each(|count| kinesis.rescale("t", count));
        }
        aws.advance_clock(2 * DAY);
        kinesis.put("t", "a", "recent");
        assert_eq!(kinesis.shards("t").len(), if reshards { 4 } else { 1 });

        for _ in 0..2 {
            gateway.restart();
            let mut kafka = gateway.kafka();
            let records = kafka.read("t", 0);
            assert!(
                records.len() == 1 && records[0].offset > 1000 && text(&records[0].value) == "recent",
                "{records:?}"
            );
            assert_eq!(outcome(kafka.fetch(&fetch_request("t", 0, 0)).error_code), Err(Code::OffsetOutOfRange));
        }
        assert_eq!(gateway.log().matches("records may have been lost").count(), 1);
    }
}

#[test]
fn raising_retention_during_downtime_saves_what_is_left_and_no_more() {
    for hours_before_raising in [1, 30] {
        let (aws, mut gateway) = start("", "");
        let kinesis = aws.kinesis();
        gateway.kafka().produce("t", 0, batch(["served"])).unwrap();
        mark(&aws, &gateway);
        gateway.kill();
        aws.advance_clock(hours_before_raising * 3600);
        wait_until("expiry", || hours_before_raising < 24 || aws.kafka().bounds("t", 0).0 == 3);
        kinesis.on("t", "IncreaseStreamRetentionPeriod", json!({"RetentionPeriodHours": 168}));
        aws.advance_clock(30 * 3600);
        kinesis.put("t", "a", "recent");
        gateway.restart();
        let recent = gateway.kafka().read("t", 0).pop().unwrap();
        assert_eq!(text(&recent.value), "recent");
        assert!(if hours_before_raising == 1 { recent.offset == 1 } else { recent.offset > 1000 }, "{recent:?}");
    }
}

#[test]
fn the_cache_stays_within_its_limit() {
    let (aws, gateway) = start("", "cache_mib: 1");
    let mut kafka = gateway.kafka();
    (0..30).for_each(|n| _ = kafka.produce("t", 0, batch([vec![n; 100_000]])).unwrap());
    mark(&aws, &gateway);
    let size = || {
        gateway
            .data_dir()
            .join("cache")
            .read_dir()
            .unwrap()
            .flatten()
            .flat_map(|f| f.metadata())
            .map(|m| m.len())
            .sum::<u64>()
    };
    wait_until("eviction", || size() <= 1 << 20);
    assert!(kafka.read("t", 0).iter().map(|record| record.value.as_ref().unwrap()[0]).eq(0..30));
}

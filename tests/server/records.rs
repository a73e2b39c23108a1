//! Producing, fetching and expiring records, alike on every backend.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::{numbered, on_every_backend, wait_until};

#[test]
fn replies_keep_the_order_of_requests_and_acks_0_gets_none() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        let [acknowledged, silent] = ["first", "second"].map(|value| produce_request("t", [(0, batch([value]))]));
        let requests = [
            frame(&acknowledged, PRODUCE, 1),
            frame(&silent.with_acks(0), PRODUCE, 2),
            frame(&MetadataRequest::default(), 12, 3),
        ];
        kafka.write(&requests.concat());
        assert_eq!([kafka.receive::<ProduceResponse>(PRODUCE).0, kafka.receive::<MetadataResponse>(12).0], [1, 3]);
        assert_eq!(kafka.values("t", 0), ["first", "second"]);
    });
}

#[test]
fn a_fetch_waits_for_its_minimum_but_not_for_a_partition_in_error() {
    on_every_backend(|node, _| {
        let (mut consumer, mut producer) = (node.kafka(), node.kafka());
        producer.create("t", 1);
        // Either wait is longer than the client's own patience.
        let patient = |partition| fetch_request("t", partition, 0).with_max_wait_ms(300_000).with_min_bytes(1000);
        assert_eq!(outcome(consumer.fetch(&patient(7)).error_code), Err(Code::UnknownTopicOrPartition));
        consumer.write(&frame(&patient(0), FETCH, 0));
        for size in [10, 1000] {
            producer.produce("t", 0, batch([vec![0; size]])).unwrap();
        }
        let fetched = consumer.receive::<FetchResponse>(FETCH).1.responses.remove(0).partitions.remove(0);
        assert_eq!(decode(fetched.records.unwrap()).len(), 2);
        let past_the_end = fetch_request("t", 0, 3).with_max_wait_ms(300_000);
        assert_eq!(outcome(consumer.fetch(&past_the_end).error_code), Err(Code::OffsetOutOfRange));
    });
}

#[test]
fn size_limits_hold_but_the_first_batch_always_fits() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 2);
        for partition in [0, 0, 0, 1] {
            kafka.produce("t", partition, batch([[0; 1000]])).unwrap();
        }
        let mut counts = |partition_max_bytes, max_bytes| -> Vec<usize> {
            let mut request = fetch_request("t", 0, 0).with_max_bytes(max_bytes);
            let first = request.topics[0].partitions[0].clone().with_partition_max_bytes(partition_max_bytes);
            request.topics[0].partitions = vec![first.clone(), first.with_partition(1)];
            let partitions = kafka.call(&request, FETCH).responses.remove(0).partitions;
            partitions.into_iter().map(|partition| decode(partition.records.unwrap()).len()).collect()
        };
        assert_eq!(
            [counts(1, 9000), counts(2500, 9000), counts(9000, 2500), counts(9000, 9000)],
            [[1, 0], [2, 1], [2, 0], [3, 1]]
        );
    });
}

#[test]
fn a_repeat_after_a_crash_gets_its_first_offset() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        let id = kafka.call(&InitProducerIdRequest::default().with_transactional_id(None), 4).producer_id.0;
        let send =
            |kafka: &mut Kafka, sequence: i32| kafka.produce("t", 0, idempotent(id, sequence, sequence.to_string()));
        assert_eq!([send(&mut kafka, 0), send(&mut kafka, 1)], [Ok(0), Ok(1)]);
        node.restart();
        let mut kafka = node.kafka();
        assert_eq!(
            [1, 3, 2].map(|sequence| send(&mut kafka, sequence)),
            [Ok(1), Err(Code::OutOfOrderSequenceNumber), Ok(2)]
        );
        assert_eq!(kafka.values("t", 0), numbered(0..3));
        assert!(kafka.call(&InitProducerIdRequest::default().with_transactional_id(None), 4).producer_id.0 > id);
    });
}

#[test]
fn an_acks_1_write_survives_a_kill_and_is_seen_at_once() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        for offset in 0..20 {
            assert_eq!(
                offset_of(&kafka.call(&produce_request("t", [(0, batch(["v"]))]).with_acks(1), PRODUCE)),
                Ok(offset)
            );
            assert_eq!(kafka.fetch(&fetch_request("t", 0, offset).with_max_wait_ms(0)).high_watermark, offset + 1);
        }
        node.restart();
        assert_eq!(node.kafka().bounds("t", 0), (0, 20));
    });
}

#[test]
fn metadata_batches_and_epoch_lookups_agree_across_a_restart() {
    on_every_backend(|node, _| {
        node.kafka().create("t", 1);
        node.kafka().produce("t", 0, batch(["a"])).unwrap();
        node.restart();
        let mut kafka = node.kafka();
        let epoch = kafka.metadata("t", false).partitions[0].leader_epoch;
        assert_eq!(kafka.read("t", 0)[0].partition_leader_epoch, epoch);
        let mut request = fetch_request("t", 0, 0);
        request.topics[0].partitions[0].current_leader_epoch = epoch + 1;
        assert_eq!(outcome(kafka.fetch(&request).error_code), Err(Code::UnknownLeaderEpoch));
    });
}

#[test]
fn a_seek_finds_the_first_record_at_a_time_even_out_of_order_and_out_of_the_cache() {
    on_every_backend(|node, advance| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        for times in [[10, 30], [20, 90], [40, 50]] {
            kafka
                .produce(
                    "t",
                    0,
                    encode(times.map(|timestamp| Record { timestamp, ..record(None, "v") }), Compression::Gzip),
                )
                .unwrap();
            advance(1000);
            kafka.bounds("t", 0);
        }
        node.restart();
        let mut kafka = node.kafka();
        let latest_timestamp = -3;
        assert_eq!(
            [0, 15, 35, 91, latest_timestamp].map(|time| kafka.try_offset_at("t", 0, time).unwrap()),
            [0, 1, 3, -1, 3]
        );
    });
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.try_create("t", 1, &[("message.timestamp.type", "LogAppendTime")]).unwrap();
        let reply = kafka.call(&produce_request("t", [(0, batch(["v"]))]), PRODUCE);
        let stamped = reply.responses[0].partition_responses[0].log_append_time_ms;
        assert!(stamped > 1_700_000_000_000);
        assert_eq!([stamped, stamped + 1].map(|time| kafka.try_offset_at("t", 0, time).unwrap()), [0, -1]);
    });
}

#[test]
fn records_expire_by_their_arrival_time() {
    on_every_backend(|node, advance| {
        let mut kafka = node.kafka();
        kafka.try_create("t", 1, &[("retention.ms", "3600000")]).unwrap();
        for value in ["old", "new"] {
            kafka.produce("t", 0, batch([value])).unwrap();
            advance(2000);
            kafka.bounds("t", 0);
        }
        wait_until("the first record to expire", || kafka.bounds("t", 0) == (1, 2));
        assert_eq!(outcome(kafka.fetch(&fetch_request("t", 0, 0)).error_code), Err(Code::OffsetOutOfRange));
        advance(2000);
        wait_until("both to expire", || kafka.bounds("t", 0) == (2, 2));
        node.restart();
        assert_eq!(node.kafka().produce("t", 0, batch(["next"])), Ok(2));
    });
}

#[test]
fn retention_by_size_keeps_the_newest_bytes() {
    on_every_backend(|node, advance| {
        let mut kafka = node.kafka();
        kafka.try_create("t", 1, &[("retention.bytes", "25000")]).unwrap();
        for _ in 0..6 {
            kafka.produce("t", 0, batch([[0; 10_000]])).unwrap();
            advance(1000);
            kafka.bounds("t", 0);
        }
        wait_until("the oldest records to go", || kafka.bounds("t", 0) == (3, 6));
    });
}

//! Bad input gets an error or a closed connection, and other clients carry on.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};
use serde_json::json;

use crate::support::Node;
use crate::support::batches::*;
use crate::support::kafka::*;

fn start() -> Node {
    Node::start("topics: [{topic: t}]")
}

/// A batch of one record whose payload is `compressed`, behind a sound header.
fn with_payload(codec: u8, compressed: &[u8]) -> Bytes {
    let mut bytes = [&batch(["v"])[..61], compressed].concat();
    bytes[22] = codec;
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
    let node = start();
    let mut bystander = node.kafka();
    let frames: [&[u8]; 8] = [
        b"\0\0\0\0",
        b"\xff\xff\xff\xff",
        b"\x7f\xff\xff\xff\0\0",
        b"\x01\0\0\0\0\x03",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\0\0\0\x0a\x03\xe7\0\0\0\0\0\0\xff\xff",
        b"\0\0\0\x0a\0\x03\0\x63\0\0\0\0\xff\xff",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff",
    ];
    for (bytes, offset) in frames.into_iter().zip(0..) {
        let mut kafka = node.kafka();
        kafka.write(bytes);
        assert!(kafka.is_closed(), "{bytes:?}");
        assert_eq!(bystander.produce("t", 0, batch(["v"])), Ok(offset));
    }
}

#[test]
fn requests_before_a_malformed_one_are_still_answered() {
    let node = start();
    let mut kafka = node.kafka();
    kafka.write(&[frame(&produce_request("t", [(0, batch(["v"]))]), PRODUCE, 0), vec![0xff; 4]].concat());
    assert_eq!(offset_of(&kafka.receive(PRODUCE).1), Ok(0));
    assert!(kafka.is_closed());
}

#[test]
fn randomly_damaged_requests_never_take_the_server_down() {
    let node = start();
    let mut random = fastrand::Rng::with_seed(11);
    let frames = [
        frame(&produce_request("t", [(0, batch(["v"]))]), 3, 0),
        frame(&produce_request("t", [(0, batch(["v"]))]), PRODUCE, 0),
        frame(&fetch_request("t", 0, 0), FETCH, 0),
        frame(&commit_request("g", "t", [(0, 1)]), COMMIT, 0),
    ];
    for _ in 0..600 {
        let mut bytes = random.choice(&frames).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(4..bytes.len());
            bytes[at] = *[0, 1, 0x7f, 0xff, random.u8(..48)].get(random.usize(..5)).unwrap();
        }
        node.kafka().write(&bytes);
    }
    assert_eq!(node.kafka().metadata("t", false).error_code, 0);
    assert!(!node.log().contains("panicked"), "{}", node.log());
}

#[test]
fn a_bad_batch_is_refused_with_kafkas_code_and_stores_nothing() {
    let node = start();
    let mut kafka = node.kafka();
    let edited = |at: usize, bits: u8| {
        let mut bytes = batch(["value"]).to_vec();
        bytes[at] ^= bits;
        Bytes::from(bytes)
    };
    let flagged =
        |transactional, control| encode([Record { transactional, control, ..record(None, "v") }], Compression::None);
    for (bytes, code) in [
        (edited(68, 1), Code::CorruptMessage),
        (batch(["value"]).slice(..65), Code::CorruptMessage),
        (edited(16, 3), Code::InvalidRecord),
        ([batch(["a"]), batch(["b"])].concat().into(), Code::InvalidRecord),
        (Bytes::new(), Code::InvalidRecord),
        (with_payload(0, b"\x7f\0"), Code::InvalidRecord),
        (with_payload(1, b"not gzip"), Code::InvalidRecord),
        (with_payload(6, b""), Code::InvalidRecord),
        (flagged(false, true), Code::InvalidRecord),
        (flagged(true, false), Code::TransactionalIdAuthorizationFailed),
        (batch([vec![0; 1 << 20]]), Code::MessageTooLarge),
    ] {
        assert_eq!(kafka.produce("t", 0, bytes), Err(code));
    }
    assert_eq!(
        offset_of(&kafka.call(&produce_request("t", [(0, batch(["v"]))]).with_acks(2), PRODUCE)),
        Err(Code::InvalidRequiredAcks)
    );
    assert_eq!(kafka.produce("t", 0, batch(["good"])), Ok(0));
}

#[test]
fn a_compression_bomb_is_refused_in_every_codec() {
    let node = start();
    let mut kafka = node.kafka();
    let mebibyte = |compression| encode([record(None, vec![0; 1 << 20])], compression).slice(61..);
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&vec![0; 65 << 20]).unwrap();
    for (codec, payload) in [
        (1, mebibyte(Compression::Gzip).repeat(200)),
        (2, b"\xff\xff\xff\xff\x0f".to_vec()),
        (3, lz4.finish().unwrap()),
        (4, mebibyte(Compression::Zstd).repeat(4000)),
    ] {
        assert_eq!(kafka.produce("t", 0, with_payload(codec, &payload)), Err(Code::MessageTooLarge), "codec {codec}");
    }
    let large_but_honest = encode([record(None, vec![0; 5 << 20])], Compression::Zstd);
    assert_eq!(kafka.produce("t", 0, large_but_honest), Ok(0));
}

#[test]
fn a_failed_write_with_acks_0_closes_the_connection() {
    let node = start();
    let mut kafka = node.kafka();
    kafka.write(&frame(&produce_request("absent", [(0, batch(["v"]))]).with_acks(0), PRODUCE, 0));
    assert!(kafka.is_closed());
}

#[test]
fn a_flipped_bit_on_disk_is_reported_and_not_served() {
    let node = start();
    let mut kafka = node.kafka();
    kafka.produce("t", 0, batch([vec![7; 100_000]])).unwrap();
    let topic = kafka.metadata("t", false).topic_id.simple();
    let file = node.data_dir().join(format!("local/topics/{topic}/0-{:020}.batches", 0));
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[50_000] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    assert_eq!(outcome(kafka.fetch(&fetch_request("t", 0, 0)).error_code), Err(Code::CorruptMessage));
    node.await_log("the batch at offset 0 is damaged");
}

#[test]
fn share_groups_are_refused_with_a_reason() {
    let node = start();
    let reply = node.kafka().call(&FindCoordinatorRequest::default().with_key(name("id")).with_key_type(2), 3);
    assert_eq!(outcome(reply.error_code), Err(Code::InvalidRequest));
    assert!(reply.error_message.unwrap().contains("only groups and transactions"));
}

#[test]
fn a_small_request_cannot_ask_for_a_huge_amount_of_work() {
    let node = start();
    let broker = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(name("1"));
    let repeated = DescribeConfigsRequest::default().with_resources(vec![broker; 1000]);
    assert_eq!(node.kafka().call(&repeated, 4).results.len(), 1);

    let protocols = (0..65).map(|n| JoinGroupRequestProtocol::default().with_name(name(&n.to_string())));
    let join = (JoinGroupRequest::default().with_group_id(name("g")).with_protocol_type(name("consumer")))
        .with_session_timeout_ms(10_000)
        .with_protocols(protocols.collect());
    assert_eq!(outcome(node.kafka().call(&join, 3).error_code), Err(Code::InconsistentGroupProtocol));

    let mut kafka = node.kafka();
    kafka.write(&frame(&produce_request("t", std::iter::repeat_n((0, Bytes::new()), 200_001)), PRODUCE, 0));
    assert!(kafka.is_closed());

    node.kafka().delete("t").unwrap();
    let refusal = node.kinesis().try_on("t", "CreateStream", json!({"ShardCount": i32::MAX}));
    assert_eq!(refusal, Err("LimitExceededException".into()));
}

#[test]
fn a_page_of_kinesis_records_ends_when_its_batches_have_inflated_too_far() {
    let (node, padding) = (start(), Bytes::from(vec![0; 20 << 20]));
    let padded = Record { headers: [(name("h"), Some(padding))].into(), ..record(None, "v") };
    let padded = encode([padded], Compression::Zstd);
    (0..6).for_each(|_| _ = node.kafka().produce("t", 0, padded.clone()).unwrap());
    let (kinesis, count) = (node.kinesis(), |page: serde_json::Value| page["Records"].as_array().unwrap().len());
    assert_eq!(count(kinesis.call("GetRecords", json!({"ShardIterator": kinesis.iterator("t", 0, json!({}))}))), 4);
    assert_eq!(kinesis.read("t", 0).len(), 6);
}

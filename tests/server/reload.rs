//! SIGHUP and SIGTERM.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{MetadataRequest, ProduceResponse};
use rustix::process::Signal;
use serde_json::json;

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::texts;
use crate::support::node::gateway_config;
use crate::support::{Node, PASSWORD, wait_until};

#[test]
fn new_rights_and_passwords_apply_to_open_connections() {
    let config = |right, password| {
        format!("topics: [{{topic: t}}]\nusers: [{{name: app, password: {password}, {right}: {{topics: t}}}}]")
    };
    let node = Node::start(&config("read", "{env: TEST_PASSWORD}"));
    let mut kafka = node.kafka();
    kafka.log_in("app", PASSWORD).unwrap();
    assert_eq!(kafka.produce("t", 0, batch(["v"])), Err(Code::TopicAuthorizationFailed));
    node.reload(&config("write", "{env: TEST_PASSWORD}"));
    assert_eq!(kafka.produce("t", 0, batch(["v"])), Ok(0));

    for broken in [&config("read", "{file: absent}"), "topics: [{topic: t}]", "users: ["] {
        node.reload(broken);
        assert!(kafka.produce("t", 0, batch(["v"])).is_ok());
    }
    assert_eq!(node.log().matches("has not been reloaded").count(), 3);

    std::fs::write(node.folder.path().join("password"), "\u{feff}new\r\n").unwrap();
    node.reload(&config("write", "{file: password}"));
    kafka.write(&frame(&MetadataRequest::default(), 1, 0));
    assert!(kafka.is_closed());
    assert_eq!([PASSWORD, "new"].map(|password| node.kafka().log_in("app", password).is_ok()), [false, true]);
}

#[test]
fn a_reload_adopts_streams_changes_formats_and_hides_what_is_no_longer_mapped() {
    let aws = Node::start("");
    aws.kinesis().create("s", 1);
    aws.kinesis().put("s", "k", "native");
    let (gateway, config) = (Node::gateway(&aws, "read: poll", ""), |topics| {
        gateway_config(&aws, "read: poll", &format!("topics: [{topics}]"))
    });
    gateway.reload(&config("{topic: t, stream: s}"));
    assert_eq!(gateway.kafka().produce("t", 0, batch(["v"])), Err(Code::TopicAuthorizationFailed));
    gateway.reload(&config("{topic: t, stream: s, format: plain}"));
    gateway.kafka().produce("t", 0, batch(["plain"])).unwrap();
    assert_eq!(texts(&aws.kinesis().read("s", 0)), ["native", "plain"]);

    gateway.reload(&config("{topic: t, stream: another}"));
    gateway.await_log("belong to stream 's'");
    gateway.reload(&config(""));
    assert_eq!(outcome(gateway.kafka().metadata("t", false).error_code), Err(Code::UnknownTopicOrPartition));
    gateway.reload(&config("{topic: t, stream: s}"));
    assert_eq!(gateway.kafka().values("t", 0), ["native", "plain"]);
}

#[test]
fn sigterm_answers_the_writes_that_have_been_admitted() {
    let aws = Node::rehearsal("");
    let mut gateway = Node::gateway(&aws, "read: poll", "topics: [{topic: t, partitions: 1}]");
    let (mut producer, mut consumer) = (gateway.kafka(), gateway.kafka());
    producer.bounds("t", 0);
    consumer.write(&frame(&fetch_request("t", 0, 0).with_min_bytes(1 << 20).with_max_wait_ms(600_000), FETCH, 0));
    aws.set_faults(json!({"partial_failure": 1}));
    producer.write(&frame(&produce_request("t", [(0, batch(["v"]))]), PRODUCE, 0).repeat(3));
    gateway.await_log("InternalFailure");
    gateway.signal(Signal::TERM);
    assert!(consumer.is_closed());
    aws.set_faults(json!({}));
    assert!((0..3).all(|offset| offset_of(&producer.receive::<ProduceResponse>(PRODUCE).1) == Ok(offset)));
    wait_until("the exit", || gateway.process.try_wait().unwrap().is_some_and(|status| status.success()));
}

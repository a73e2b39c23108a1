//! Logging in, and what keeps strangers and web pages out.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{MetadataRequest, SaslHandshakeRequest};
use shardgate::config::Config;

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::headers;
use crate::support::node::http;
use crate::support::{Node, PASSWORD};

const ROOT: &str = "{name: root, password: {env: TEST_PASSWORD}, admin: '*'}";

#[test]
fn a_wrong_password_ends_the_connection_and_the_oldest_form_of_sasl_works() {
    let node = Node::start(&format!("users: [{ROOT}]"));
    let mut kafka = node.kafka();
    assert_eq!(kafka.log_in("root", "guess"), Err(Code::SaslAuthenticationFailed));
    assert!(kafka.is_closed());
    let handshake = |mechanism| SaslHandshakeRequest::default().with_mechanism(name(mechanism));
    let refusal = node.kafka().call(&handshake("GSSAPI"), 1);
    assert_eq!((outcome(refusal.error_code), refusal.mechanisms.len()), (Err(Code::UnsupportedSaslMechanism), 3));

    let (mut kafka, token) = (node.kafka(), format!("root\0root\0{PASSWORD}"));
    assert_eq!(kafka.call(&handshake("PLAIN"), 0).error_code, 0);
    kafka.write(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat());
    assert!(kafka.read_frame().unwrap().is_empty());
    kafka.create("t", 1);
}

#[test]
fn a_stranger_has_the_rights_of_the_user_anonymous_until_it_logs_in() {
    let node =
        Node::start(&format!("users: [{ROOT}, {{name: anonymous, read: {{topics: t}}}}]\ntopics: [{{topic: t}}]"));
    let mut kafka = node.kafka();
    assert_eq!(
        (kafka.bounds("t", 0), kafka.produce("t", 0, batch(["v"]))),
        ((0, 0), Err(Code::TopicAuthorizationFailed))
    );
    kafka.log_in("root", PASSWORD).unwrap();
    assert_eq!(kafka.produce("t", 0, batch(["v"])), Ok(0));
}

#[test]
fn only_users_without_anonymous_allow_a_public_listener() {
    let parse = |users: &str| Config::parse(&format!("users: {users}"), "f");
    assert!(parse(&format!("[{ROOT}]")).unwrap().may_be_public());
    assert!(!parse(&format!("[{ROOT}, {{name: anonymous}}]")).unwrap().may_be_public());
    for (users, cause) in [("[]", "is empty"), ("", "is empty"), ("[{name: a}]", "needs a `password`")] {
        assert!(parse(users).unwrap_err().to_string().contains(cause), "{users}");
    }
    for secret in ["hunter2", "1234567"] {
        let message = parse(&format!("[{{name: a, password: {secret}}}]")).unwrap_err().to_string();
        assert!(message.contains("does not belong") && !message.contains(secret), "{message}");
    }
}

#[test]
fn with_users_and_a_certificate_no_port_takes_plain_text() {
    let node = Node::start(&format!("tls: self_signed\nusers: [{ROOT}]"));
    for address in [node.kafka_addresses[0], node.kinesis_address.unwrap(), node.http] {
        let mut client = Kafka::connect(address);
        client.write(&frame(&MetadataRequest::default(), 1, 0));
        assert!(client.is_closed());
    }
    assert_eq!(node.log().matches("the port requires TLS").count(), 3);
}

#[test]
fn a_web_page_cannot_drive_a_loopback_listener() {
    let node = Node::start("rehearsal: {}\nallowed_hosts: lag.example.com");
    let origin = || "Origin: http://rebound.example.com".to_owned();
    let from_page = [&headers("CreateStream", "json")[..], &[origin()]].concat();
    assert_eq!(http(node.kinesis_address.unwrap(), "POST /", &from_page, br#"{"StreamName": "s"}"#).0, 400);
    assert_eq!(outcome(node.kafka().metadata("s", false).error_code), Err(Code::UnknownTopicOrPartition));
    assert_eq!(http(node.http, "PUT /rehearsal/clock", &[origin()], br#"{"advance_seconds": 9}"#).0, 403);

    let status_for = |host: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(node.http).unwrap(), String::new());
        write!(stream, "GET /lag.json HTTP/1.1\r\nHost: {host}:9308\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).map(|_| reply[9..12].to_owned()).unwrap()
    };
    assert_eq!(status_for("rebound.example.com"), "403");
    assert_eq!(["localhost", "[::1]", "host.docker.internal", "Lag.example.com"].map(status_for), ["200"; 4]);
}

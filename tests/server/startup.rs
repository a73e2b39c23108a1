//! Starting up: listeners, the data folder, config files and readiness.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use kafka_protocol::messages::MetadataRequest;
use serde_json::json;
use shardgate::config::{BackendConfig, Config};

use crate::support::batches::{batch, text};
use crate::support::kafka::Kafka;
use crate::support::kinesis::{data_of, headers, texts};
use crate::support::node::{command, gateway_config, http};
use crate::support::transactions::{committed_records, committed_values};
use crate::support::{Node, eventually, wait_until};

/// What the binary says when it refuses to start.
fn refusal(folder: &Path, arguments: &[&str]) -> String {
    let output = command(folder).env("SHARDGATE_KAFKA", "127.0.0.1:0").arg("serve").args(arguments).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

fn start_on(stored: &str, config: &str) -> Node {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/server").join(stored), &folder.path().join("data"));
    Node::start_in(folder, config)
}

#[test]
fn each_listener_advertises_its_own_address_unless_told_another() {
    let node = Node::start(
        "listen: {kafka: ['127.0.0.1:0', '127.0.0.1:0', {address: '127.0.0.1:0', advertise: 'outside:19092'}]}",
    );
    let told = |&address: &SocketAddr| {
        let broker = Kafka::connect(address).call(&MetadataRequest::default(), 12).brokers.remove(0);
        format!("{}:{}", broker.host, broker.port)
    };
    let bound = &node.kafka_addresses;
    assert_eq!(
        bound.iter().map(told).collect::<Vec<_>>(),
        [bound[0].to_string(), bound[1].to_string(), "outside:19092".into()]
    );
}

#[test]
fn a_listener_beyond_loopback_is_refused_by_default() {
    let folder = tempfile::tempdir().unwrap();
    for flag in ["--kafka", "--kinesis", "--http"] {
        assert!(refusal(folder.path(), &[flag, "0.0.0.0:0"]).contains("allow_anonymous"));
    }
}

#[test]
fn a_data_folder_is_refused_if_it_is_in_use_newer_or_not_ours() {
    let mut node = Node::start("");
    assert!(refusal(node.folder.path(), &[]).contains("in use by another shardgate"));
    node.kill();
    fs::write(node.data_dir().join("format"), "shardgate data folder, format 3").unwrap();
    assert!(refusal(node.folder.path(), &[]).contains("format 3"));
    fs::create_dir_all(node.folder.path().join("mine/cache")).unwrap();
    assert!(refusal(node.folder.path(), &["--data-dir", "mine"]).contains("not a shardgate data folder"));
}

#[test]
fn a_config_mistake_names_file_line_and_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.yaml"), "topics:\n  - topic: a\n    partitons: 2\n").unwrap();
    let message = refusal(folder.path(), &["--config", "m.yaml"]);
    assert!(message.contains("m.yaml:3") && message.contains("unknown field `partitons`"), "{message}");
}

#[test]
fn declared_and_new_topics_take_a_write_at_once() {
    for _ in 0..20 {
        let node = Node::start("fsync: false\ntopics: [{topic: declared, partitions: 3}]");
        assert_eq!(
            [http(node.http, "GET /readyz", &[], b"").0, http(node.http, "GET /healthz", &[], b"").0],
            [200, 200]
        );
        let mut kafka = node.kafka();
        assert_eq!(kafka.produce("declared", 2, batch(["v"])), Ok(0));
        assert_eq!(kafka.metadata("new", true).error_code, 0);
        assert_eq!(kafka.produce("new", 0, batch(["v"])), Ok(0));
    }
}

#[test]
fn a_gateway_is_not_ready_while_kinesis_is_gone() {
    let mut aws = Node::start("");
    let gateway = Node::gateway(&aws, "read: poll", "topics: [{topic: t, partitions: 1}]");
    wait_until("readiness", || http(gateway.http, "GET /readyz", &[], b"").0 == 200);
    aws.kill();
    wait_until("the loss to show", || http(gateway.http, "GET /readyz", &[], b"").0 == 503);
    assert_eq!(http(gateway.http, "GET /healthz", &[], b"").0, 200);
}

#[test]
fn every_example_mapping_starts_and_takes_a_write() {
    let examples: Vec<_> =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("mappings").read_dir().unwrap().map(|e| e.unwrap().path()).collect();
    assert!(examples.len() >= 4);
    for path in examples {
        let (config, text) = (Config::load(&path).unwrap(), fs::read_to_string(&path).unwrap());
        let (aws, topics) = (Node::start(""), &text[text.find("\ntopics:").unwrap()..]);
        let node = Node::start(&if config.backend == BackendConfig::Local {
            text.clone()
        } else {
            gateway_config(&aws, "", topics)
        });
        for mapping in config.mappings {
            let topic = mapping.topic.replace('*', "example");
            if config.backend != BackendConfig::Local && !mapping.gives_size() {
                let stream = mapping.stream.as_ref().map_or(topic.clone(), |stream| stream.replace("{topic}", &topic));
                aws.kinesis().create(&stream, 1);
            }
            wait_until(&topic, || node.kafka().metadata(&topic, true).error_code == 0);
            let is_writable =
                mapping.format.is_some() || mapping.gives_size() || config.backend == BackendConfig::Local;
            assert_eq!(
                node.kafka().produce(&topic, 0, batch(["v"])).is_ok(),
                is_writable,
                "{topic} in {}",
                path.display()
            );
        }
    }
}

/// The folder was left by a killed process, so it has a checkpoint and a journal.
#[test]
fn a_data_folder_of_format_1_opens_whole() {
    let node = start_on("format-1", "");
    let (mut kafka, kinesis) = (node.kafka(), node.kinesis());
    assert_eq!(
        [kafka.values("orders", 0), kafka.values("orders", 1)],
        [vec!["k1", "n0", "u0", "k2"], vec!["n1", "u1"]]
    );
    assert_eq!([0, 1].map(|partition| kafka.committed("readers", "orders", partition)), [2, 1]);
    let parent = kinesis.read("orders", 0);
    assert_eq!(
        (texts(&parent[..2]), &data_of(&parent[2])[..4]),
        (vec!["k1".into(), "n0".into()], &b"\xf3\x89\x9a\xc2"[..])
    );
    assert_eq!(kinesis.on("orders", "ListTagsForStream", json!({}))["Tags"], json!([{"Key": "team", "Value": "a"}]));
}

/// The same, with a transaction that was left open.
#[test]
fn a_data_folder_of_format_2_opens_whole() {
    let node = start_on("format-2", "deliveries: [{name: d, topic: orders, to: out, buffer: {seconds: 0}}]");
    let mut kafka = node.kafka();
    let table = committed_records(&mut kafka, "table", 0, 0);
    let table: Vec<_> =
        table.iter().map(|record| format!("{} {}={}", record.offset, text(&record.key), text(&record.value))).collect();
    assert_eq!(table, ["1 b=1", "2 a=2", "3 c=1"]);
    assert_eq!((kafka.committed("readers", "orders", 0), kafka.metadata("firehose.hose", false).error_code), (3, 0));

    kafka.produce("orders", 0, batch(["new"])).unwrap();
    wait_until("the open transaction's timeout", || committed_values(&node, "orders", 0) == ["committed", "new"]);
    let mut path = node.folder.path().join("out");
    while path.is_dir() || !path.exists() {
        path = eventually("an object", || {
            path.read_dir().ok()?.map(|entry| entry.unwrap().path()).find(|path| !path.to_string_lossy().contains('#'))
        });
    }
    assert_eq!(fs::read_to_string(path).unwrap(), "new");
    let mut headers = headers("", "json");
    headers[0] = "X-Amz-Target: Firehose_20150804.DescribeDeliveryStream".into();
    assert_eq!(http(node.kinesis().0, "POST /", &headers, br#"{"DeliveryStreamName": "hose"}"#).0, 200);
}

use super::*;
use crate::format::{Format, Packing};

const GATEWAY: &str = "\
listen:
  kafka:
    - 127.0.0.1:9092
    - {address: '[::1]:19092', advertise: 'gateway:19092'}
fsync: false
backend:
  type: kinesis
  state: {type: local}
topics:
  - topic: Orders
    shards: 2
    format: kafka
    config: {retention.ms: 1000}
";

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, "gateway.yaml").map_err(|error| error.to_string())
}

#[test]
fn an_empty_file_gives_the_defaults() {
    for text in ["", "# nothing yet\n", "topics:\nbackend:\n"] {
        assert_eq!(parse(text), Ok(Config::default()), "{text:?}");
    }
}

#[test]
fn every_section_is_read() {
    let config = parse(GATEWAY).unwrap();
    assert_eq!(config.kafka[1].address, HostPort { host: "::1".into(), port: 19092 });
    assert_eq!(
        config.backend,
        BackendConfig::Kinesis(KinesisConfig { state: StateConfig::Local, ..Default::default() })
    );
    let Mapping { topic, shards, format, config: settings, .. } = &config.mappings[0];
    assert_eq!(
        (&**topic, *shards, *format, &*settings["retention.ms"]),
        ("Orders", Some(2), Some(Format::Packed(Packing::Kafka)), "1000")
    );
}

#[test]
fn a_bom_crlf_and_letter_case_change_nothing() {
    let shouted = GATEWAY.replace("type: kinesis", "Type: Kinesis").replace("format: kafka", "FORMAT: KAFKA");
    let saved =
        format!("\u{feff}{}", shouted.replace("false", "No").replace("retention", "Retention").replace('\n', "\r\n"));
    assert_eq!(parse(&saved), parse(GATEWAY));
}

#[test]
fn a_mistake_is_reported_with_file_line_and_cause() {
    for (good, bad, line, cause) in [
        ("fsync", "fsinc", 5, "unknown field `fsinc`"),
        ("fsync: false", "fsync: perhaps", 5, "expected true or false"),
        ("127.0.0.1:9092", "localhost", 3, "not HOST:PORT"),
        ("type: kinesis", "type: kinesys", 7, "expected local or kinesis"),
        ("  type: kinesis\n", "", 7, "`state` needs `type: kinesis`"),
        ("shards: 2", "shards: 0", 11, "from 1 to 10000"),
        ("shards: 2", "shard: 2", 11, "unknown field `shard`"),
        ("format: kafka", "format: avro", 12, "expected kpl or kafka"),
        ("Orders", "'or ders'", 10, "not a topic name"),
        ("Orders", "'logs.*'\n    stream: all", 10, "must hold {topic}"),
        ("retention.ms", "retention", 13, "'retention' is unknown"),
        ("    shards", "   shards", 11, "did not find expected"),
    ] {
        let error = parse(&GATEWAY.replace(good, bad)).unwrap_err();
        assert!(error.starts_with(&format!("gateway.yaml:{line}: ")) && error.contains(cause), "{bad}: {error}");
    }
}

#[test]
fn two_topics_cannot_share_a_stream() {
    let error = parse("topics:\n  - {topic: a}\n  - {topic: b, stream: a}\n").unwrap_err();
    assert!(error.contains("stream 'a' is mapped to two topics"), "{error}");
}

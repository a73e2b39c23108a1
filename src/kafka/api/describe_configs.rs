//! DescribeConfigs v1-4, for topics and for the broker.

use std::collections::HashSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::{Versions, fetch, offset_commit};
use crate::access::{Resource, Right};
use crate::groups::classic::{MAX_MEMBERS, SESSION_TIMEOUTS};
use crate::groups::consumer;
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::frames;
use crate::kafka::wire::{Context, text};
use crate::topics::check_name;
use crate::topics::settings::{DEFINITIONS, Definition, Kind, Overrides};
use crate::transactions;

pub const VERSIONS: Versions = 1..=4;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;

const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;

const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;

pub async fn handle(context: &Context, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut seen = HashSet::new();
    request.resources.retain(|resource| seen.insert((resource.resource_type, resource.resource_name.clone())));
    let results = request.resources.into_iter().map(|resource| {
        let entries = describe(context, &resource);
        let result =
            DescribeConfigsResult::default().with_error_code(entries.code()).with_error_message(entries.message());
        let keys = resource.configuration_keys.filter(|keys| !keys.is_empty());
        let mut entries = entries.unwrap_or_default();
        entries.retain(|entry| keys.as_ref().is_none_or(|keys| keys.contains(&entry.name)));
        entries.iter_mut().filter(|_| !request.include_synonyms).for_each(|entry| entry.synonyms.clear());
        result
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_configs(entries)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

pub fn source_of(definition: &Definition, overrides: &Overrides) -> i8 {
    if overrides.contains_key(definition.name) { SET_ON_TOPIC } else { DEFAULT }
}

fn describe(context: &Context, resource: &DescribeConfigsResource) -> Outcome<Vec<Entry>> {
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC_RESOURCE => {
            check_name(name)?;
            let topic = context.named(Right::Describe, name)?;
            Ok(DEFINITIONS.iter().map(|definition| topic_entry(definition, &topic.settings.overrides)).collect())
        }
        // The empty name stands for defaults that were set while running, and there are none.
        BROKER_RESOURCE if name.is_empty() => Ok(Vec::new()),
        BROKER_RESOURCE if name == context.node().0.to_string() => {
            context.require(Right::Describe, Resource::Server).map(|()| broker_entries(context))
        }
        BROKER_RESOURCE => {
            Err(Refusal::new(Code::InvalidRequest, format!("this is broker {}, not '{name}'", context.node().0)))
        }
        _ => Err(Refusal::new(Code::InvalidRequest, "only topics and brokers have configs")),
    }
}

fn topic_entry(definition: &Definition, overrides: &Overrides) -> Entry {
    let source = source_of(definition, overrides);
    let mut entry = entry(definition.name, definition.value_in(overrides), type_of(definition), source);
    entry.synonyms.retain(|_| source == SET_ON_TOPIC);
    entry.synonyms.push(synonym(definition.broker_name, definition.default, DEFAULT));
    entry
}

fn broker_entries(context: &Context) -> Vec<Entry> {
    let (broker, session) = (context.broker(), &context.session);
    let address = &session.address;
    let own: [(&str, &dyn ToString, i8, i8); _] = [
        ("advertised.listeners", &format!("PLAINTEXT://{address}"), LIST, SET_AT_START),
        ("auto.create.topics.enable", &broker.topics.policy.auto_create, BOOLEAN, SET_AT_START),
        ("broker.id", &context.node().0, INT, SET_AT_START),
        ("default.replication.factor", &1, INT, DEFAULT),
        ("delete.topic.enable", &true, BOOLEAN, DEFAULT),
        ("fetch.max.bytes", &fetch::MAX_BYTES, INT, DEFAULT),
        ("group.consumer.assignors", &"uniform,range", LIST, DEFAULT),
        ("group.consumer.heartbeat.interval.ms", &consumer::HEARTBEAT_INTERVAL.as_millis(), INT, DEFAULT),
        ("group.consumer.session.timeout.ms", &consumer::SESSION_TIMEOUT.as_millis(), INT, DEFAULT),
        ("group.initial.rebalance.delay.ms", &0, INT, DEFAULT),
        ("group.max.session.timeout.ms", &SESSION_TIMEOUTS.end().as_millis(), INT, DEFAULT),
        ("group.max.size", &MAX_MEMBERS, INT, DEFAULT),
        ("group.min.session.timeout.ms", &SESSION_TIMEOUTS.start().as_millis(), INT, DEFAULT),
        ("log.dirs", &broker.data_dir.display(), LIST, SET_AT_START),
        ("node.id", &context.node().0, INT, SET_AT_START),
        ("num.partitions", &broker.topics.policy.default_partitions, INT, SET_AT_START),
        ("offset.metadata.max.bytes", &offset_commit::MAX_METADATA_BYTES, INT, DEFAULT),
        ("socket.request.max.bytes", &frames::MAX_PRODUCE_BYTES, INT, DEFAULT),
        ("transaction.max.timeout.ms", &transactions::MAX_TIMEOUT.as_millis(), INT, DEFAULT),
        ("transactional.id.expiration.ms", &transactions::ID_LIFETIME.as_millis(), INT, DEFAULT),
    ];
    let own = own.into_iter().map(|(name, value, kind, source)| entry(name, &value.to_string(), kind, source));
    let topic_defaults =
        DEFINITIONS.iter().map(|topic| entry(topic.broker_name, topic.default, type_of(topic), DEFAULT));
    own.chain(topic_defaults).map(|entry| entry.with_read_only(true)).collect()
}

fn entry(name: &str, value: &str, kind: i8, source: i8) -> Entry {
    (Entry::default().with_name(text(name)).with_value(Some(text(value))).with_documentation(None))
        .with_config_type(kind)
        .with_config_source(source)
        .with_synonyms(vec![synonym(name, value, source)])
}

fn synonym(name: &str, value: &str, source: i8) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default().with_name(text(name)).with_value(Some(text(value))).with_source(source)
}

fn type_of(definition: &Definition) -> i8 {
    match definition.kind {
        Kind::Int { .. } => INT,
        Kind::Long { .. } => LONG,
        Kind::Ratio => DOUBLE,
        Kind::Boolean => BOOLEAN,
        Kind::Choice(_) => STRING,
        Kind::List(_) => LIST,
    }
}

//! CreateTopics v2-7. Any replication factor is accepted: durability is the backend's business.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use tokio::time::Instant;

use super::describe_configs::source_of;
use super::{CONCURRENT_CHANGES, Versions};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal, within};
use crate::kafka::wire::{self, Context, text};
use crate::topics::settings::{DEFINITIONS, Overrides};

pub const VERSIONS: Versions = 2..=7;

pub async fn handle(context: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let deadline = Instant::now() + wire::timeout(request.timeout_ms);
    let mut mentions = HashMap::new();
    request.topics.iter().for_each(|topic| *mentions.entry(topic.name.clone()).or_insert(0) += 1);
    let wanted: Vec<_> =
        request.topics.into_iter().filter_map(|topic| Some((mentions.remove(&topic.name)?, topic))).collect();
    let answer = async |(mentions, topic): (u32, CreatableTopic)| {
        let outcome = match mentions {
            1 => {
                context
                    .change_or_check(
                        &topic.name,
                        request.validate_only,
                        create(context, &topic, request.validate_only, deadline),
                    )
                    .await
            }
            _ => Err(Refusal::new(Code::InvalidRequest, "the request names the topic more than once")),
        };
        let (code, message) = (outcome.code(), outcome.message());
        outcome.unwrap_or_default().with_name(topic.name).with_error_code(code).with_error_message(message)
    };
    CreateTopicsResponse::default()
        .with_topics(stream::iter(wanted).map(answer).buffered(CONCURRENT_CHANGES).collect().await)
}

async fn create(
    context: &Context,
    topic: &CreatableTopic,
    check_only: bool,
    deadline: Instant,
) -> Outcome<CreatableTopicResult> {
    let mut overrides = Overrides::new();
    for config in &topic.configs {
        let null = || Refusal::new(Code::InvalidConfig, format!("topic config '{}' has no value", config.name));
        overrides.insert(config.name.to_string(), config.value.as_ref().ok_or_else(null)?.to_string());
    }
    let topics = &context.broker().topics;
    let spec = topics.specify(&topic.name, partition_count(topic)?, overrides)?;
    let configs = DEFINITIONS.iter().map(|definition| {
        CreatableTopicConfigs::default()
            .with_name(text(definition.name))
            .with_value(Some(text(definition.value_in(&spec.settings.overrides))))
            .with_config_source(source_of(definition, &spec.settings.overrides))
    });
    let result = (CreatableTopicResult::default().with_configs(Some(configs.collect())))
        .with_num_partitions(spec.partitions as i32)
        .with_replication_factor(1);
    if check_only {
        return Ok(result);
    }
    Ok(result.with_topic_id(within(deadline, topics.create(spec)).await?.id.0))
}

/// None leaves the count to the topic's mapping, or to the default.
fn partition_count(topic: &CreatableTopic) -> Outcome<Option<u32>> {
    if !topic.assignments.is_empty() {
        if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "replica assignments exclude a partition count and a replication factor",
            ));
        }
        let mut indexes: Vec<i32> = topic.assignments.iter().map(|assignment| assignment.partition_index).collect();
        indexes.sort_unstable();
        return match indexes.iter().copied().eq(0..indexes.len() as i32) {
            true => Ok(Some(indexes.len() as u32)),
            false => {
                Err(Refusal::new(Code::InvalidReplicaAssignment, "partitions must be numbered consecutively from 0"))
            }
        };
    }
    match (topic.num_partitions, topic.replication_factor) {
        (_, ..=-2 | 0) => {
            Err(Refusal::new(Code::InvalidReplicationFactor, "the replication factor must be positive, or -1"))
        }
        (-1, _) => Ok(None),
        (count, _) => Ok(Some(count.max(0) as u32)),
    }
}

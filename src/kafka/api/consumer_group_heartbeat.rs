//! ConsumerGroupHeartbeat v0-1. A group changes between this protocol and the classic one only while it is empty.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use uuid::Uuid;

use super::{Versions, by_topic};
use crate::access::{Resource, Right};
use crate::groups::consumer::{Beat, Heartbeat, JOINING, STEPPING_OUT, compile_pattern};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::{Context, millis, text};
use crate::types::{PartitionId, TopicId};

pub const VERSIONS: Versions = 0..=1;
const FIRST_WITH_OWN_IDS: i16 = 1;

pub async fn handle(context: &Context, mut request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    if context.version < FIRST_WITH_OWN_IDS && request.member_epoch == JOINING && request.member_id.is_empty() {
        request.member_id = text(Uuid::new_v4());
    }
    let outcome = beat(context, &request).await;
    let response =
        ConsumerGroupHeartbeatResponse::default().with_error_code(outcome.code()).with_error_message(outcome.message());
    let Ok(Beat { epoch, interval, assignment }) = outcome else { return response.with_member_id(None) };
    let assignment = assignment.map(|assigned| {
        let topics = by_topic(context, &assigned).into_iter();
        let topics =
            topics.map(|(topic, ids)| TopicPartitions::default().with_topic_id(topic.id.0).with_partitions(ids));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval.as_millis() as i32)
        .with_assignment(assignment)
}

async fn beat(context: &Context, request: &ConsumerGroupHeartbeatRequest) -> Outcome<Beat> {
    context.require(Right::Read, Resource::Group(&request.group_id))?;
    request
        .subscribed_topic_names
        .iter()
        .flatten()
        .try_for_each(|name| context.require(Right::Describe, Resource::Topic(name)))?;
    if let Some(cause) = flaw_of(request) {
        return Err(Refusal::new(Code::InvalidRequest, cause));
    }
    let assignor = request.server_assignor.as_deref().map(str::parse).transpose();
    let assignor =
        assignor.map_err(|_| Refusal::new(Code::UnsupportedAssignor, "the assignors are uniform and range"))?;
    request
        .subscribed_topic_regex
        .as_deref()
        .filter(|_| request.member_epoch >= JOINING)
        .map(compile_pattern)
        .transpose()?;
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)));
        partitions.map(|(topic, index)| (TopicId(topic), PartitionId(index as u32))).collect()
    });
    let heartbeat = Heartbeat {
        member_id: request.member_id.to_string(),
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref().map(String::from),
        rack_id: request.rack_id.as_deref().map(String::from),
        client_id: context.client_id.clone(),
        client_host: context.client_host(),
        rebalance_timeout: (request.rebalance_timeout_ms != -1).then(|| millis(request.rebalance_timeout_ms)),
        names: request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.as_deref().map(String::from),
        assignor,
        owned,
    };
    let broker = context.broker();
    Ok(broker.groups.consumer_heartbeat(&request.group_id, heartbeat, &broker.topics.catalog).await?)
}

fn flaw_of(request: &ConsumerGroupHeartbeatRequest) -> Option<&'static str> {
    let ids =
        [Some(&request.member_id), Some(&request.group_id.0), request.instance_id.as_ref(), request.rack_id.as_ref()];
    if ids.into_iter().flatten().any(|id| id.trim().is_empty()) {
        return Some("the ids of member, group, instance and rack may not be empty");
    }
    let is_complete = request.rebalance_timeout_ms != -1
        && request.topic_partitions.as_ref().is_some_and(Vec::is_empty)
        && (request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some());
    match request.member_epoch {
        JOINING if !is_complete => {
            Some("a joining member must give a rebalance timeout and a subscription, and own nothing")
        }
        STEPPING_OUT if request.instance_id.is_none() => Some("only a static member may leave for a while"),
        ..STEPPING_OUT => Some("the member epoch is not valid"),
        _ => None,
    }
}

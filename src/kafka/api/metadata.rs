//! Metadata v0-13. Every partition has this node as its leader and only replica.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use tokio::time::{Instant, timeout_at};

use super::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS, Versions, operations};
use crate::batch::LEADER_EPOCH;
use crate::error::Error;
use crate::kafka::NODE;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, text, topic_name};
use crate::topics::Topic;
use crate::types::{PartitionId, TopicId};

pub const VERSIONS: Versions = 0..=13;
const FIRST_WITH_NULL_NAMES: i16 = 12;

/// A stream that takes longer than this to appear is reported as having no leader yet.
const CREATION_PATIENCE: Duration = Duration::from_secs(4);

pub async fn handle(context: &Context, request: MetadataRequest) -> MetadataResponse {
    let (session, broker) = (&context.session, context.broker());
    let describe = |topic: &Topic| {
        MetadataResponseTopic::default()
            .with_name(Some(topic_name(&topic.name)))
            .with_topic_id(topic.id.0)
            .with_is_internal(topic.is_internal())
            .with_partitions(topic.partition_ids().map(describe_partition).collect())
            .with_topic_authorized_operations(operations(request.include_topic_authorized_operations, TOPIC_OPERATIONS))
    };
    let mut topics = Vec::new();
    // In v0, which has no null, an empty list asks for all topics.
    match request.topics.as_ref().filter(|wanted| context.version > 0 || !wanted.is_empty()) {
        None => topics.extend(broker.topics.catalog.all_with_internal().iter().map(|topic| describe(topic))),
        Some(wanted) => {
            let may_create = request.allow_auto_topic_creation && broker.topics.policy.auto_create;
            let (deadline, mut seen) = (Instant::now() + CREATION_PATIENCE, HashSet::new());
            for wanted in wanted {
                match find(context, wanted, may_create, deadline).await {
                    Ok(topic) => topics.extend(seen.insert(topic.id).then(|| describe(&topic))),
                    refused => topics.push(
                        (MetadataResponseTopic::default()
                            .with_error_code(refused.code())
                            .with_topic_id(wanted.topic_id)
                            .with_topic_authorized_operations(operations(
                                request.include_topic_authorized_operations && wanted.name.is_some(),
                                TOPIC_OPERATIONS,
                            )))
                        .with_name(
                            wanted.name.clone().or((context.version < FIRST_WITH_NULL_NAMES).then(Default::default)),
                        ),
                    ),
                }
            }
        }
    }
    MetadataResponse::default()
        .with_brokers(vec![
            MetadataResponseBroker::default()
                .with_node_id(NODE)
                .with_host(session.host.clone())
                .with_port(session.port),
        ])
        .with_cluster_id(Some(text(&broker.cluster_id)))
        .with_controller_id(NODE)
        .with_topics(topics)
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

async fn find(
    context: &Context,
    wanted: &MetadataRequestTopic,
    may_create: bool,
    deadline: Instant,
) -> Outcome<Arc<Topic>> {
    let topics = &context.broker().topics;
    let Some(name) = wanted.name.as_ref().filter(|name| !name.is_empty() || wanted.topic_id.is_nil()) else {
        return topics.catalog.get_by_id(TopicId(wanted.topic_id)).ok_or_else(|| Code::UnknownTopicId.into());
    };
    if Instant::now() >= deadline {
        return topics.get(name).map_err(|_| Code::LeaderNotAvailable.into());
    }
    match timeout_at(deadline, topics.resolve(name, may_create)).await {
        Ok(Ok(topic)) => Ok(topic),
        Ok(Err(error @ (Error::UnknownTopic | Error::InvalidName(_)))) => Err(error.into()),
        Ok(Err(error)) if !error.is_transient() => {
            tracing::warn!("cannot provide topic '{}': {error}", name.as_str());
            Err(error.into())
        }
        _ => Err(Code::LeaderNotAvailable.into()),
    }
}

fn describe_partition(partition: PartitionId) -> MetadataResponsePartition {
    MetadataResponsePartition::default()
        .with_partition_index(partition.0 as i32)
        .with_leader_id(NODE)
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(vec![NODE])
        .with_isr_nodes(vec![NODE])
}

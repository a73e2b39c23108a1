//! Metadata v0-13. A partition's leader is its only replica.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};
use tokio::time::{Instant, timeout_at};

use super::Versions;
use crate::access::{Resource, Right};
use crate::batch::LEADER_EPOCH;
use crate::cluster::NodeId;
use crate::error::Error;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, broker_id, text, topic_name};
use crate::net::HostPort;
use crate::topics::Topic;
use crate::types::PartitionId;

pub const VERSIONS: Versions = 0..=13;
const FIRST_WITH_NULL_NAMES: i16 = 12;

/// A stream that takes longer than this to appear is reported as having no leader yet.
const CREATION_PATIENCE: Duration = Duration::from_secs(4);

pub async fn handle(context: &Context, request: MetadataRequest) -> MetadataResponse {
    let (broker, brokers) = (context.broker(), context.brokers());
    // The leases may have moved since the brokers were listed.
    let leader =
        |topic: &Topic, id| topic.leader(id, &broker.cluster).filter(|node| brokers.iter().any(|(id, _)| id == node));
    let describe = |topic: &Topic| {
        MetadataResponseTopic::default()
            .with_name(Some(topic_name(&topic.name)))
            .with_topic_id(topic.id.0)
            .with_is_internal(topic.is_internal())
            .with_partitions(topic.partition_ids().map(|id| describe_partition(id, leader(topic, id))).collect())
            .with_topic_authorized_operations(
                context.operations(request.include_topic_authorized_operations, Resource::Topic(&topic.name)),
            )
    };
    let mut topics = Vec::new();
    // In v0, which has no null, an empty list asks for all topics.
    match request.topics.as_ref().filter(|wanted| context.version > 0 || !wanted.is_empty()) {
        None => topics.extend(context.visible(broker.topics.catalog.all_with_internal()).map(|topic| describe(&topic))),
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
                            .with_topic_authorized_operations(context.operations(
                                request.include_topic_authorized_operations && wanted.name.is_some(),
                                Resource::Topic(wanted.name.as_ref().map_or("", |name| name)),
                            )))
                        .with_name(
                            wanted.name.clone().or((context.version < FIRST_WITH_NULL_NAMES).then(Default::default)),
                        ),
                    ),
                }
            }
        }
    }
    let describe_broker = |(id, at): &(NodeId, HostPort)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(id.0))
            .with_host(text(&at.host))
            .with_port(at.port.into())
    };
    MetadataResponse::default()
        .with_brokers(brokers.iter().map(describe_broker).collect())
        .with_cluster_id(Some(text(&broker.cluster_id)))
        .with_controller_id(context.controller())
        .with_topics(topics)
        .with_cluster_authorized_operations(
            context.operations(request.include_cluster_authorized_operations, Resource::Server),
        )
}

async fn find(
    context: &Context,
    wanted: &MetadataRequestTopic,
    may_create: bool,
    deadline: Instant,
) -> Outcome<Arc<Topic>> {
    let topics = &context.broker().topics;
    let Some(name) = wanted.name.as_ref().filter(|name| !name.is_empty() || wanted.topic_id.is_nil()) else {
        return context.by_id(Right::Describe, wanted.topic_id);
    };
    let resource = Resource::Topic(name);
    context.require(Right::Describe, resource)?;
    let may_create = may_create && topics.catalog.get(name).is_none() && context.may(Right::Admin, resource);
    if Instant::now() >= deadline {
        return topics.get(name).map_err(|_| Code::LeaderNotAvailable.into());
    }
    match timeout_at(deadline, topics.resolve(name, may_create)).await {
        Ok(Ok(topic)) if may_create => context.change(resource, async { Ok(topic) }).await,
        Ok(Ok(topic)) => Ok(topic),
        Ok(Err(error @ (Error::UnknownTopic | Error::InvalidName(_)))) => Err(error.into()),
        Ok(Err(error)) if !error.is_transient() => {
            tracing::warn!("cannot provide topic '{}': {error}", name.as_str());
            Err(error.into())
        }
        _ => Err(Code::LeaderNotAvailable.into()),
    }
}

fn describe_partition(partition: PartitionId, leader: Option<NodeId>) -> MetadataResponsePartition {
    let replicas = Vec::from_iter(leader.map(|node| BrokerId(node.0)));
    MetadataResponsePartition::default()
        .with_error_code(leader.map_or(Code::LeaderNotAvailable.code(), |_| 0))
        .with_partition_index(partition.0 as i32)
        .with_leader_id(broker_id(leader))
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(replicas.clone())
        .with_isr_nodes(replicas)
}

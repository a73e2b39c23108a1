//! DescribeTopicPartitions v0: Metadata's topics, a page at a time. It never creates one.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition, DescribeTopicPartitionsResponseTopic as Described,
};
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::batch::LEADER_EPOCH;
use crate::cluster::NodeId;
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::{Context, broker_id, topic_name};
use crate::topics::check_name;
use crate::types::PartitionId;

pub const VERSIONS: Versions = 0..=0;

/// Kafka's default `max.request.partition.size.limit`.
const MAX_PAGE_PARTITIONS: i32 = 2000;

pub async fn handle(context: &Context, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let (topics, mut response) = (&context.broker().topics, DescribeTopicPartitionsResponse::default());
    let names: BTreeSet<String> = match request.topics.is_empty() {
        true => context.visible(topics.catalog.all_with_internal()).map(|topic| topic.name.clone()).collect(),
        false => request.topics.iter().map(|topic| topic.name.to_string()).collect(),
    };
    let (from, first) = request.cursor.map(|at| (at.topic_name.to_string(), at.partition_index)).unwrap_or_default();
    let is_lost = first < 0 || !from.is_empty() && !request.topics.is_empty() && !names.contains(&from);
    let mut room = request.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS);
    for name in names.iter().filter(|&name| *name >= from || is_lost) {
        let cursor = |index| Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index));
        if room == 0 {
            return response.with_next_cursor(cursor(0));
        }
        let found: Outcome<_> = match is_lost {
            true => Err(Code::InvalidRequest.into()),
            false => check_name(name).map_err(Refusal::from).and_then(|()| context.named(Right::Describe, name)),
        };
        let described = (Described::default().with_name(Some(topic_name(name))).with_error_code(found.code()))
            .with_topic_authorized_operations(context.operations(!is_lost, Resource::Topic(name)));
        let Ok(topic) = found else {
            response.topics.push(described);
            continue;
        };
        let indexes = (if *name == from { first } else { 0 }..topic.partitions as i32).take(room as usize);
        let partitions: Vec<_> = indexes
            .map(|index| describe(index, topic.leader(PartitionId(index as u32), &context.broker().cluster)))
            .collect();
        let next =
            partitions.last().map(|last| last.partition_index + 1).filter(|&next| next < topic.partitions as i32);
        room -= partitions.len() as i32;
        response.topics.push(
            described.with_topic_id(topic.id.0).with_is_internal(topic.is_internal()).with_partitions(partitions),
        );
        if let Some(next) = next {
            return response.with_next_cursor(cursor(next));
        }
    }
    response
}

fn describe(index: i32, leader: Option<NodeId>) -> Partition {
    let replicas = Vec::from_iter(leader.map(|node| BrokerId(node.0)));
    Partition::default()
        .with_partition_index(index)
        .with_leader_id(broker_id(leader))
        .with_leader_epoch(LEADER_EPOCH)
        .with_replica_nodes(replicas.clone())
        .with_isr_nodes(replicas)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}

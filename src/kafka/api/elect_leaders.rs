//! ElectLeaders v0-2. Every partition already has its only replica as leader.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::Versions;
use crate::access::Right;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, topic_name};

pub const VERSIONS: Versions = 0..=2;

pub async fn handle(context: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let elect = |topic: &str, index| -> Outcome {
        context.named(Right::Admin, topic)?.partition(index)?;
        Err(Code::ElectionNotNeeded.into())
    };
    // As in Kafka, a request for all partitions gets every topic, with only those that needed an election.
    let all = || {
        context
            .visible(context.broker().topics.catalog.all())
            .map(|topic| TopicPartitions::default().with_topic(topic_name(&topic.name)))
            .collect()
    };
    let topics = request.topic_partitions.unwrap_or_else(all).into_iter().map(|wanted| {
        let results = wanted.partitions.iter().map(|&index| {
            let outcome = elect(&wanted.topic, index);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(outcome.code())
                .with_error_message(outcome.message())
        });
        ReplicaElectionResult::default().with_partition_result(results.collect()).with_topic(wanted.topic)
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

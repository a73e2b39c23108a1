//! DescribeProducers v0. A producer's last timestamp is when its last batch arrived.

use std::collections::HashSet;

use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Versions;
use crate::access::Right;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::Context;
use crate::sequencer::ProducerView;
use crate::topics::check_name;

pub const VERSIONS: Versions = 0..=0;

pub async fn handle(context: &Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut seen = HashSet::new();
    let topics = request.topics.into_iter().map(|wanted| {
        let indexes = wanted.partition_indexes.iter().filter(|&&index| seen.insert((wanted.name.clone(), index)));
        let partitions = indexes.map(|&index| {
            let producers = producers(context, &wanted.name, index);
            (PartitionResponse::default().with_partition_index(index))
                .with_error_code(producers.code())
                .with_error_message(producers.message())
                .with_active_producers(producers.unwrap_or_default().into_iter().map(describe).collect())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(wanted.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers(context: &Context, topic: &str, index: i32) -> Outcome<Vec<ProducerView>> {
    check_name(topic)?;
    let topic = context.named(Right::Read, topic)?;
    Ok(topic.store.producers(topic.partition(index)?)?)
}

fn describe(producer: ProducerView) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_write.0)
        .with_current_txn_start_offset(producer.transaction.map_or(-1, |open| open.first.0))
}

//! DescribeTransactions v0. Groups are not listed among a transaction's topics, since no topic holds their commits.

use std::collections::HashSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::{Versions, by_topic};
use crate::access::{Resource, Right};
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::{Context, text, topic_name};
use crate::transactions::Record;

pub const VERSIONS: Versions = 0..=0;

pub async fn handle(context: &Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let mut seen = HashSet::new();
    let states = request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())).map(|id| {
        let missing = if id.is_empty() { Code::InvalidRequest } else { Code::TransactionalIdNotFound };
        let transactions = &context.broker().transactions;
        let state = context.require(Right::Describe, Resource::Transaction(&id)).and_then(|()| {
            transactions.check_coordinator(&id)?;
            Ok(describe(context, &transactions.describe(&id).ok_or(missing)?))
        });
        let code = state.code();
        state.unwrap_or_default().with_error_code(code).with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn describe(context: &Context, record: &Record) -> TransactionState {
    let topics = by_topic(context, &record.partitions).into_iter();
    TransactionState::default()
        .with_transaction_state(text(record.phase.name()))
        .with_transaction_timeout_ms(record.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(record.began.map_or(-1, |began| began.0))
        .with_producer_id(record.producer.id.into())
        .with_producer_epoch(record.producer.epoch)
        .with_topics(
            topics
                .map(|(topic, ids)| TopicData::default().with_topic(topic_name(&topic.name)).with_partitions(ids))
                .collect(),
        )
}

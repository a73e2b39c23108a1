//! ListTransactions v0-2.

use std::collections::HashSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::groups::consumer::compile_pattern;
use crate::kafka::codes::Refusal;
use crate::kafka::wire::{Context, text};
use crate::transactions::Phase;

pub const VERSIONS: Versions = 0..=2;

pub async fn handle(context: &Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = match pattern.map(compile_pattern).transpose() {
        Ok(pattern) => pattern,
        Err(error) => return ListTransactionsResponse::default().with_error_code(Refusal::from(error).code.code()),
    };
    let states: HashSet<&str> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now = context.broker().clock.now();
    let listed = context.broker().transactions.list(|id, record| {
        let is_wanted = context.may(Right::Describe, Resource::Transaction(id))
            && (states.is_empty() || states.contains(record.phase.name()))
            && (producers.is_empty() || producers.contains(&record.producer.id))
            && (request.duration_filter < 0
                || record.began.is_none_or(|began| now.0 - began.0 > request.duration_filter))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id));
        is_wanted.then(|| {
            (TransactionState::default().with_transactional_id(text(id).into()))
                .with_producer_id(record.producer.id.into())
                .with_transaction_state(text(record.phase.name()))
        })
    });
    let unknown = states.into_iter().filter(|state| !Phase::NAMES.contains(state)).map(text);
    ListTransactionsResponse::default().with_transaction_states(listed).with_unknown_state_filters(unknown.collect())
}

//! FindCoordinator v0-6. This node coordinates every group and every transaction.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::Versions;
use crate::kafka::NODE;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=6;
const FIRST_BATCHED: i16 = 4;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn handle(context: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if request.key_type == GROUP_KEY {
        context.broker().topics.catalog.show_internal();
    }
    let found = match request.key_type {
        GROUP_KEY | TRANSACTION_KEY => (Coordinator::default().with_node_id(NODE).with_error_message(None))
            .with_host(context.session.host.clone())
            .with_port(context.session.port),
        _ => (Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1))
            .with_error_code(Code::InvalidRequest.code())
            .with_error_message(Some(text("shardgate coordinates only groups and transactions"))),
    };
    if context.version >= FIRST_BATCHED {
        let coordinators = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

//! FindCoordinator v0-6.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::cluster::{NodeId, Slot};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::{Context, text};
use crate::net::HostPort;

pub const VERSIONS: Versions = 0..=6;
const FIRST_BATCHED: i16 = 4;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn handle(context: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if request.key_type == GROUP_KEY {
        context.broker().topics.catalog.show_internal();
    }
    let (brokers, key_type) = (context.brokers(), request.key_type);
    let describe = |key: &str| {
        let found = find(context, &brokers, key_type, key);
        let (id, host, port) = found.as_ref().map_or((-1, "", -1), |(id, at)| (id.0, &at.host, at.port.into()));
        let coordinator = Coordinator::default().with_error_code(found.code()).with_error_message(found.message());
        coordinator.with_node_id(BrokerId(id)).with_host(text(host)).with_port(port)
    };
    if context.version >= FIRST_BATCHED {
        let coordinators = request.coordinator_keys.into_iter().map(|key| describe(&key).with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let found = describe(&request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find<'a>(
    context: &Context,
    brokers: &'a [(NodeId, HostPort)],
    key_type: i8,
    key: &str,
) -> Outcome<&'a (NodeId, HostPort)> {
    let resource = match key_type {
        GROUP_KEY => Resource::Group(key),
        TRANSACTION_KEY => Resource::Transaction(key),
        _ => return Err(Refusal::new(Code::InvalidRequest, "shardgate coordinates only groups and transactions")),
    };
    context.require(Right::Describe, resource)?;
    let holder = context.broker().cluster.holder(Slot::of(key));
    Ok(brokers.iter().find(|(id, _)| Some(*id) == holder).ok_or(Code::CoordinatorNotAvailable)?)
}

//! SyncGroup v0-5.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Versions;
use crate::groups::classic::{Identity, Sync};
use crate::kafka::codes::Refusal;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=5;

pub async fn handle(context: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = Sync {
        identity: Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        },
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|given| (given.member_id.as_str(), &given.assignment[..]))
            .collect(),
    };
    match context.broker().groups.sync(&request.group_id, &sync).wait().await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(Refusal::from(error).code.code()),
    }
}

//! Heartbeat v0-4.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::Versions;
use crate::access::Right;
use crate::groups::classic::Identity;
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=4;

pub async fn handle(context: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let instance_id = request.group_instance_id.as_deref();
    let identity = Identity { member_id: &request.member_id, instance_id, generation: request.generation_id };
    let outcome = context
        .group(Right::Read, &request.group_id)
        .and_then(|()| Ok(context.broker().groups.heartbeat(&request.group_id, identity)?));
    HeartbeatResponse::default().with_error_code(outcome.code())
}

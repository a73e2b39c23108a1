//! LeaveGroup v0-5.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::Versions;
use crate::access::Right;
use crate::kafka::codes::{OutcomeExt, Refusal};
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=5;
const FIRST_BATCHED: i16 = 3;

pub async fn handle(context: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leave = |member_id: &str, instance_id: Option<&str>| {
        context.broker().groups.leave(&request.group_id, member_id, instance_id).map_err(Refusal::from).code()
    };
    if let refused @ Err(_) = context.group(Right::Read, &request.group_id) {
        return LeaveGroupResponse::default().with_error_code(refused.code());
    }
    if request.group_id.is_empty() {
        return LeaveGroupResponse::default().with_error_code(Code::InvalidGroupId.code());
    }
    if context.version < FIRST_BATCHED {
        return LeaveGroupResponse::default().with_error_code(leave(&request.member_id, None));
    }
    let members = request.members.iter().map(|member| {
        MemberResponse::default()
            .with_error_code(leave(&member.member_id, member.group_instance_id.as_deref()))
            .with_member_id(member.member_id.clone())
            .with_group_instance_id(member.group_instance_id.clone())
    });
    LeaveGroupResponse::default().with_members(members.collect())
}

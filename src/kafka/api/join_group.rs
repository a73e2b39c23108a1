//! JoinGroup v0-9. A group's first rebalance starts at once, with no wait for more members.

use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::Versions;
use crate::access::Right;
use crate::groups::GroupError;
use crate::groups::classic::{Join, MemberRecord, Profile, Protocol};
use crate::kafka::codes::{OutcomeExt, Refusal};
use crate::kafka::wire::{Context, millis, text};

pub const VERSIONS: Versions = 0..=9;
const FIRST_WITH_INVITATIONS: i16 = 4;
const FIRST_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_WITH_SKIP_ASSIGNMENT: i16 = 9;

const MAX_ID_PREFIX_CHARS: usize = 255;

pub async fn handle(context: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    if let refused @ Err(_) = context.group(Right::Read, &request.group_id) {
        return refusal(context, request.member_id, refused.code());
    }
    let instance_id = request.group_instance_id.as_deref();
    let prefix: String = instance_id.unwrap_or(&context.client_id).chars().take(MAX_ID_PREFIX_CHARS).collect();
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let join = Join {
        member_id: request.member_id.to_string(),
        fresh_id: format!("{prefix}-{}", Uuid::new_v4()),
        protocol_type: request.protocol_type.to_string(),
        profile: Profile {
            instance_id: instance_id.map(String::from),
            client_id: context.client_id.clone(),
            client_host: context.client_host(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(if request.rebalance_timeout_ms < 0 {
                request.session_timeout_ms
            } else {
                request.rebalance_timeout_ms
            }),
            protocols: protocols.collect(),
        },
        accepts_invitation: context.version >= FIRST_WITH_INVITATIONS,
        can_skip_assignment: context.version >= FIRST_WITH_SKIP_ASSIGNMENT,
    };
    let groups = &context.broker().groups;
    let joined = async {
        groups.refresh(&request.group_id).await?;
        groups.join(&request.group_id, join).wait().await
    };
    match joined.await {
        Ok(joined) => {
            let describe = |member: MemberRecord| {
                JoinGroupResponseMember::default()
                    .with_metadata(member.profile.metadata(&joined.protocol).cloned().unwrap_or_default())
                    .with_member_id(text(member.id))
                    .with_group_instance_id(member.profile.instance_id.map(text))
            };
            JoinGroupResponse::default()
                .with_members(joined.members.into_iter().map(describe).collect())
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(text(joined.protocol_type)))
                .with_protocol_name(Some(text(joined.protocol)))
                .with_leader(text(joined.leader))
                .with_skip_assignment(joined.skip_assignment)
                .with_member_id(text(joined.member_id))
        }
        Err(error) => {
            let member_id = if let GroupError::MemberIdRequired(id) = &error { text(id) } else { request.member_id };
            refusal(context, member_id, Refusal::from(error).code.code())
        }
    }
}

fn refusal(context: &Context, member_id: StrBytes, code: i16) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_member_id(member_id)
        .with_protocol_name((context.version < FIRST_WITH_NULL_PROTOCOL).then(Default::default))
        .with_error_code(code)
}

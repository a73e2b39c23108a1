//! DescribeGroups v0-6.

use std::collections::HashSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::groups::classic::{MemberRecord, Membership, Phase};
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=6;
const FIRST_WITH_NOT_FOUND: i16 = 6;

pub async fn handle(context: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut seen = HashSet::new();
    let ids: Vec<_> = request.groups.iter().filter(|&id| seen.insert(id)).collect();
    for id in ids
        .iter()
        .filter(|id| context.may(Right::Describe, Resource::Group(id)) && context.broker().groups.describe(id).is_err())
    {
        // If the state store cannot say, the group is reported as memory has it.
        let _ = context.broker().groups.refresh(id).await;
    }
    let groups = ids.into_iter().map(|id| {
        if let refused @ Err(_) = context.group(Right::Describe, id) {
            return DescribedGroup::default().with_group_id(id.clone()).with_error_code(refused.code());
        }
        let dead = || DescribedGroup::default().with_group_state(text("Dead"));
        let group = match context.broker().groups.describe(id) {
            Ok((phase, membership)) => describe(phase, membership),
            Err(_) if context.version < FIRST_WITH_NOT_FOUND => dead(),
            Err(error) => {
                dead().with_error_code(Code::GroupIdNotFound.code()).with_error_message(Some(text(error.to_string())))
            }
        };
        let is_asked = request.include_authorized_operations && group.error_code == 0;
        group.with_group_id(id.clone()).with_authorized_operations(context.operations(is_asked, Resource::Group(id)))
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

/// Protocol and assignments are shown only while they are in force.
fn describe(phase: Phase, membership: Membership) -> DescribedGroup {
    let protocol = Some(membership.protocol).filter(|_| phase == Phase::Stable);
    let describe_member = |member: MemberRecord| {
        DescribedGroupMember::default()
            .with_member_metadata(
                protocol.as_ref().and_then(|name| member.profile.metadata(name).cloned()).unwrap_or_default(),
            )
            .with_member_assignment(protocol.as_ref().map(|_| member.assignment).unwrap_or_default())
            .with_member_id(text(member.id))
            .with_group_instance_id(member.profile.instance_id.map(text))
            .with_client_id(text(member.profile.client_id))
            .with_client_host(text(member.profile.client_host))
    };
    DescribedGroup::default()
        .with_members(membership.members.into_iter().map(describe_member).collect())
        .with_group_state(text(<&str>::from(phase)))
        .with_protocol_type(text(membership.protocol_type))
        .with_protocol_data(text(protocol.unwrap_or_default()))
}

//! ListGroups v0-5. A group that has only commits is listed too.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=5;

pub async fn handle(context: &Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|f| f.trim().eq_ignore_ascii_case(value))
    };
    if context.broker().groups.check_loaded().is_err() {
        return ListGroupsResponse::default().with_error_code(Code::CoordinatorLoadInProgress.code());
    }
    let groups = context
        .broker()
        .groups
        .list()
        .into_iter()
        .filter(|group| context.may(Right::Describe, Resource::Group(&group.id)))
        .map(|group| {
            ListedGroup::default()
                .with_group_id(GroupId(text(group.id)))
                .with_protocol_type(text(group.protocol_type))
                .with_group_state(text(group.state))
                .with_group_type(text(group.kind))
        });
    let wanted = |group: &ListedGroup| {
        passes(&request.states_filter, &group.group_state) && passes(&request.types_filter, &group.group_type)
    };
    ListGroupsResponse::default().with_groups(groups.filter(wanted).collect())
}

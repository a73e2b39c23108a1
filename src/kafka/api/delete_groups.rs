//! DeleteGroups v0-2.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::Versions;
use crate::kafka::codes::{OutcomeExt, Refusal};
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=2;

pub async fn handle(context: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let pending: Vec<_> =
        request.groups_names.into_iter().map(|id| (context.broker().groups.delete(&id), id)).collect();
    let mut response = DeleteGroupsResponse::default();
    for (deletion, id) in pending {
        let code = deletion.wait().await.map_err(Refusal::from).code();
        response.results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
    }
    response
}

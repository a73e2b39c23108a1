//! DeleteGroups v0-2.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse, GroupId};

use super::Versions;
use crate::access::Resource;
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=2;

const CONCURRENT_DELETIONS: usize = 64;

pub async fn handle(context: &Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let delete = async |id: GroupId| {
        let deleted =
            context.change(Resource::Group(&id), async { Ok(context.broker().groups.delete(&id).wait().await?) }).await;
        DeletableGroupResult::default().with_error_code(deleted.code()).with_group_id(id)
    };
    DeleteGroupsResponse::default()
        .with_results(stream::iter(request.groups_names).map(delete).buffered(CONCURRENT_DELETIONS).collect().await)
}

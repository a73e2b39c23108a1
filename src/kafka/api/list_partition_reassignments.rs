//! ListPartitionReassignments v0. There are no replicas to move, so none is ever under way.

use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Versions;
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=0;

pub async fn handle(_: &Context, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

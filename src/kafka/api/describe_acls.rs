//! DescribeAcls v1-3. It answers as a Kafka broker with no authorizer does, which UIs know how to show.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::Versions;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 1..=3;

pub async fn handle(_: &Context, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(Code::SecurityDisabled.code())
        .with_error_message(Some(text("shardgate has no ACLs: rights are set in its config")))
}

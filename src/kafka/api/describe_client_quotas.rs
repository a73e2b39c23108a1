//! DescribeClientQuotas v0-1. No client has a quota, so none is ever found.

use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::Versions;
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=1;

pub async fn handle(_: &Context, _: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse::default().with_entries(Some(Vec::new()))
}

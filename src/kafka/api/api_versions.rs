//! ApiVersions v0-4.

use futures_util::FutureExt;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Answer, SUPPORTED, Versions};
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=4;

pub async fn handle(_: &Context, _: ApiVersionsRequest) -> ApiVersionsResponse {
    ApiVersionsResponse::default()
        .with_api_keys(SUPPORTED.iter().map(|(api, versions)| entry(*api, versions)).collect())
}

/// A version that is too new gets a v0 reply with the range to use, and the connection stays open.
pub fn refuse(context: Context) -> Answer {
    let response = ApiVersionsResponse::default()
        .with_error_code(Code::UnsupportedVersion.code())
        .with_api_keys(vec![entry(ApiKey::ApiVersions, &VERSIONS)]);
    std::future::ready(Context { version: 0, ..context }.encode(&response)).boxed()
}

fn entry(api: ApiKey, versions: &Versions) -> ApiVersion {
    ApiVersion::default().with_api_key(api as i16).with_min_version(*versions.start()).with_max_version(*versions.end())
}

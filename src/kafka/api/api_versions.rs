//! ApiVersions v0-4.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Answer, SUPPORTED, Versions};
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=4;

/// Clients use the consumer group protocol and the second transaction protocol only if they see these.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];
const FIRST_WITH_FEATURES: i16 = 3;

pub async fn handle(context: &Context, _: ApiVersionsRequest) -> ApiVersionsResponse {
    let response = ApiVersionsResponse::default()
        .with_api_keys(SUPPORTED.iter().map(|(api, versions)| entry(*api, versions)).collect());
    if context.version < FIRST_WITH_FEATURES {
        return response;
    }
    let supported = |(name, level)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(level).with_max_version(level)
    };
    let finalized = |(name, level)| {
        FinalizedFeatureKey::default().with_name(text(name)).with_min_version_level(level).with_max_version_level(level)
    };
    response
        .with_supported_features(FEATURES.map(supported).into())
        .with_finalized_features(FEATURES.map(finalized).into())
        .with_finalized_features_epoch(1)
}

/// A version that is too new gets a v0 reply with the range to use, and the connection stays open.
pub fn refuse(context: Context) -> Answer {
    let response = ApiVersionsResponse::default()
        .with_error_code(Code::UnsupportedVersion.code())
        .with_api_keys(vec![entry(ApiKey::ApiVersions, &VERSIONS)]);
    Answer::alone(std::future::ready(Context { version: 0, ..context }.encode(&response)))
}

fn entry(api: ApiKey, versions: &Versions) -> ApiVersion {
    ApiVersion::default().with_api_key(api as i16).with_min_version(*versions.start()).with_max_version(*versions.end())
}

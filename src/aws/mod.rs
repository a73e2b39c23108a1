//! Calls to AWS, in shardgate's own types and with errors that name the action and the resource.

pub mod dynamodb;
mod error;
pub mod kinesis;
pub mod leases;
pub mod probes;
mod table;

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_kinesis::config::ProvideCredentials;

pub use self::error::{AwsError, Kind, causes};
use crate::error::{Error, Result};

/// Finds the region and credentials as every AWS tool does, and fails now if either is missing.
pub async fn load_config(region: Option<&str>) -> Result<SdkConfig> {
    let retries = RetryConfig::standard()
        .with_max_attempts(7)
        .with_initial_backoff(Duration::from_millis(100))
        .with_max_backoff(Duration::from_secs(2));
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(10));
    let mut loader =
        aws_config::defaults(BehaviorVersion::latest()).retry_config(retries).timeout_config(timeouts.build());
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    let config = loader.load().await;
    if config.region().is_none() {
        return Err(Error::Failed("no AWS region is set: give backend.region, or AWS_REGION".into()));
    }
    let missing = |cause: String| {
        Error::Denied(format!(
            "no AWS credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, \
             or run with an IAM role ({cause})"
        ))
    };
    let provider = config.credentials_provider().ok_or_else(|| missing("no provider".into()))?;
    provider.provide_credentials().await.map_err(|error| missing(error::causes(&error)))?;
    Ok(config)
}

/// The second field of the region's ARNs.
pub fn partition_of(region: &str) -> &'static str {
    match region {
        _ if region.starts_with("cn-") => "aws-cn",
        _ if region.starts_with("us-gov-") => "aws-us-gov",
        _ => "aws",
    }
}

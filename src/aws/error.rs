//! Sorts AWS's errors by what a caller can do about them.

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};

use crate::error::Error;
use crate::meters;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AwsError {
    pub kind: Kind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Refused for now. Nothing was done.
    Throttled,
    /// A timeout, a lost reply or a server error. The call may have taken effect, or still may.
    Unknown,
    NotFound,
    InUse,
    ExpiredIterator,
    ConditionFailed,
    Denied,
    Invalid,
}

impl Kind {
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Unknown)
    }

    pub(super) fn of_code(code: &str) -> Option<Self> {
        Some(match code {
            "ProvisionedThroughputExceededException"
            | "LimitExceededException"
            | "RequestLimitExceeded"
            | "ThrottlingException"
            | "KMSThrottlingException"
            // The SDK renews credentials by itself.
            | "ExpiredTokenException" => Self::Throttled,
            "ResourceNotFoundException" => Self::NotFound,
            "ResourceInUseException" => Self::InUse,
            "ExpiredIteratorException" => Self::ExpiredIterator,
            "ConditionalCheckFailedException" => Self::ConditionFailed,
            "AccessDeniedException"
            | "KMSAccessDeniedException"
            | "UnrecognizedClientException"
            | "InvalidSignatureException"
            | "MissingAuthenticationTokenException" => Self::Denied,
            _ => return None,
        })
    }
}

impl AwsError {
    /// Whether waiting helps. A quota that only AWS can raise has the same code, so the message has to tell.
    pub fn is_rate_limit(&self) -> bool {
        self.kind == Kind::Throttled
            && ["Rate exceeded", "CREATING", "concurrently"].iter().any(|sign| self.message.contains(sign))
    }

    fn new<E>(action: &str, resource: &str, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        Self::named(action, resource, error, error.raw_response().is_some_and(|reply| reply.status().is_client_error()))
    }

    /// `is_refusal` says whether an error with an unknown code is the caller's fault.
    pub(super) fn named<E, R>(action: &str, resource: &str, error: &SdkError<E, R>, is_refusal: bool) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug,
    {
        let (kind, cause) = match error.code() {
            Some(code) => (
                Kind::of_code(code).unwrap_or(if is_refusal { Kind::Invalid } else { Kind::Unknown }),
                format!("{code}: {}", error.message().unwrap_or("no details")),
            ),
            None => (Kind::Unknown, causes(error)),
        };
        Self { kind, message: format!("{action} on '{resource}' failed: {cause}") }
    }

    /// A reply that breaks AWS's own contract.
    pub(super) fn odd_reply(action: &str, resource: &str, what: &str) -> Self {
        Self { kind: Kind::Unknown, message: format!("{action} on '{resource}' returned {what}") }
    }
}

impl From<AwsError> for Error {
    fn from(AwsError { kind, message }: AwsError) -> Self {
        match kind {
            Kind::Throttled | Kind::InUse | Kind::ExpiredIterator => Self::Unavailable(message),
            Kind::Unknown => Self::TimedOut(message),
            Kind::ConditionFailed => Self::Conflict,
            Kind::Denied => Self::Denied(message),
            Kind::NotFound | Kind::Invalid => Self::Failed(message),
        }
    }
}

/// Counts a call, and names its action and resource if it failed.
pub(super) fn conclude<T, E>(action: &str, resource: &str, result: Result<T, SdkError<E>>) -> Result<T, AwsError>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let result = result.map_err(|error| AwsError::new(action, resource, &error));
    let outcome = result
        .as_ref()
        .map_or_else(|error| if error.kind == Kind::Throttled { "throttled" } else { "error" }, |_| "ok");
    meters::count_aws_call(action, outcome);
    result
}

pub fn causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

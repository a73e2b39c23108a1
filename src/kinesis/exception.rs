//! AWS's errors, and the one mapping to them from shardgate's own.

use hyper::StatusCode;
use hyper::header::HeaderValue;

use super::document::{Document, document};
use super::wire::{Encoding, Reply};
use crate::error::Error;
use crate::meters;

/// A message may quote what the client sent.
const MAX_MESSAGE_CHARS: usize = 1000;

pub type Outcome<T = Document> = Result<T, Exception>;

#[derive(Debug, Clone)]
pub struct Exception {
    pub kind: Kind,
    pub message: String,
}

/// The variants carry AWS's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Kind {
    AccessDeniedException,
    DryRunOperationException,
    ExpiredIteratorException,
    ExpiredNextTokenException,
    InternalFailure,
    InvalidArgumentException,
    InvalidSignatureException,
    LimitExceededException,
    MissingAuthenticationTokenException,
    ProvisionedThroughputExceededException,
    ResourceInUseException,
    ResourceNotFoundException,
    SerializationException,
    UnknownOperationException,
    ValidationException,
}

impl Exception {
    pub fn new(kind: Kind, message: impl AsRef<str>) -> Self {
        Self { kind, message: message.as_ref().chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(Kind::InvalidArgumentException, message)
    }

    pub fn not_found(message: impl AsRef<str>) -> Self {
        Self::new(Kind::ResourceNotFoundException, message)
    }

    pub fn limit(message: impl AsRef<str>) -> Self {
        Self::new(Kind::LimitExceededException, message)
    }

    pub fn internal() -> Self {
        Self::new(Kind::InternalFailure, "Internal service failure.")
    }

    pub fn into_reply(self, encoding: Encoding) -> Reply {
        let name: &'static str = self.kind.into();
        meters::count_error("kinesis", name);
        let mut reply = encoding.reply(&document! {"__type": name, "message": self.message}, 0);
        *reply.status_mut() = if self.kind == Kind::InternalFailure {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::BAD_REQUEST
        };
        reply.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(name));
        reply
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::UnknownTopic => return Self::not_found("The stream or shard no longer exists."),
            Error::TopicExists(_) => Kind::ResourceInUseException,
            Error::InvalidName(_) | Error::InvalidSetting(_) | Error::InvalidRecord(_) | Error::TooLarge(_) => {
                Kind::InvalidArgumentException
            }
            Error::InvalidPartitions(_) | Error::Refused(_) => Kind::LimitExceededException,
            Error::Denied(_) => Kind::AccessDeniedException,
            _ => Kind::InternalFailure,
        };
        Self::new(kind, error.to_string())
    }
}

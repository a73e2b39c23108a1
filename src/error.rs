//! Why an operation on topics or stored state failed. Each front end maps these to its own codes.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("the topic or partition does not exist")]
    UnknownTopic,
    #[error("topic '{0}' already exists")]
    TopicExists(String),
    #[error("{0}")]
    InvalidName(String),
    #[error("{0}")]
    InvalidSetting(String),
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidRecord(String),
    /// The request is well formed, but a rule of the gateway or of Kinesis forbids it.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("the offset is outside the log")]
    OffsetOutOfRange,
    #[error("the batch's sequence number does not follow the producer's last one")]
    OutOfOrder,
    #[error("the producer has since written with a newer epoch")]
    ProducerFenced,
    #[error("the producer has a transaction open, and the batch is not part of it")]
    OutsideTransaction,
    /// A permission is missing, at AWS or in the topic's mapping.
    #[error("{0}")]
    Denied(String),
    /// Nothing was done, and trying again is safe.
    #[error("{0}")]
    Unavailable(String),
    /// The client must look up who has the partition, group or transaction now.
    #[error("another gateway is in charge of that now")]
    Elsewhere,
    /// The outcome is unknown: the operation may yet take effect.
    #[error("{0}")]
    TimedOut(String),
    /// A conditional write found another version than it expected.
    #[error("the stored state was changed by another writer")]
    Conflict,
    #[error("{0}")]
    Disk(String),
    /// Stored bytes are not what was written, or come from a later release.
    #[error("{0}")]
    Unreadable(String),
    /// Trying again will not help until an operator acts.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Whether the same call may succeed later without anyone stepping in.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Elsewhere | Self::TimedOut(_) | Self::Conflict)
    }
}

/// Names the file in an I/O error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Disk(format!("{}: {error}", path.display())))
    }
}

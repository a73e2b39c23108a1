//! Why the transaction coordinator refused a request.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::groups::GroupError;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum TransactionError {
    #[error("the transactional id is empty or too long")]
    InvalidId,
    #[error("the transaction timeout is outside the allowed range")]
    InvalidTimeout,
    #[error("the producer id does not belong to this transactional id")]
    UnknownProducer,
    #[error("a newer producer has this transactional id, or the transaction timed out")]
    Fenced,
    #[error("the request does not fit the state of the transaction")]
    InvalidState,
    #[error("that was not added to an open transaction")]
    NotAdded,
    #[error("the previous transaction is still being finished")]
    Busy,
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error(transparent)]
    Store(#[from] Error),
}

//! Why a group refused a request.

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum GroupError {
    #[error("the group id is empty or too long")]
    InvalidId,
    #[error("the group does not exist")]
    NotFound,
    #[error("the group still has members")]
    NotEmpty,
    #[error("the session timeout is outside the allowed range")]
    InvalidSessionTimeout,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("the member must join again with the id {0}")]
    MemberIdRequired(String),
    #[error("the member is not in the group")]
    UnknownMember,
    #[error("another member has taken over this instance id")]
    FencedInstance,
    #[error("the generation is not the group's current one")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    RebalanceInProgress,
    #[error("the group uses the other group protocol")]
    OtherProtocol,
    #[error("the member must give up its partitions and join again")]
    FencedEpoch,
    #[error("the member's epoch is not its current one")]
    StaleEpoch,
    #[error("another member still has this instance id")]
    UnreleasedInstance,
    #[error("the pattern is not valid: {0}")]
    InvalidPattern(String),
    #[error("there is no room for another member or group")]
    Full,
    #[error(transparent)]
    Store(#[from] Error),
}

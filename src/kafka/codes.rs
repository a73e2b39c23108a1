//! The one mapping from shardgate's errors to Kafka's error codes.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, timeout_at};

use crate::batch::{BatchError, LEADER_EPOCH};
use crate::error::Error;
use crate::groups::GroupError;
use crate::meters;
use crate::transactions::TransactionError;

/// Older versions give a string a 16-bit length, and a message may quote what the client sent.
const MAX_MESSAGE_CHARS: usize = 1000;

/// An error as a client is told it.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string().chars().take(MAX_MESSAGE_CHARS).collect() }
    }

    /// Tells a client `older` in place of `code` if it does not know that one.
    pub fn unless_known(self, is_known: bool, code: Code, older: Code) -> Self {
        if self.code == code && !is_known { Self { code: older, ..self } } else { self }
    }

    pub fn unless_fencing_is_known(self, is_known: bool) -> Self {
        self.unless_known(is_known, Code::ProducerFenced, Code::InvalidProducerEpoch)
    }
}

pub trait OutcomeExt {
    /// The code for the reply. An error is counted here, so call it once for each that is sent.
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> OutcomeExt for Outcome<T> {
    fn code(&self) -> i16 {
        let Err(Refusal { code, .. }) = self else { return 0 };
        meters::count_error("kafka", &format!("{code:?}"));
        code.code()
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|refusal| refusal.message.clone().into())
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self::new(code, code)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::UnknownTopic => Code::UnknownTopicOrPartition,
            Error::TopicExists(_) => Code::TopicAlreadyExists,
            Error::InvalidName(_) => Code::InvalidTopicException,
            Error::InvalidSetting(_) => Code::InvalidConfig,
            Error::InvalidPartitions(_) => Code::InvalidPartitions,
            Error::InvalidRecord(_) => Code::InvalidRecord,
            Error::Refused(_) => Code::PolicyViolation,
            Error::TooLarge(_) => Code::MessageTooLarge,
            Error::OffsetOutOfRange => Code::OffsetOutOfRange,
            Error::OutOfOrder => Code::OutOfOrderSequenceNumber,
            Error::ProducerFenced => Code::InvalidProducerEpoch,
            Error::OutsideTransaction => Code::InvalidTxnState,
            Error::Denied(_) => Code::TopicAuthorizationFailed,
            // Every client retries this one, in every API that names a partition.
            Error::Unavailable(_) | Error::Elsewhere | Error::Conflict => Code::NotLeaderOrFollower,
            Error::TimedOut(_) => Code::RequestTimedOut,
            Error::Disk(_) => Code::KafkaStorageError,
            Error::Unreadable(_) | Error::Failed(_) => Code::UnknownServerError,
        };
        Self::new(code, error)
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Corrupt(_) => Code::CorruptMessage,
            BatchError::Invalid(_) => Code::InvalidRecord,
            BatchError::InflatesPast(_) => Code::MessageTooLarge,
        };
        Self::new(code, error)
    }
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Self {
        let code = match &error {
            GroupError::InvalidId => Code::InvalidGroupId,
            GroupError::NotFound | GroupError::OtherProtocol => Code::GroupIdNotFound,
            GroupError::FencedEpoch => Code::FencedMemberEpoch,
            GroupError::StaleEpoch => Code::StaleMemberEpoch,
            GroupError::UnreleasedInstance => Code::UnreleasedInstanceId,
            GroupError::InvalidPattern(_) => Code::InvalidRegularExpression,
            GroupError::NotEmpty => Code::NonEmptyGroup,
            GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
            GroupError::MemberIdRequired(_) => Code::MemberIdRequired,
            GroupError::UnknownMember => Code::UnknownMemberId,
            GroupError::FencedInstance => Code::FencedInstanceId,
            GroupError::IllegalGeneration => Code::IllegalGeneration,
            GroupError::RebalanceInProgress => Code::RebalanceInProgress,
            GroupError::Full => Code::GroupMaxSizeReached,
            GroupError::Store(Error::Denied(_)) => Code::GroupAuthorizationFailed,
            GroupError::Store(Error::Failed(_) | Error::Unreadable(_)) => Code::UnknownServerError,
            GroupError::Store(Error::Elsewhere) => Code::NotCoordinator,
            GroupError::Store(_) => Code::CoordinatorNotAvailable,
        };
        Self::new(code, error)
    }
}

impl From<TransactionError> for Refusal {
    fn from(error: TransactionError) -> Self {
        let code = match &error {
            TransactionError::InvalidId => Code::InvalidRequest,
            TransactionError::InvalidTimeout => Code::InvalidTransactionTimeout,
            TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
            TransactionError::Fenced => Code::ProducerFenced,
            TransactionError::InvalidState => Code::InvalidTxnState,
            TransactionError::NotAdded => Code::TransactionAbortable,
            TransactionError::Busy => Code::ConcurrentTransactions,
            // The client would look for the group's coordinator again, and that is not what is missing.
            TransactionError::Group(GroupError::Store(error)) if error.is_transient() => {
                Code::CoordinatorLoadInProgress
            }
            TransactionError::Store(Error::Elsewhere) => Code::NotCoordinator,
            TransactionError::Group(error) => return error.clone().into(),
            TransactionError::Store(Error::Denied(_)) => Code::TransactionalIdAuthorizationFailed,
            TransactionError::Store(Error::Failed(_) | Error::Unreadable(_)) => Code::UnknownServerError,
            TransactionError::Store(_) => Code::CoordinatorNotAvailable,
        };
        Self::new(code, error)
    }
}

/// Waits for a change to a topic, which goes on if the time runs out.
pub async fn within<T>(deadline: Instant, change: impl Future<Output = Result<T, Error>>) -> Outcome<T> {
    match timeout_at(deadline, change).await {
        Ok(Err(error)) if error.is_transient() && error != Error::Elsewhere => {
            Err(Refusal::new(Code::RequestTimedOut, error))
        }
        Ok(result) => Ok(result?),
        Err(_) => Err(Refusal::new(Code::RequestTimedOut, "the change is still under way")),
    }
}

/// Checks the leader epoch that a client believes in. It sends -1 if it has none.
pub fn check_leader_epoch(epoch: i32) -> Outcome {
    if epoch > LEADER_EPOCH { Err(Code::UnknownLeaderEpoch.into()) } else { Ok(()) }
}

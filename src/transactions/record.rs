//! One transactional id, as a state machine with no I/O and no clock.
//!
//! A step changes a copy, which counts only once it has been saved.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Result, TransactionError};
use crate::batch::Decision;
use crate::groups::{Commits, TopicPartition};
use crate::types::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Empty,
    Ongoing,
    /// The decision stands, and its markers and commits are still to be written.
    Prepared(Decision),
    Complete(Decision),
}

/// Under Kafka's second transaction protocol (KIP-890), nothing has to be added before it is written to, and each
/// transaction has an epoch of its own, so that no late request can leak into the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    First,
    Second,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub producer: Producer,
    /// What the same client was before its last new epoch, of which it may not have heard.
    previous: Option<Producer>,
    pub phase: Phase,
    pub timeout: Duration,
    pub began: Option<Timestamp>,
    pub changed: Timestamp,
    pub partitions: BTreeSet<TopicPartition>,
    /// By group, what is committed if the transaction is.
    pub commits: BTreeMap<String, Commits>,
}

impl Phase {
    /// As Kafka's tools show them.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareAbort",
        "PrepareCommit",
        "CompleteAbort",
        "CompleteCommit",
        "PrepareEpochFence",
        "Dead",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[match self {
            Self::Empty => 0,
            Self::Ongoing => 1,
            Self::Prepared(decision) => 2 + decision as usize,
            Self::Complete(decision) => 4 + decision as usize,
        }]
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepared(_))
    }
}

impl Record {
    pub fn new(producer_id: i64, timeout: Duration, now: Timestamp) -> Self {
        let (producer, (partitions, commits)) = (Producer { id: producer_id, epoch: 0 }, Default::default());
        Self { producer, previous: None, phase: Phase::Empty, timeout, began: None, changed: now, partitions, commits }
    }

    /// Starts a new epoch. An open transaction is aborted instead, and the caller repeats the step once that is done.
    ///
    /// A client that is recovering says who it `was`. A new one fences all before it.
    pub fn handle_init(&mut self, was: Option<Producer>, timeout: Duration) -> Result<()> {
        let has_missed_epoch = was.is_some() && was == self.previous && self.phase != Phase::Ongoing;
        if !has_missed_epoch {
            if was.is_some_and(|was| was != self.producer) {
                return Err(TransactionError::Fenced);
            }
            self.next_epoch(was);
        }
        match self.phase {
            Phase::Ongoing => self.phase = Phase::Prepared(Decision::Abort),
            _ => (self.phase, self.timeout, self.began) = (Phase::Empty, timeout, None),
        }
        Ok(())
    }

    pub fn handle_add_partitions(
        &mut self,
        producer: Producer,
        partitions: &[TopicPartition],
        now: Timestamp,
    ) -> Result<()> {
        self.begin(producer, now).map(|()| self.partitions.extend(partitions))
    }

    pub fn handle_add_group(&mut self, producer: Producer, group: &str, now: Timestamp) -> Result<()> {
        self.begin(producer, now).map(|()| _ = self.commits.entry(group.into()).or_default())
    }

    pub fn handle_commits(&mut self, producer: Producer, group: &str, commits: Commits) -> Result<()> {
        self.check_producer(producer)?;
        let pending = self.commits.get_mut(group).filter(|_| self.phase == Phase::Ongoing);
        pending.ok_or(TransactionError::NotAdded).map(|pending| pending.extend(commits))
    }

    pub fn handle_end(
        &mut self,
        producer: Producer,
        decision: Decision,
        protocol: Protocol,
        now: Timestamp,
    ) -> Result<()> {
        let is_repeat = match protocol {
            Protocol::First => producer == self.producer,
            Protocol::Second => Some(producer) == self.previous,
        };
        match self.phase {
            Phase::Complete(taken) if is_repeat && taken == decision => return Ok(()),
            Phase::Complete(_) if is_repeat => return Err(TransactionError::InvalidState),
            _ => self.check_producer(producer)?,
        }
        // A client of the second protocol cannot know whether its failed write began a transaction.
        if self.phase != Phase::Ongoing && (protocol, decision) != (Protocol::Second, Decision::Abort) {
            return Err(TransactionError::InvalidState);
        }
        self.begin(producer, now)?;
        if protocol == Protocol::Second {
            self.next_epoch(Some(producer));
        }
        self.phase = Phase::Prepared(decision);
        Ok(())
    }

    /// Aborts an open transaction behind its producer's back.
    pub fn handle_abandon(&mut self) {
        if self.phase == Phase::Ongoing {
            self.next_epoch(Some(self.producer));
            self.phase = Phase::Prepared(Decision::Abort);
        }
    }

    /// Call it once the markers and commits are durable.
    pub fn handle_finished(&mut self) {
        if let Phase::Prepared(decision) = self.phase {
            (self.phase, self.partitions, self.commits) = (Phase::Complete(decision), BTreeSet::new(), BTreeMap::new());
        }
    }

    /// The last epoch is kept for the markers that fence the one before it. No client is given it.
    pub fn needs_new_id(&self) -> bool {
        self.producer.epoch == i16::MAX && !self.phase.is_open()
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.phase == Phase::Ongoing && self.began.is_some_and(|began| now.since(began) > self.timeout)
    }

    pub fn check_write(&self, producer: Producer, partition: TopicPartition) -> Result<()> {
        self.check_producer(producer)?;
        let is_added = self.phase == Phase::Ongoing && self.partitions.contains(&partition);
        is_added.then_some(()).ok_or(TransactionError::NotAdded)
    }

    fn begin(&mut self, producer: Producer, now: Timestamp) -> Result<()> {
        self.check_producer(producer)?;
        if self.phase != Phase::Ongoing {
            (self.phase, self.began) = (Phase::Ongoing, Some(now));
        }
        Ok(())
    }

    fn check_producer(&self, producer: Producer) -> Result<()> {
        if producer.id != self.producer.id && self.previous.is_none_or(|previous| previous.id != producer.id) {
            return Err(TransactionError::UnknownProducer);
        }
        (producer == self.producer).then_some(()).ok_or(TransactionError::Fenced)
    }

    fn next_epoch(&mut self, previous: Option<Producer>) {
        (self.previous, self.producer.epoch) = (previous, self.producer.epoch + 1);
    }
}

//! Drives one transactional id: saves each step, and carries out what has been decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::leader::WriteMarker;
use super::record::{Phase, Producer, Record};
use super::{Result, SPACE, TransactionError, Transactions};
use crate::batch::Decision;
use crate::cluster::{Call, Holding, Slot};
use crate::error::Error;
use crate::groups::{Apply, Commits, GroupError, TopicPartition};
use crate::state::{Item, Key, Version};

pub(super) struct Entry {
    pub(super) holding: Arc<Holding>,
    /// By group, the partitions whose commits are on their way into the record.
    pub(super) staging: Mutex<BTreeMap<String, Vec<TopicPartition>>>,
    /// As last saved. A batch takes its place in its partition under this lock, and so before any marker.
    pub(super) record: Mutex<Option<Record>>,
    pub(super) driver: Arc<tokio::sync::Mutex<Driver>>,
}

#[derive(Default)]
pub(super) struct Driver {
    pub(super) version: Option<Version>,
    /// A write failed, and may have landed all the same.
    is_in_doubt: bool,
    /// The entry has left the table. Whoever still finds it must look again.
    pub(super) is_retired: bool,
    /// The partitions that have the prepared transaction's marker, and the groups that have its commits.
    marked: BTreeSet<TopicPartition>,
    applied: BTreeSet<String>,
}

/// The sole right to change one transactional id.
pub(super) struct Turn {
    pub(super) owner: Arc<Transactions>,
    pub(super) id: String,
    pub(super) entry: Arc<Entry>,
    pub(super) driver: OwnedMutexGuard<Driver>,
}

impl Entry {
    pub(super) fn new(holding: Arc<Holding>) -> Arc<Self> {
        Arc::new(Self { holding, staging: Mutex::default(), record: Mutex::default(), driver: Arc::default() })
    }
}

impl Turn {
    pub(super) fn record(&self) -> Result<Record> {
        self.entry.record.lock().clone().ok_or(TransactionError::UnknownProducer)
    }

    /// Deals with what an earlier turn, or an earlier process, left undone.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        if self.driver.is_in_doubt {
            let stored = self.entry.holding.state.load(&self.key()).await?;
            self.adopt(stored);
        }
        self.finish().await
    }

    /// Saves what `step` makes of the record, and finishes the transaction if that decided it.
    pub(super) async fn change(&mut self, step: impl FnOnce(&mut Record) -> Result<()>) -> Result<Record> {
        let mut record = self.record()?;
        step(&mut record)?;
        if self.entry.record.lock().as_ref() != Some(&record) {
            self.save(record).await?;
            self.finish().await?;
        }
        self.record()
    }

    pub(super) async fn save(&mut self, mut record: Record) -> Result<()> {
        let (key, parts) = (self.key(), &self.owner.parts);
        if record.needs_new_id() {
            record.producer = Producer { id: parts.producer_ids.next().await?, epoch: 0 };
        }
        record.changed = parts.clock.now();
        // Watched from now on, in case the write lands without an answer.
        self.owner.unsettled.insert(self.id.clone());
        self.driver.is_in_doubt = true;
        let version = self.entry.holding.state.save(&key, &record, self.driver.version.into()).await?;
        self.adopt(Some(Item { value: record, version }));
        Ok(())
    }

    pub(super) async fn delete(&mut self) -> Result<()> {
        self.entry.holding.state.delete(&self.key(), self.driver.version.into()).await?;
        self.adopt(None);
        self.driver.is_retired = true;
        self.owner.table.remove(&self.id);
        Ok(())
    }

    pub(super) fn adopt(&mut self, stored: Option<Item<Record>>) {
        (self.driver.version, self.driver.is_in_doubt) = (stored.as_ref().map(|item| item.version), false);
        match stored.as_ref().is_some_and(|item| item.value.phase.is_open()) {
            true => _ = self.owner.unsettled.insert(self.id.clone()),
            false => _ = self.owner.unsettled.remove(&self.id),
        }
        *self.entry.record.lock() = stored.map(|item| item.value);
        self.entry.staging.lock().clear();
    }

    /// Writes a decided transaction's markers and commits. Doing so twice changes nothing that consumers see.
    async fn finish(&mut self) -> Result<()> {
        let Ok(mut record @ Record { phase: Phase::Prepared(decision), .. }) = self.record() else { return Ok(()) };
        let unmarked: Vec<_> = record.partitions.difference(&self.driver.marked).copied().collect();
        let markers = unmarked.iter().map(|&partition| self.mark(partition, record.producer, decision));
        let is_owed = |(group, commits): &(&String, &Commits)| {
            decision == Decision::Commit && !commits.is_empty() && !self.driver.applied.contains(*group)
        };
        let owed: Vec<_> = record.commits.iter().filter(is_owed).collect();
        let commits = owed.iter().map(|(group, commits)| self.apply(group, commits));
        let (markers, commits) = join(join_all(markers), join_all(commits)).await;
        self.driver
            .marked
            .extend(unmarked.iter().zip(&markers).filter(|(_, done)| done.is_ok()).map(|(partition, _)| partition));
        self.driver
            .applied
            .extend(owed.iter().zip(&commits).filter(|(_, done)| done.is_ok()).map(|((group, _), _)| (*group).clone()));
        if let Some(error) = markers.into_iter().chain(commits).find_map(Result::err) {
            self.owner
                .trouble
                .report(&format!("transaction '{}'", self.id.escape_debug()), &Error::Unavailable(error.to_string()));
            return Err(TransactionError::Busy);
        }
        record.handle_finished();
        let saved = self.save(record).await;
        (self.driver.marked, self.driver.applied) = Default::default();
        saved
    }

    async fn mark(&self, partition: TopicPartition, producer: Producer, decision: Decision) -> Result<()> {
        let Some(topic) = self.owner.parts.topics.find_unless_deleted(partition.0).await? else { return Ok(()) };
        let view = self.entry.holding.view()?;
        let leader = topic.leader(partition.1, self.owner.cluster()).ok_or(Error::Elsewhere)?;
        self.owner.cluster().call(&view, leader, &WriteMarker { partition, producer, decision }).await?
    }

    async fn apply(&self, group: &str, commits: &Commits) -> Result<()> {
        let mut commits = commits.clone();
        for topic in commits.keys().map(|key| key.0).collect::<BTreeSet<_>>() {
            if self.owner.parts.topics.find_unless_deleted(topic).await?.is_none() {
                commits.retain(|key, _| key.0 != topic);
            }
        }
        self.ask_group(group, &Apply { group: group.into(), commits }).await
    }

    /// Calls the gateway that coordinates a group, as the holder of this id's lease.
    pub(super) async fn ask_group<C: Call<Reply = Result<(), GroupError>>>(&self, group: &str, call: &C) -> Result<()> {
        let view = self.entry.holding.view()?;
        let (node, _) = view.lease(Slot::of(group)).ok_or(Error::Elsewhere)?;
        Ok(self.owner.cluster().call(&view, node, call).await??)
    }

    fn key(&self) -> Key {
        Key::new(SPACE, &self.id)
    }
}

//! Drives one transactional id: saves each step, and carries out what has been decided.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::record::{Phase, Producer, Record};
use super::{Result, SPACE, TransactionError, Transactions};
use crate::batch::{Batch, Decision};
use crate::error::Error;
use crate::groups::{Commits, TopicPartition};
use crate::state::{Item, Key, Version};
use crate::store::Durability;
use crate::topics::{Pipeline, WriteOptions};

const MARKER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Entry {
    /// As last saved. A batch takes its place in its partition under this lock, and so before any marker.
    pub(super) record: Mutex<Option<Record>>,
    pub(super) driver: Arc<tokio::sync::Mutex<Driver>>,
}

#[derive(Default)]
pub(super) struct Driver {
    version: Option<Version>,
    /// A write failed, and may have landed all the same.
    is_in_doubt: bool,
    /// The entry has left the table. Whoever still finds it must look again.
    pub(super) is_retired: bool,
    /// The partitions that have the prepared transaction's marker.
    marked: BTreeSet<TopicPartition>,
}

/// The sole right to change one transactional id.
pub(super) struct Turn {
    pub(super) owner: Arc<Transactions>,
    pub(super) id: String,
    pub(super) entry: Arc<Entry>,
    pub(super) driver: OwnedMutexGuard<Driver>,
}

impl Turn {
    pub(super) fn record(&self) -> Result<Record> {
        self.entry.record.lock().clone().ok_or(TransactionError::UnknownProducer)
    }

    /// Deals with what an earlier turn, or an earlier process, left undone.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        if self.driver.is_in_doubt {
            let stored = self.owner.parts.state.load(&self.key()).await?;
            self.adopt(stored);
            self.stage_commits();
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
        let version = parts.state.save(&key, &record, self.driver.version.into()).await?;
        self.adopt(Some(Item { value: record, version }));
        Ok(())
    }

    pub(super) async fn delete(&mut self) -> Result<()> {
        self.owner.parts.state.delete(&self.key(), self.driver.version.into()).await?;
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
    }

    /// Tells each group which of its commits this transaction may yet change.
    pub(super) fn stage_commits(&self) {
        for (group, commits) in self.record().map(|record| record.commits).unwrap_or_default() {
            self.owner.parts.groups.restage(&group, &self.id, &commits);
        }
    }

    /// Writes a decided transaction's markers and commits. Doing so twice changes nothing that consumers see.
    async fn finish(&mut self) -> Result<()> {
        let Ok(mut record @ Record { phase: Phase::Prepared(decision), .. }) = self.record() else { return Ok(()) };
        let unmarked: Vec<_> = record.partitions.difference(&self.driver.marked).copied().collect();
        let markers = unmarked.iter().map(|&partition| self.owner.write_marker(partition, record.producer, decision));
        let committed =
            record.commits.iter().filter(|(_, commits)| decision == Decision::Commit && !commits.is_empty());
        let commits = committed.map(|(group, commits)| self.commit(group, commits));
        let (markers, commits) = join(join_all(markers), join_all(commits)).await;
        self.driver
            .marked
            .extend(unmarked.iter().zip(&markers).filter(|(_, done)| done.is_ok()).map(|(partition, _)| partition));
        if let Some(error) = markers.into_iter().chain(commits).find_map(Result::err) {
            self.owner
                .trouble
                .report(&format!("transaction '{}'", self.id.escape_debug()), &Error::Unavailable(error.to_string()));
            return Err(TransactionError::Busy);
        }
        for group in record.commits.keys() {
            self.owner.parts.groups.restage(group, &self.id, &Commits::new());
        }
        record.handle_finished();
        self.driver.marked.clear();
        self.save(record).await
    }

    async fn commit(&self, group: &str, commits: &Commits) -> Result<()> {
        let exists = |(key, _): &(&TopicPartition, _)| self.owner.parts.catalog.get_by_id(key.0).is_some();
        let changes = commits.iter().filter(exists).map(|(&key, commit)| (key, Some(commit.clone()))).collect();
        Ok(self.owner.parts.groups.commit_staged(group, changes).wait().await?)
    }

    fn key(&self) -> Key {
        Key::new(SPACE, &self.id)
    }
}

impl Transactions {
    /// The marker goes the way of any batch, and so lands behind all that the transaction has written.
    pub(super) async fn write_marker(
        &self,
        (topic, partition): TopicPartition,
        producer: Producer,
        decision: Decision,
    ) -> Result<()> {
        let Some(topic) = self.parts.catalog.get_by_id(topic) else { return Ok(()) };
        let marker = Batch::marker(producer.id, producer.epoch, decision, self.parts.clock.now());
        let deadline = Instant::now() + MARKER_TIMEOUT;
        let options = WriteOptions { durability: Durability::Flushed, deadline, pipeline: Pipeline::default() };
        let written = async {
            topic.store.write(partition, marker.validate(0).expect("a marker is valid"), &options)?.wait(&options).await
        };
        match written.await {
            Ok(_) | Err(Error::UnknownTopic) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

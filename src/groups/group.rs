//! Drives one group: delivers its replies, runs its timers and saves its changes in order.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::classic::{ClassicGroup, Joined, Membership, Reply, Synced, Waiter};
use super::consumer::ConsumerGroup;
use super::holds::Hold;
use super::saved::{CommitChange, Commits, GroupRecord, Saved};
use super::{GroupError, Identity, TopicPartition};
use crate::error::Result;
use crate::types::TopicId;

/// A group with neither members nor commits is still listed for this long, as in Kafka.
const VACANT_LIFETIME: Duration = Duration::from_secs(600);

pub(super) type Answer<T> = oneshot::Sender<Result<T, GroupError>>;

pub(super) struct Group {
    pub(super) inner: Mutex<Inner>,
    has_work: Notify,
    pub(super) deadline_moved: Notify,
}

#[derive(Default)]
pub(super) struct Inner {
    pub(super) classic: ClassicGroup,
    /// While this is set, the classic group is empty.
    pub(super) consumers: Option<ConsumerGroup>,
    /// Only what is durable.
    pub(super) commits: Commits,
    pub(super) hold: Hold,
    /// False until a member joins or an offset is committed, and again after deletion.
    pub(super) exists: bool,
    /// The group has left the coordinator's table. Whoever still finds it must look again.
    pub(super) is_retired: bool,
    pub(super) work: VecDeque<Work>,
    pub(super) joins: HashMap<Waiter, Answer<Joined>>,
    pub(super) syncs: HashMap<Waiter, Answer<Synced>>,
    next_waiter: u64,
}

pub(super) enum Work {
    Commit(Vec<CommitChange>, Answer<()>),
    Membership(Membership),
    /// Saves the consumer group as it is by then.
    Consumers(Option<Answer<()>>),
    Delete(Answer<()>),
    /// Takes in the commits that another process has written.
    Reload(Answer<()>),
}

impl Inner {
    pub(super) fn restore(record: GroupRecord, commits: Commits, now: std::time::Instant) -> Self {
        let (classic, consumers) =
            (ClassicGroup::restore(record.classic, now), record.consumers.map(|group| group.restored(now)));
        Self { classic, consumers, commits, exists: true, ..Self::default() }
    }

    pub(super) fn member_count(&self) -> usize {
        self.consumers.as_ref().map_or(self.classic.member_count(), |group| group.members.len())
    }

    /// The topics that the members read.
    pub(super) fn topics(&self) -> &[TopicId] {
        self.consumers.as_ref().map_or(self.classic.topics(), |group| &group.topics)
    }

    pub(super) fn held(&self) -> &[TopicPartition] {
        self.consumers.as_ref().map_or(self.classic.held(), |group| &group.held)
    }

    pub(super) fn handle_release(&mut self, now: std::time::Instant) {
        match &mut self.consumers {
            Some(group) => group.handle_release(),
            None => self.classic.handle_release(now),
        }
    }

    pub(super) fn check_commit<'a>(
        &mut self,
        now: std::time::Instant,
        identity: Identity<'_>,
        partitions: impl Iterator<Item = &'a TopicPartition>,
    ) -> Result<(), GroupError> {
        match &self.consumers {
            Some(group) => group.check_commit(identity, partitions),
            None => self.classic.handle_commit(now, identity),
        }
    }

    pub(super) fn new_waiter(&mut self) -> Waiter {
        self.next_waiter += 1;
        Waiter(self.next_waiter)
    }

    fn is_unused(&self) -> bool {
        self.classic.is_vacant() && self.member_count() == 0 && self.commits.is_empty() && self.work.is_empty()
    }
}

impl Group {
    pub(super) fn new(inner: Inner) -> Self {
        Self { inner: Mutex::new(inner), has_work: Notify::new(), deadline_moved: Notify::new() }
    }

    /// Acts on what the state machine has put out. Call it after every change.
    pub(super) fn follow_up(&self, inner: &mut Inner) {
        for reply in inner.classic.take_replies() {
            match reply {
                Reply::Joined(waiter, joined) => answer(inner.joins.remove(&waiter), joined),
                Reply::Synced(waiter, synced) => answer(inner.syncs.remove(&waiter), synced),
            }
        }
        if let Some(membership) = inner.classic.take_membership_to_save() {
            inner.work.retain(|work| !matches!(work, Work::Membership(_)));
            inner.work.push_back(Work::Membership(membership));
        }
        let is_queued = || inner.work.iter().any(|work| matches!(work, Work::Consumers(_)));
        if inner.consumers.as_ref().is_some_and(|group| group.is_unsaved) && !is_queued() {
            inner.work.push_back(Work::Consumers(None));
        }
        if !inner.work.is_empty() {
            self.has_work.notify_one();
        }
    }

    /// Runs until the group is unused. `retire` takes it out of the table, under the group's lock.
    pub(super) async fn run(&self, saved: Saved, retire: impl FnOnce()) {
        tokio::select! {
            () = self.keep_saving(saved, retire) => {}
            () = self.keep_time() => {}
        }
    }

    async fn keep_time(&self) {
        loop {
            let deadline = {
                let inner = self.inner.lock();
                inner.consumers.as_ref().map_or_else(|| inner.classic.next_deadline(), ConsumerGroup::next_deadline)
            };
            let Some(deadline) = deadline else {
                self.deadline_moved.notified().await;
                continue;
            };
            if timeout_at(deadline.into(), self.deadline_moved.notified()).await.is_err() {
                let mut inner = self.inner.lock();
                let now = Instant::now().into_std();
                match &mut inner.consumers {
                    Some(group) => group.handle_timeout(now),
                    None => inner.classic.handle_timeout(now),
                }
                self.follow_up(&mut inner);
            }
        }
    }

    async fn keep_saving(&self, mut saved: Saved, retire: impl FnOnce()) {
        loop {
            let work = self.inner.lock().work.pop_front();
            match work {
                Some(Work::Commit(changes, answer)) => self.commit(&mut saved, changes, answer).await,
                Some(Work::Consumers(waiting)) => answer(waiting, self.save_consumers(&mut saved).await),
                Some(Work::Membership(classic)) => {
                    if let Err(error) = saved.save_record(&GroupRecord { classic, consumers: None }).await {
                        tracing::warn!("a group's members will have to join again after a restart: {error}");
                    }
                }
                Some(Work::Delete(answer)) => {
                    let deleted = saved.delete().await;
                    let mut inner = self.inner.lock();
                    inner.commits = saved.commits();
                    inner.exists = deleted.is_err() || !inner.is_unused();
                    drop(answer.send(deleted.map_err(GroupError::from)));
                }
                Some(Work::Reload(answer)) => {
                    drop(answer.send(self.reload(&mut saved).await.map(drop).map_err(GroupError::from)))
                }
                None => {
                    let patience = if self.inner.lock().exists { VACANT_LIFETIME } else { Duration::from_secs(1) };
                    let is_idle = tokio::time::timeout(patience, self.has_work.notified()).await.is_err();
                    if is_idle && self.delete_if_unused(&mut saved).await == Ok(true) {
                        let mut inner = self.inner.lock();
                        if inner.is_unused() {
                            inner.is_retired = true;
                            return retire();
                        }
                    }
                }
            }
        }
    }

    /// One save covers every change before it, so those queued behind it find nothing to do.
    async fn save_consumers(&self, saved: &mut Saved) -> Result<(), GroupError> {
        let mark_unsaved = |is_unsaved| {
            let mut inner = self.inner.lock();
            let group = inner.consumers.as_mut()?;
            std::mem::replace(&mut group.is_unsaved, is_unsaved).then(|| group.clone())
        };
        let Some(group) = mark_unsaved(false) else { return Ok(()) };
        let outcome = saved.save_record(&GroupRecord { classic: Membership::default(), consumers: Some(group) }).await;
        Ok(outcome.inspect_err(|_| drop(mark_unsaved(true)))?)
    }

    /// Returns whether the group has a record.
    async fn reload(&self, saved: &mut Saved) -> Result<bool> {
        let has_record = saved.reload().await?.is_some();
        let mut inner = self.inner.lock();
        (inner.commits, inner.exists) = (saved.commits(), inner.exists || has_record);
        Ok(has_record)
    }

    async fn delete_if_unused(&self, saved: &mut Saved) -> Result<bool> {
        let is_unused = || self.inner.lock().is_unused();
        // An import may have given the group commits that this process has not seen.
        if is_unused() && self.reload(saved).await? && is_unused() {
            saved.delete().await?;
        }
        Ok(is_unused())
    }

    /// Saves this commit together with those queued right behind it.
    async fn commit(&self, saved: &mut Saved, mut changes: Vec<CommitChange>, answer: Answer<()>) {
        let mut answers = vec![answer];
        while let Some(Work::Commit(more, answer)) =
            self.inner.lock().work.pop_front_if(|w| matches!(w, Work::Commit(..)))
        {
            changes.extend(more);
            answers.push(answer);
        }
        let result: Result<()> = saved.save_commits(&changes).await;
        let mut inner = self.inner.lock();
        match result {
            Ok(()) => changes.into_iter().for_each(|(partition, commit)| match commit {
                Some(commit) => drop(inner.commits.insert(partition, commit)),
                None => drop(inner.commits.remove(&partition)),
            }),
            Err(_) => inner.commits = saved.commits(),
        }
        drop(inner);
        for answer in answers {
            drop(answer.send(result.clone().map_err(GroupError::from)));
        }
    }
}

fn answer<T>(waiting: Option<Answer<T>>, outcome: Result<T, GroupError>) {
    if let Some(waiting) = waiting {
        // A client that has hung up no longer listens.
        let _ = waiting.send(outcome);
    }
}

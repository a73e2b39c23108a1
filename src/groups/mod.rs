//! The group coordinator: who is in each consumer group, and how far the group has read.

pub mod classic;
pub mod consumer;
mod error;
mod group;
mod heartbeats;
mod holds;
mod saved;
mod staged;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use dashmap::{DashMap, DashSet};
use tokio::sync::oneshot;

pub use self::classic::Identity;
use self::classic::{ClassicGroup, Join, Joined, Membership, Phase, Sync, Synced};
pub use self::error::GroupError;
use self::group::{Answer, Group, Inner, Work};
pub use self::holds::{TopicPartition, inherited_start};
pub use self::saved::{Commit, CommitChange, Commits, Saved};
use self::saved::{GROUPS, GroupRecord};
pub use self::staged::{Apply, CheckCommitter, Committer};
use crate::cluster::{Holding, Holdings, Tenant};
use crate::error::Error;
use crate::state::Item;
use crate::types::TopicId;

/// DynamoDB allows 1,024 bytes in the key that holds a group id.
const MAX_ID_BYTES: usize = 1000;
const MAX_GROUPS: usize = 100_000;

type Result<T, E = GroupError> = std::result::Result<T, E>;

pub struct Groups {
    table: Arc<DashMap<String, Arc<Group>>>,
    /// The groups that may have partitions held back.
    holding: DashSet<String>,
    holdings: Holdings,
}

/// A request that has its place in the group's order, and whose answer is still to come.
pub struct Pending<T>(Result<oneshot::Receiver<Result<T>>>);

#[derive(Debug, Clone)]
pub struct Listing {
    pub id: String,
    pub protocol_type: String,
    /// Both as Kafka's tools show them.
    pub state: &'static str,
    pub kind: &'static str,
    pub members: usize,
}

/// What a group's lag is worked out from.
pub struct Standing {
    pub id: String,
    pub commits: Commits,
    pub assigned_topics: Vec<TopicId>,
}

impl<T> Pending<T> {
    pub async fn wait(self) -> Result<T> {
        self.0?.await.unwrap_or_else(|_| Err(Error::Elsewhere.into()))
    }
}

impl Groups {
    pub async fn load(holdings: Holdings) -> Result<Arc<Self>, Error> {
        let groups = Arc::new(Self { table: Arc::default(), holding: DashSet::new(), holdings });
        groups.answer_transactions();
        Holdings::start(&groups).await.map(|()| groups)
    }

    /// Refuses unless this gateway is the group's coordinator.
    pub fn check_coordinator(&self, id: &str) -> Result<()> {
        Ok(self.holdings.of(id).map(drop)?)
    }

    pub fn check_loaded(&self) -> Result<(), Error> {
        self.holdings.check_loaded()
    }

    /// Makes sure that memory has the latest commits: that no other gateway has taken the group over, and that
    /// `shardgate checkpoints import` has not written to it while it had no members.
    pub async fn refresh(&self, id: &str) -> Result<()> {
        let holding = self.holdings.of(id)?;
        if !self.holdings.cluster.is_shared() || self.has_members(id) {
            return Ok(holding.confirm().await?);
        }
        let reload = |_: &Group, inner: &mut Inner, answer| {
            inner.work.push_back(Work::Reload(answer));
            Ok(())
        };
        self.request(id, true, GroupError::NotFound, reload).wait().await
    }

    pub fn has_members(&self, id: &str) -> bool {
        self.find(id).is_some_and(|group| group.inner.lock().member_count() > 0)
    }

    pub fn join(&self, id: &str, join: Join) -> Pending<Joined> {
        let may_create = join.member_id.is_empty();
        self.request(id, may_create, missing_member(id), |group, inner, answer| {
            check_member_group(id)?;
            inner.consumers.take_if(|group| group.members.is_empty());
            if inner.consumers.is_some() {
                return Err(GroupError::InconsistentProtocol);
            }
            let waiter = inner.new_waiter();
            inner.joins.insert(waiter, answer);
            inner.classic.handle_join(now(), waiter, join);
            inner.exists |= !inner.classic.is_vacant();
            group.deadline_moved.notify_one();
            Ok(())
        })
    }

    pub fn sync(&self, id: &str, sync: &Sync<'_>) -> Pending<Synced> {
        self.request(id, false, missing_member(id), |group, inner, answer| {
            let waiter = inner.new_waiter();
            inner.syncs.insert(waiter, answer);
            inner.classic.handle_sync(now(), waiter, sync);
            if !inner.classic.held().is_empty() {
                self.holding.insert(id.into());
            }
            group.deadline_moved.notify_one();
            Ok(())
        })
    }

    pub fn heartbeat(&self, id: &str, identity: Identity<'_>) -> Result<()> {
        self.with(id, false, missing_member(id), |_, inner| inner.classic.handle_heartbeat(now(), identity))
    }

    pub fn leave(&self, id: &str, member_id: &str, instance_id: Option<&str>) -> Result<()> {
        self.with(id, false, missing_member(id), |group, inner| {
            group.deadline_moved.notify_one();
            match &mut inner.consumers {
                Some(consumers) => consumers.handle_removal(member_id, instance_id),
                None => inner.classic.handle_leave(now(), member_id, instance_id),
            }
        })
    }

    pub fn commit(&self, id: &str, identity: Identity<'_>, changes: Vec<CommitChange>) -> Pending<()> {
        self.request(id, identity.generation < 0, GroupError::NotFound, |_, inner, answer| {
            inner.check_commit(now(), identity, changes.iter().map(|(partition, _)| partition))?;
            inner.exists = true;
            inner.work.push_back(Work::Commit(changes, answer));
            Ok(())
        })
    }

    /// Deletes the commits that `select` picks, given a classic group's members, or else a consumer group's topics.
    pub fn delete_commits(
        &self,
        id: &str,
        select: impl FnOnce(Membership, &[TopicId]) -> Result<Vec<CommitChange>>,
    ) -> Pending<()> {
        self.request(id, false, GroupError::NotFound, |_, inner, answer| {
            let topics = inner.consumers.as_ref().map_or(&[][..], |group| &group.topics);
            inner.work.push_back(Work::Commit(select(inner.classic.membership(), topics)?, answer));
            Ok(())
        })
    }

    pub fn delete(&self, id: &str) -> Pending<()> {
        self.request(id, false, GroupError::NotFound, |_, inner, answer| {
            if inner.member_count() > 0 {
                return Err(GroupError::NotEmpty);
            }
            (inner.classic, inner.consumers) = (ClassicGroup::default(), None);
            inner.work.push_back(Work::Delete(answer));
            Ok(())
        })
    }

    /// Drops every group's commits on a deleted topic. Nobody waits: the id will never be read again.
    pub fn forget_topic(&self, topic: TopicId) {
        for group in self.all() {
            let mut inner = group.1.inner.lock();
            let changes: Vec<_> = inner.commits.keys().filter(|key| key.0 == topic).map(|&key| (key, None)).collect();
            if !changes.is_empty() {
                inner.work.push_back(Work::Commit(changes, oneshot::channel().0));
                group.1.follow_up(&mut inner);
            }
        }
    }

    /// A group that does not exist has no commits.
    pub fn read_commits<T>(&self, id: &str, read: impl FnOnce(&Commits) -> T) -> T {
        match self.find(id) {
            Some(group) => read(&group.inner.lock().commits),
            None => read(&Commits::new()),
        }
    }

    pub fn describe(&self, id: &str) -> Result<(Phase, Membership)> {
        self.with(id, false, GroupError::NotFound, |_, inner| match inner.consumers {
            Some(_) => Err(GroupError::OtherProtocol),
            None => Ok((inner.classic.phase(), inner.classic.membership())),
        })
    }

    pub fn list(&self) -> Vec<Listing> {
        let listing = |(id, group): (String, Arc<Group>)| {
            let inner = group.inner.lock();
            let (protocol_type, state, kind) = match &inner.consumers {
                Some(group) => ("consumer", group.state(), "consumer"),
                None => (inner.classic.protocol_type(), inner.classic.phase().into(), "classic"),
            };
            inner.exists.then(|| Listing {
                id,
                protocol_type: protocol_type.into(),
                state,
                kind,
                members: inner.member_count(),
            })
        };
        self.all().into_iter().filter_map(listing).collect()
    }

    /// In order of id.
    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        let mut groups = self.all();
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        groups.into_iter().map(|(id, group)| {
            let inner = group.inner.lock();
            Standing { id, commits: inner.commits.clone(), assigned_topics: inner.topics().into() }
        })
    }

    fn find(&self, id: &str) -> Option<Arc<Group>> {
        self.table.get(id).map(|group| group.clone())
    }

    /// A group's lock is never taken while the table's is held.
    fn all(&self) -> Vec<(String, Arc<Group>)> {
        self.table.iter().map(|entry| (entry.key().clone(), entry.value().clone())).collect()
    }

    fn request<T>(
        &self,
        id: &str,
        may_create: bool,
        missing: GroupError,
        act: impl FnOnce(&Group, &mut Inner, Answer<T>) -> Result<()>,
    ) -> Pending<T> {
        let (answer, receiver) = oneshot::channel();
        Pending(self.with(id, may_create, missing, |group, inner| act(group, inner, answer)).map(|()| receiver))
    }

    fn with<T>(
        &self,
        id: &str,
        may_create: bool,
        missing: GroupError,
        act: impl FnOnce(&Group, &mut Inner) -> Result<T>,
    ) -> Result<T> {
        let holding = self.holdings.of(id)?;
        loop {
            let group = match self.find(id) {
                Some(group) => group,
                None if may_create => self.create(id, &holding)?,
                None => return Err(missing),
            };
            let mut inner = group.inner.lock();
            if inner.is_retired {
                continue;
            }
            if !inner.exists && !may_create {
                return Err(missing);
            }
            let result = act(&group, &mut inner);
            group.follow_up(&mut inner);
            return result;
        }
    }

    fn create(&self, id: &str, holding: &Holding) -> Result<Arc<Group>> {
        if id.len() > MAX_ID_BYTES {
            return Err(GroupError::InvalidId);
        }
        if self.table.len() >= MAX_GROUPS {
            return Err(GroupError::Full);
        }
        let start = || self.start(id.into(), Inner::default(), Saved::new(holding.state.clone(), id.into()), holding);
        Ok(self.table.entry(id.into()).or_insert_with(start).clone())
    }

    fn start(&self, id: String, inner: Inner, saved: Saved, holding: &Holding) -> Arc<Group> {
        let (group, table) = (Arc::new(Group::new(inner)), self.table.clone());
        let driven = group.clone();
        holding.tasks.spawn(async move { driven.run(saved, || drop(table.remove(&id))).await });
        group
    }
}

#[async_trait]
impl Tenant for Groups {
    const SPACE: &'static str = GROUPS;

    fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    fn evict(&self, is_lost: &dyn Fn(&str) -> bool) {
        self.table.retain(|id, _| !is_lost(id));
    }

    async fn restore(self: Arc<Self>, id: String, item: Item, holding: Arc<Holding>) -> Result<(), Error> {
        let saved = Saved::load(holding.state.clone(), id.clone()).await?;
        let inner = Inner::restore(item.decode::<GroupRecord>()?.value, saved.commits(), now());
        if !inner.held().is_empty() {
            self.holding.insert(id.clone());
        }
        self.table.insert(id.clone(), self.start(id, inner, saved, &holding));
        Ok(())
    }
}

/// Offsets may be committed under the empty id, but nobody may join it.
fn check_member_group(id: &str) -> Result<()> {
    if id.is_empty() { Err(GroupError::InvalidId) } else { Ok(()) }
}

fn missing_member(id: &str) -> GroupError {
    check_member_group(id).err().unwrap_or(GroupError::UnknownMember)
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

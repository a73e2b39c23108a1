//! What is saved of a group, and the conditional writes that save it.
//!
//! Commits are stored in chunks of neighbouring partitions: one commit is then usually one write,
//! and a group over thousands of partitions does not rewrite them all.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::classic::Membership;
use super::consumer::ConsumerGroup;
use crate::error::{Error, Result};
use crate::state::{Expect, Item, Key, State, Version};
use crate::types::{Offset, PartitionId, Timestamp, TopicId};

pub(super) const GROUPS: &str = "groups";
const CHUNK_PARTITIONS: u32 = 64;

/// A checkpoint: the next record that the group will read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub offset: Offset,
    pub leader_epoch: i32,
    pub metadata: String,
    pub time: Timestamp,
}

pub type Commits = BTreeMap<(TopicId, PartitionId), Commit>;

/// Sets a partition's commit, or with None deletes it.
pub type CommitChange = ((TopicId, PartitionId), Option<Commit>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GroupRecord {
    pub(super) classic: Membership,
    #[serde(default)]
    pub(super) consumers: Option<ConsumerGroup>,
}

impl GroupRecord {
    pub fn has_members(&self) -> bool {
        !self.classic.members.is_empty() || self.consumers.as_ref().is_some_and(|group| !group.members.is_empty())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Chunk {
    topic: TopicId,
    commits: BTreeMap<PartitionId, Commit>,
}

type ChunkId = (TopicId, u32);

/// The saved side of one group. Only one task uses it, so writes of an item never overlap.
pub struct Saved {
    state: State,
    group: String,
    has_record: bool,
    chunks: BTreeMap<ChunkId, Item<Chunk>>,
}

impl Saved {
    pub fn new(state: State, group: String) -> Self {
        Self { state, group, has_record: false, chunks: BTreeMap::new() }
    }

    /// Reads the group from the state store. None if it is not there.
    pub async fn reload(&mut self) -> Result<Option<GroupRecord>> {
        let record = self.state.load::<GroupRecord>(&Key::new(GROUPS, &self.group)).await?;
        (self.has_record, self.chunks) = match record {
            Some(_) => (true, self.load_chunks().await?),
            None => (false, BTreeMap::new()),
        };
        Ok(record.map(|record| record.value))
    }

    /// For a group whose record the caller has found.
    pub(super) async fn load(state: State, group: String) -> Result<Self> {
        let saved = Self::new(state, group);
        Ok(Self { chunks: saved.load_chunks().await?, has_record: true, ..saved })
    }

    async fn load_chunks(&self) -> Result<BTreeMap<ChunkId, Item<Chunk>>> {
        let chunks = self.state.load_all::<Chunk>(&space(&self.group)).await?.into_iter().filter_map(|(_, item)| {
            let partition = *item.value.commits.keys().next()?;
            Some((chunk_of((item.value.topic, partition)), item))
        });
        Ok(chunks.collect())
    }

    pub fn commits(&self) -> Commits {
        let chunks = self.chunks.values().map(|item| &item.value);
        chunks.flat_map(|chunk| chunk.commits.iter().map(|(&p, commit)| ((chunk.topic, p), commit.clone()))).collect()
    }

    pub(super) async fn save_record(&mut self, record: &GroupRecord) -> Result<()> {
        self.state.save(&Key::new(GROUPS, &self.group), record, Expect::Anything).await?;
        self.has_record = true;
        Ok(())
    }

    pub async fn save_commits(&mut self, changes: &[CommitChange]) -> Result<()> {
        // Commits are found through the group's record, so that comes first.
        if !self.has_record {
            self.save_record(&GroupRecord::default()).await?;
        }
        let mut by_chunk: BTreeMap<ChunkId, Vec<&CommitChange>> = BTreeMap::new();
        changes.iter().for_each(|change| by_chunk.entry(chunk_of(change.0)).or_default().push(change));
        let outcomes = join_all(by_chunk.iter().map(|(&id, changes)| self.save_chunk(id, changes))).await;
        let mut result = Ok(());
        for (id, outcome) in by_chunk.into_keys().zip(outcomes) {
            match outcome {
                Ok(Some(item)) => drop(self.chunks.insert(id, item)),
                Ok(None) => drop(self.chunks.remove(&id)),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    pub(super) async fn delete(&mut self) -> Result<()> {
        if self.has_record {
            self.state.delete_until(&space(&self.group), |_| false).await?;
            self.chunks.clear();
            self.has_record = false;
        }
        self.state.delete(&Key::new(GROUPS, &self.group), Expect::Anything).await
    }

    async fn save_chunk(&self, id: ChunkId, changes: &[&CommitChange]) -> Result<Option<Item<Chunk>>> {
        let key = Key::new(space(&self.group), format!("{}/{}", id.0, id.1));
        match self.replace_chunk(&key, id.0, self.chunks.get(&id).cloned(), changes).await {
            // An earlier write whose reply was lost has landed after all.
            Err(Error::Conflict) => self.replace_chunk(&key, id.0, self.state.load(&key).await?, changes).await,
            other => other,
        }
    }

    async fn replace_chunk(
        &self,
        key: &Key,
        topic: TopicId,
        old: Option<Item<Chunk>>,
        changes: &[&CommitChange],
    ) -> Result<Option<Item<Chunk>>> {
        let version: Option<Version> = old.as_ref().map(|item| item.version);
        let mut commits = old.map(|item| item.value.commits).unwrap_or_default();
        for ((_, partition), commit) in changes {
            match commit {
                Some(commit) => commits.insert(*partition, commit.clone()),
                None => commits.remove(partition),
            };
        }
        if commits.is_empty() {
            return self.state.delete(key, version.into()).await.map(|()| None);
        }
        let value = Chunk { topic, commits };
        Ok(Some(Item { version: self.state.save(key, &value, version.into()).await?, value }))
    }
}

fn space(group: &str) -> String {
    format!("commits/{group}")
}

fn chunk_of((topic, partition): (TopicId, PartitionId)) -> ChunkId {
    (topic, partition.0 / CHUNK_PARTITIONS)
}

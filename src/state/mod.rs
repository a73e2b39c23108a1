//! Where topics, marks, checkpoints and producer ids are saved: single items, written conditionally.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::stored;

/// How often a read-modify-write is tried against competing writers.
const UPDATE_ATTEMPTS: usize = 10;
const PAGE_ITEMS: usize = 1000;

/// Items are grouped in spaces, and listed by name within one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub space: String,
    pub name: String,
}

impl Key {
    pub fn new(space: impl Into<String>, name: impl Into<String>) -> Self {
        Self { space: space.into(), name: name.into() }
    }
}

/// Names one write of an item. It is random, so that a writer can recognise its own write after a lost reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub i64);

impl Version {
    pub fn random() -> Self {
        Self(fastrand::i64(0..))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item<T = Bytes> {
    pub value: T,
    pub version: Version,
}

/// What must be stored for a write to go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Version(Version),
}

impl From<Option<Version>> for Expect {
    fn from(version: Option<Version>) -> Self {
        version.map_or(Self::Absent, Self::Version)
    }
}

/// A page of a space.
#[derive(Debug, Clone, Copy)]
pub enum Page<'a> {
    /// Up to `limit` items in order of name, starting after the given name.
    After {
        name: Option<&'a str>,
        limit: usize,
    },
    Last,
}

/// Reads are consistent, and a write is durable once it returns.
#[async_trait]
pub trait StateStore: Send + Sync {
    async fn get(&self, key: &Key) -> Result<Option<Item>>;

    /// Fails with [`Error::Conflict`] unless the stored item is as expected.
    async fn put(&self, key: &Key, value: Bytes, expect: Expect) -> Result<Version>;

    /// Deleting an absent item succeeds.
    async fn delete(&self, key: &Key, expect: Expect) -> Result<()>;

    /// A page is short only at the end of the space.
    async fn list(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item)>>;
}

/// A state store that holds typed values.
#[derive(Clone)]
pub struct State(Arc<dyn StateStore>);

impl Deref for State {
    type Target = dyn StateStore;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl State {
    pub fn new(store: Arc<dyn StateStore>) -> Self {
        Self(store)
    }

    pub async fn load<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<Item<T>>> {
        self.get(key).await?.map(Item::decode).transpose()
    }

    pub async fn save(&self, key: &Key, value: &impl Serialize, expect: Expect) -> Result<Version> {
        self.put(key, stored::encode(value), expect).await
    }

    /// Replaces an item by a function of it, atomically. `change` may run more than once.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        mut change: impl FnMut(Option<T>) -> Result<T>,
    ) -> Result<T> {
        for _ in 0..UPDATE_ATTEMPTS {
            let old = self.load::<T>(key).await?;
            let expect = old.as_ref().map(|item| item.version).into();
            let new = change(old.map(|item| item.value))?;
            match self.save(key, &new, expect).await {
                Err(Error::Conflict) => {}
                saved => return saved.map(|_| new),
            }
        }
        Err(Error::Conflict)
    }

    /// Saves `value` unless the item exists, and returns whichever is stored.
    pub async fn save_once<T: Serialize + DeserializeOwned>(&self, key: &Key, value: T) -> Result<T> {
        match self.save(key, &value, Expect::Absent).await {
            Err(Error::Conflict) => self.load(key).await?.map(|item| item.value).ok_or(Error::Conflict),
            saved => saved.map(|_| value),
        }
    }

    pub async fn load_page<T: DeserializeOwned>(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item<T>)>> {
        self.list(space, page).await?.into_iter().map(|(name, item)| Ok((name, item.decode()?))).collect()
    }

    pub async fn load_all<T: DeserializeOwned>(&self, space: &str) -> Result<Vec<(String, Item<T>)>> {
        self.list_all(space).await?.into_iter().map(|(name, item)| Ok((name, item.decode()?))).collect()
    }

    pub async fn list_all(&self, space: &str) -> Result<Vec<(String, Item)>> {
        let mut all: Vec<(String, Item)> = Vec::new();
        loop {
            let name = all.last().map(|(name, _)| name.as_str());
            let page = self.list(space, Page::After { name, limit: PAGE_ITEMS }).await?;
            let is_last = page.len() < PAGE_ITEMS;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Deletes a space's items in order of name, up to the first that `keep` names.
    pub async fn delete_until(&self, space: &str, keep: impl Fn(&str) -> bool) -> Result<()> {
        let mut limit = 2;
        loop {
            let page = self.list(space, Page::After { name: None, limit }).await?;
            let doomed: Vec<Key> =
                page.iter().take_while(|(name, _)| !keep(name)).map(|(name, _)| Key::new(space, name)).collect();
            futures_util::future::try_join_all(doomed.iter().map(|key| self.delete(key, Expect::Anything))).await?;
            if doomed.len() < limit {
                return Ok(());
            }
            limit = 32;
        }
    }
}

impl Item {
    pub fn decode<T: DeserializeOwned>(self) -> Result<Item<T>> {
        Ok(Item { value: stored::decode(&self.value)?, version: self.version })
    }
}

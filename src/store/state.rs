//! The local state store. Changes share the journal's flush, and reach the database at a checkpoint.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;

use super::frame::Change;
use super::{Durability, Store, Ticket};
use crate::error::{Error, Result};
use crate::state::{Expect, Item, Key, Page, StateStore, Version};

/// The items changed lately. They hide what the database holds under the same keys.
#[derive(Default)]
pub(super) struct Overlay(BTreeMap<Key, Slot>);

struct Slot {
    item: Option<Item>,
    /// Saved items stay for one more checkpoint, so that a busy item is never read from the database.
    saved: bool,
}

impl Overlay {
    pub(super) fn set(&mut self, key: Key, item: Option<Item>) {
        self.0.insert(key, Slot { item, saved: false });
    }

    /// Starts a checkpoint: forgets what the last one saved, and returns what this one must.
    pub(super) fn unsaved(&mut self) -> Vec<(Key, Option<Item>)> {
        self.0.retain(|_, slot| !slot.saved);
        self.0.iter().map(|(key, slot)| (key.clone(), slot.item.clone())).collect()
    }

    pub(super) fn mark_saved(&mut self, saved: &[(Key, Option<Item>)]) {
        let version = |item: &Option<Item>| item.as_ref().map(|item| item.version);
        for (key, item) in saved {
            if let Some(slot) = self.0.get_mut(key) {
                slot.saved = version(&slot.item) == version(item);
            }
        }
    }
}

impl Store {
    /// Writes or deletes an item without waiting, so that a caller can order it among appends.
    pub fn change_state(&self, key: &Key, item: Option<Item>, expect: Expect) -> Result<Ticket> {
        self.health()?;
        let mut overlay = self.overlay.lock();
        if expect != Expect::Anything {
            let found = Expect::from(self.look_up(&overlay, key)?.map(|item| item.version));
            if found != expect && !(item.is_none() && found == Expect::Absent) {
                return Err(Error::Conflict);
            }
        }
        let ticket = self.journal.add(|frame| Change::write_state(frame, key, item.as_ref()));
        match overlay.0.get_mut(key) {
            Some(slot) => *slot = Slot { item, saved: false },
            None => overlay.set(key.clone(), item),
        }
        Ok(ticket)
    }

    fn look_up(&self, overlay: &Overlay, key: &Key) -> Result<Option<Item>> {
        overlay.0.get(key).map_or_else(|| self.database.lock().get(key), |slot| Ok(slot.item.clone()))
    }
}

#[async_trait]
impl StateStore for Store {
    async fn get(&self, key: &Key) -> Result<Option<Item>> {
        self.look_up(&self.overlay.lock(), key)
    }

    async fn put(&self, key: &Key, value: Bytes, expect: Expect) -> Result<Version> {
        let version = Version::random();
        let ticket = self.change_state(key, Some(Item { value, version }), expect)?;
        self.settle(ticket, Durability::Flushed).await.map(|()| version)
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<()> {
        self.settle(self.change_state(key, None, expect)?, Durability::Flushed).await
    }

    async fn list(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item)>> {
        let overlay = self.overlay.lock();
        let after = match page {
            Page::After { name, .. } => name,
            Page::Last => None,
        };
        let changed: Vec<_> = (overlay.0.range(Key::new(space, after.unwrap_or_default())..))
            .take_while(|(key, _)| key.space == space)
            .filter(|(key, _)| Some(key.name.as_str()) != after)
            .collect();
        let deleted = changed.iter().filter(|(_, slot)| slot.item.is_none()).count();
        let mut items: BTreeMap<_, _> = self.database.lock().list(space, page, deleted)?.into_iter().collect();
        for (key, slot) in changed {
            match &slot.item {
                Some(item) => items.insert(key.name.clone(), item.clone()),
                None => items.remove(&key.name),
            };
        }
        Ok(match page {
            Page::After { limit, .. } => items.into_iter().take(limit).collect(),
            Page::Last => items.pop_last().into_iter().collect(),
        })
    }
}

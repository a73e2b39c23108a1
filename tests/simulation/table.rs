//! DynamoDB.

use async_trait::async_trait;
use bytes::Bytes;
use shardgate::error::{Error, Result};
use shardgate::state::{Expect, Item, Key, Page, StateStore, Version};

use crate::world::{Link, World};

pub struct Table(pub World, pub usize);

impl Table {
    async fn write(&self, key: &Key, item: Option<Item>, expect: Expect) -> Result<()> {
        let key = key.clone();
        self.0
            .call(self.1, Link::Table, move |facts| {
                let found = Expect::from(facts.table.get(&key).map(|item| item.version));
                match item {
                    _ if expect != Expect::Anything
                        && found != expect
                        && (item.is_some() || found != Expect::Absent) =>
                    {
                        return Err(Error::Conflict);
                    }
                    Some(item) => facts.table.insert(key, item),
                    None => facts.table.remove(&key),
                };
                Ok(())
            })
            .await?
    }
}

#[async_trait]
impl StateStore for Table {
    async fn get(&self, key: &Key) -> Result<Option<Item>> {
        let key = key.clone();
        Ok(self.0.call(self.1, Link::Table, move |facts| facts.table.get(&key).cloned()).await?)
    }

    async fn put(&self, key: &Key, value: Bytes, expect: Expect) -> Result<Version> {
        let version = Version::random();
        self.write(key, Some(Item { value, version }), expect).await.map(|()| version)
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<()> {
        self.write(key, None, expect).await
    }

    async fn list(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item)>> {
        let first = Key::new(space, "");
        let list = self.0.call(self.1, Link::Table, move |facts| {
            let items = facts.table.range(first.clone()..).take_while(|(key, _)| key.space == first.space);
            items.map(|(key, item)| (key.name.clone(), item.clone())).collect::<Vec<_>>()
        });
        let mut items = list.await?.into_iter();
        Ok(match page {
            Page::After { name, limit } => items.filter(|(own, _)| Some(own.as_str()) > name).take(limit).collect(),
            Page::Last => items.next_back().into_iter().collect(),
        })
    }
}

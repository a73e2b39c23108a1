//! The state store in DynamoDB. It uses single-item conditional writes, and no transactions.
//!
//! A value too large for one item is first written in parts, under its version. The item that names
//! them makes the write visible, so a reader sees all of it or none.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{AttributeValue, ReturnValue};
use bytes::Bytes;

use super::table::{Attributes, Table, number, read_number};
use crate::error::{Error, Result};
use crate::state::{Expect, Item, Key, Page, StateStore, Version};

/// DynamoDB allows 400 KB for an item with its keys.
const PART_BYTES: usize = 350_000;

const SPACE: &str = "pk";
const NAME: &str = "sk";
const VERSION: &str = "ver";
const VALUE: &str = "val";
const PARTS: &str = "parts";

/// DynamoDB refuses an empty key, and a group's id may be empty.
const NAME_PREFIX: &str = "/";

pub struct DynamoDb {
    table: Table,
}

impl DynamoDb {
    pub fn new(config: &SdkConfig, table: &str, endpoint: Option<&str>) -> Self {
        Self { table: Table::new(config, table, endpoint) }
    }

    /// Creates the table if it is absent, and waits until it can be used.
    pub async fn ensure_table(&self) -> Result<()> {
        self.table.ensure(&[SPACE, NAME], None).await
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.table.status(&[SPACE, NAME]).await?.is_some())
    }

    async fn put_item(
        &self,
        key: &Key,
        value: Attributes,
        version: Version,
        expect: Expect,
    ) -> Result<Option<Attributes>> {
        let mut item = key_attributes(key);
        item.extend(value.into_iter().chain([(VERSION.into(), number(version.0))]));
        let mut request = self
            .table
            .client
            .put_item()
            .table_name(&self.table.name)
            .set_item(Some(item))
            .return_values(ReturnValue::AllOld);
        // Finding its own version lets the SDK's retry succeed when the first attempt did, unseen.
        request = match expect {
            Expect::Anything => request,
            Expect::Absent => request.condition_expression("attribute_not_exists(ver) OR ver = :new"),
            Expect::Version(old) => request
                .condition_expression("ver = :old OR ver = :new")
                .expression_attribute_values(":old", number(old.0)),
        };
        if expect != Expect::Anything {
            request = request.expression_attribute_values(":new", number(version.0));
        }
        Ok(self.table.name("PutItem", request.send().await)?.attributes)
    }

    async fn delete_item(&self, key: &Key, expect: Expect) -> Result<Option<Attributes>> {
        let request = self.table.client.delete_item().table_name(&self.table.name).set_key(Some(key_attributes(key)));
        let request = match expect {
            Expect::Anything => request,
            Expect::Absent => request.condition_expression("attribute_not_exists(ver)"),
            Expect::Version(old) => request
                .condition_expression("attribute_not_exists(ver) OR ver = :old")
                .expression_attribute_values(":old", number(old.0)),
        };
        Ok(self.table.name("DeleteItem", request.return_values(ReturnValue::AllOld).send().await)?.attributes)
    }

    async fn get_item(&self, key: &Key) -> Result<Option<Attributes>> {
        let request = self.table.client.get_item().table_name(&self.table.name).set_key(Some(key_attributes(key)));
        Ok(self.table.name("GetItem", request.consistent_read(true).send().await)?.item)
    }

    async fn read(&self, mut attributes: Attributes) -> Result<Item> {
        let foreign =
            || Error::Unreadable(format!("DynamoDB table '{}' holds an item that is not shardgate's", self.table.name));
        let version = Version(read_number(&attributes, VERSION).ok_or_else(foreign)?);
        let mut value = take_value(&mut attributes).unwrap_or_default();
        for part in 0..read_number(&attributes, PARTS).unwrap_or(0) {
            // A part is missing only if the item has been replaced meanwhile.
            let mut part = self.get_item(&part_key(version, part)).await?.ok_or(Error::Conflict)?;
            value.extend(take_value(&mut part).ok_or_else(foreign)?);
        }
        Ok(Item { value: value.into(), version })
    }

    /// A part that cannot be deleted wastes space and does no other harm.
    async fn delete_parts(&self, version: Version, parts: i64) {
        for part in 0..parts {
            if let Err(error) = self.delete_item(&part_key(version, part), Expect::Anything).await {
                tracing::warn!("an unused item stays in the state table: {error}");
            }
        }
    }

    async fn delete_parts_of(&self, old: Option<Attributes>, except: Option<Version>) {
        let parts = old.and_then(|old| Some((Version(read_number(&old, VERSION)?), read_number(&old, PARTS)?)));
        if let Some((version, parts)) = parts.filter(|&(version, _)| Some(version) != except) {
            self.delete_parts(version, parts).await;
        }
    }
}

#[async_trait]
impl StateStore for DynamoDb {
    async fn get(&self, key: &Key) -> Result<Option<Item>> {
        match self.get_item(key).await? {
            Some(attributes) => self.read(attributes).await.map(Some),
            None => Ok(None),
        }
    }

    async fn put(&self, key: &Key, value: Bytes, expect: Expect) -> Result<Version> {
        let version = Version::random();
        let holding = |bytes: &[u8]| Attributes::from([(VALUE.into(), AttributeValue::B(Blob::new(bytes)))]);
        let (head, tail) = value.split_at(value.len().min(PART_BYTES));
        let mut item = holding(head);
        for (part, bytes) in (0..).zip(tail.chunks(PART_BYTES)) {
            self.put_item(&part_key(version, part), holding(bytes), version, Expect::Anything).await?;
            item.insert(PARTS.into(), number(part + 1));
        }
        match self.put_item(key, item, version, expect).await {
            Ok(old) => self.delete_parts_of(old, Some(version)).await,
            Err(Error::Conflict) => {
                self.delete_parts(version, tail.len().div_ceil(PART_BYTES) as i64).await;
                return Err(Error::Conflict);
            }
            Err(error) => return Err(error),
        }
        Ok(version)
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<()> {
        self.delete_parts_of(self.delete_item(key, expect).await?, None).await;
        Ok(())
    }

    async fn list(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item)>> {
        let (mut start, limit) = match page {
            Page::After { name, limit } => (name.map(|name| key_attributes(&Key::new(space, name))), limit),
            Page::Last => (None, 1),
        };
        let mut items = Vec::new();
        loop {
            let request = (self.table.client.query().table_name(&self.table.name).consistent_read(true))
                .key_condition_expression("pk = :space")
                .expression_attribute_values(":space", AttributeValue::S(space.into()))
                .scan_index_forward(!matches!(page, Page::Last))
                .set_exclusive_start_key(start)
                .limit((limit - items.len()) as i32);
            let reply = self.table.name("Query", request.send().await)?;
            for attributes in reply.items.unwrap_or_default() {
                let name = attributes.get(NAME).and_then(|name| name.as_s().ok()?.strip_prefix(NAME_PREFIX));
                items.push((name.unwrap_or_default().to_owned(), self.read(attributes).await?));
            }
            start = reply.last_evaluated_key;
            if start.is_none() || items.len() >= limit {
                return Ok(items);
            }
        }
    }
}

fn key_attributes(key: &Key) -> Attributes {
    let name = format!("{NAME_PREFIX}{}", key.name);
    Attributes::from([(SPACE.into(), AttributeValue::S(key.space.clone())), (NAME.into(), AttributeValue::S(name))])
}

fn part_key(version: Version, part: i64) -> Key {
    Key::new(format!("parts/{}", version.0), part.to_string())
}

fn take_value(attributes: &mut Attributes) -> Option<Vec<u8>> {
    match attributes.remove(VALUE)? {
        AttributeValue::B(blob) => Some(blob.into_inner()),
        _ => None,
    }
}

//! A KCL 2 or 3 lease table.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_dynamodb::types::{AttributeValue, GlobalSecondaryIndex, Projection, ProjectionType};

use super::Kind;
use super::table::{Attributes, Table, key_schema, number, read_number};
use crate::checkpoints::{Checkpoint, Lease};
use crate::error::{Error, Result};
use crate::types::ShardId;

const KEY: &str = "leaseKey";
const OWNER: &str = "leaseOwner";
const COUNTER: &str = "leaseCounter";
const CHECKPOINT: &str = "checkpoint";
const SUB_SEQUENCE: &str = "checkpointSubSequenceNumber";
const OWNER_INDEX: &str = "LeaseOwnerToLeaseKeyIndex";

/// A worker renews its leases about every 3.3 s. A killed one leaves its name on them.
const WATCH_POLLS: u32 = 8;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct LeaseTable(Table);

/// The leases as they were found, by shard.
pub type Rows = BTreeMap<ShardId, Row>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    checkpoint: String,
    sub_sequence: u64,
    counter: i64,
    has_owner: bool,
}

impl LeaseTable {
    pub fn new(config: &SdkConfig, name: &str, endpoint: Option<&str>) -> Self {
        Self(Table::new(config, name, endpoint))
    }

    /// None if there is no such table.
    pub async fn rows(&self) -> Result<Option<Rows>> {
        let (table, mut rows) = (&self.0, Rows::new());
        let mut items =
            table.client.scan().table_name(&table.name).consistent_read(true).into_paginator().items().send();
        while let Some(item) = items.next().await {
            match table.name("Scan", item) {
                Err(error) if error.kind == Kind::NotFound => return Ok(None),
                item => rows.extend(self.read_row(&item?)?),
            }
        }
        Ok(Some(rows))
    }

    /// Like [`Self::rows`], but fails if a worker is renewing its leases.
    pub async fn rows_at_rest(&self) -> Result<Option<Rows>> {
        let rows = self.rows().await?;
        let has_owner = rows.iter().flatten().any(|(_, row)| row.has_owner);
        for _ in 0..if has_owner { WATCH_POLLS } else { 0 } {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.rows().await? != rows {
                return Err(self.running());
            }
        }
        Ok(rows)
    }

    pub fn checkpoints(&self, rows: &Rows) -> Result<BTreeMap<ShardId, Checkpoint>> {
        let read = |(&shard, row): (&ShardId, &Row)| match Checkpoint::from_kcl(&row.checkpoint, row.sub_sequence) {
            Some(checkpoint) => Ok((shard, checkpoint)),
            None => Err(Error::Refused(format!(
                "{shard} is at {}, which names no record: let KCL checkpoint it first",
                row.checkpoint
            ))),
        };
        rows.iter().map(read).collect()
    }

    /// Makes `leases` the table's only leases, provided that it still holds `found`. Creates the table if need be.
    pub async fn replace(&self, found: Option<Rows>, leases: &[Lease]) -> Result<()> {
        let table = &self.0;
        let index = GlobalSecondaryIndex::builder()
            .index_name(OWNER_INDEX)
            .set_key_schema(Some(key_schema(&[OWNER, KEY])))
            .projection(Projection::builder().projection_type(ProjectionType::KeysOnly).build());
        table.ensure(&[KEY], Some(index.build().expect("complete"))).await?;
        let found = found.unwrap_or_default();
        for lease in leases {
            let counter = found.get(&lease.shard).map(|row| row.counter);
            let request = table
                .client
                .put_item()
                .table_name(&table.name)
                .set_item(Some(row_of(lease, counter.map_or(0, |c| c + 1))));
            let request = match counter {
                Some(counter) => request
                    .condition_expression("leaseCounter = :seen")
                    .expression_attribute_values(":seen", number(counter)),
                None => request.condition_expression("attribute_not_exists(leaseKey)"),
            };
            match table.name("PutItem", request.send().await) {
                Err(error) if error.kind == Kind::ConditionFailed => return Err(self.running()),
                put => drop(put?),
            }
        }
        // A lease left from an earlier run would let KCL skip a shard that the group has not reached.
        for shard in found.keys().filter(|&&shard| leases.iter().all(|lease| lease.shard != shard)) {
            let request = table.client.delete_item().table_name(&table.name).key(KEY, text(shard));
            table.name("DeleteItem", request.send().await)?;
        }
        Ok(())
    }

    /// None for the rows that KCL 3 keeps beside its leases.
    fn read_row(&self, item: &Attributes) -> Result<Option<(ShardId, Row)>> {
        let read = |name: &str| item.get(name).and_then(|value| value.as_s().ok());
        if read("entityType").is_some_and(|kind| kind != "LEASE") {
            return Ok(None);
        }
        let Some((shard, checkpoint)) = read(KEY).and_then(|key| ShardId::parse(key)).zip(read(CHECKPOINT)) else {
            return Err(Error::Refused(format!(
                "'{}' is not the lease table of a KCL application that reads one stream",
                self.0.name
            )));
        };
        let (sub_sequence, counter) =
            (read_number(item, SUB_SEQUENCE).unwrap_or(0), read_number(item, COUNTER).unwrap_or(0));
        Ok(Some((
            shard,
            Row {
                checkpoint: checkpoint.clone(),
                sub_sequence: sub_sequence as u64,
                counter,
                has_owner: read(OWNER).is_some(),
            },
        )))
    }

    fn running(&self) -> Error {
        Error::Refused(format!("the KCL application of table '{}' is running: stop it first", self.0.name))
    }
}

fn row_of(lease: &Lease, counter: i64) -> Attributes {
    let (checkpoint, sub_sequence) = lease.checkpoint.as_kcl();
    let parents =
        (!lease.parents.is_empty()).then(|| AttributeValue::Ss(lease.parents.iter().map(ShardId::to_string).collect()));
    let attributes = [
        (KEY, text(lease.shard)),
        (CHECKPOINT, text(checkpoint)),
        (SUB_SEQUENCE, number(sub_sequence as i64)),
        (COUNTER, number(counter)),
        ("ownerSwitchesSinceCheckpoint", number(0)),
        ("startingHashKey", text(lease.keys.first)),
        ("endingHashKey", text(lease.keys.last)),
    ];
    attributes
        .into_iter()
        .chain(parents.map(|parents| ("parentShardId", parents)))
        .map(|(name, value)| (name.into(), value))
        .collect()
}

fn text(value: impl ToString) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

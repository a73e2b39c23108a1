//! Watches the lease tables of KCL applications.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Broker;
use super::row::{ALL_PARTITIONS, Row, Unknown};
use crate::aws::leases::LeaseTable;
use crate::checkpoints::{Checkpoint, ConsumerKind, Offsets};
use crate::cluster::Slot;
use crate::error::{Error, Result};
use crate::trouble::Trouble;
use crate::types::{ShardId, Timestamp, TopicId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KclConfig {
    pub table: String,
    pub topic: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub interval: Duration,
}

pub struct Application {
    pub name: Arc<str>,
    pub topic: String,
    table: LeaseTable,
    interval: Duration,
    standing: Mutex<Standing>,
}

/// What the last look at the lease table gave.
#[derive(Debug, Clone)]
pub enum Standing {
    Offsets(TopicId, Offsets),
    /// Without a gateway: by shard, when its oldest unread record arrived, if it has one.
    Arrivals {
        shards: Vec<(ShardId, Result<Option<Timestamp>, Unknown>)>,
        retention: Duration,
    },
    Unknown(Unknown),
}

impl Application {
    pub fn new(config: &KclConfig, table: LeaseTable) -> Arc<Self> {
        let standing = Mutex::new(Standing::Unknown(Unknown::Reading));
        Arc::new(Self {
            name: config.table.as_str().into(),
            topic: config.topic.clone(),
            table,
            interval: config.interval,
            standing,
        })
    }

    pub fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    pub(super) fn is_watched_by(&self, broker: &Broker) -> bool {
        broker.cluster.tenure(Slot::of(&self.name)).is_some()
    }

    pub async fn keep_translating(self: Arc<Self>, broker: Arc<Broker>) {
        let translate = async |checkpoints| {
            let topic = broker
                .topics
                .catalog
                .get(&self.topic)
                .ok_or_else(|| Error::Unavailable(format!("there is no topic '{}'", self.topic)))?;
            Ok(Standing::Offsets(topic.id, topic.store.offsets_after(&checkpoints).await?))
        };
        let trouble = Trouble::default();
        loop {
            if !self.is_watched_by(&broker) {
                *self.standing.lock() = Standing::Unknown(Unknown::Reading);
                broker.cluster.await_change(Slot::of(&self.name), None).await;
            }
            self.look(&trouble, &translate).await;
        }
    }

    /// Reads the table, has `interpret` say what its checkpoints mean, and waits for the next turn.
    pub(super) async fn look<F>(&self, trouble: &Trouble, interpret: impl FnOnce(BTreeMap<ShardId, Checkpoint>) -> F)
    where
        F: Future<Output = Result<Standing>>,
    {
        let standing = async {
            match self.table.rows().await?.filter(|rows| !rows.is_empty()) {
                Some(rows) => interpret(self.table.checkpoints(&rows)?).await,
                None => Ok(Standing::Unknown(Unknown::NoCommit)),
            }
        };
        let (standing, subject) = (standing.await, format!("KCL application '{}'", self.name));
        match &standing {
            Ok(_) => trouble.clear(&subject),
            Err(error) => trouble.report(&subject, error),
        }
        *self.standing.lock() = standing.unwrap_or(Standing::Unknown(Unknown::Unreachable));
        tokio::time::sleep(self.interval).await;
    }

    /// The rows of an application whose topic's partitions are not known.
    pub(super) fn rows(&self, standing: Standing, now: Timestamp) -> Vec<Row> {
        let row = |partition: String, why| {
            Row::unknown(self.name.clone(), ConsumerKind::Kcl, self.topic.as_str().into(), partition, why)
        };
        let Standing::Arrivals { shards, retention } = standing else {
            return vec![row(
                ALL_PARTITIONS.into(),
                if let Standing::Unknown(why) = standing { why } else { Unknown::Reading },
            )];
        };
        let dated = |(shard, arrival): (ShardId, Result<Option<Timestamp>, Unknown>)| {
            let mut row = row(shard.to_string(), arrival.err().unwrap_or(Unknown::Reading));
            arrival.into_iter().for_each(|arrival| row.date(arrival, now, Some(retention)));
            row
        };
        shards.into_iter().map(dated).collect()
    }
}

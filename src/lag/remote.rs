//! Lag in a cluster. A consumer's coordinator knows its positions, and each partition's leader what lies after them.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Arc, BTreeMap, Broker, Duration, Lag, Row, Unknown};
use crate::blocking;
use crate::cluster::{Call, NodeId};
use crate::error::Result;
use crate::topics::Topic;
use crate::types::PartitionId;

/// A gateway that takes longer leaves its rows flagged as unknown, so that a scrape still ends in time.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Measure {
    asker: NodeId,
    rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct OwnRows;

impl Call for Measure {
    const NAME: &'static str = "measure-lag";
    type Reply = Vec<Row>;
}

impl Call for OwnRows {
    const NAME: &'static str = "own-lag";
    type Reply = Vec<Row>;
}

impl Lag {
    pub(super) fn answer_gateways(self: &Arc<Self>) {
        if let Some(broker) = &self.broker {
            broker
                .cluster
                .answer(self, |lag: Arc<Self>, call| async move { blocking::run(move || lag.measure(call)).await });
            broker.cluster.answer(self, |lag: Arc<Self>, OwnRows| async move { lag.own_rows().await });
        }
    }

    pub(super) async fn rows_of_all(&self, broker: &Broker) -> Result<Vec<Row>> {
        Ok(broker.cluster.call_all(&OwnRows).await?.concat())
    }

    /// Fills in the rows of partitions that other gateways lead.
    pub(super) async fn ask_leaders(&self, rows: &mut [Row]) {
        let Some((broker, asker)) = self.broker.as_ref().and_then(|broker| Some((broker, broker.cluster.node()?)))
        else {
            return;
        };
        let (view, mut by_leader) = (broker.cluster.view(), BTreeMap::<NodeId, Vec<&mut Row>>::new());
        for row in rows.iter_mut().filter(|row| row.offset.is_some() && row.unknown == Some(Unknown::CatchingUp)) {
            let leader = place_of(broker, row).and_then(|(topic, partition)| topic.leader(partition, &broker.cluster));
            if let Some(leader) = leader.filter(|&leader| leader != asker) {
                by_leader.entry(leader).or_default().push(row);
            }
        }
        let ask = async |(leader, rows): (NodeId, Vec<&mut Row>)| {
            let call = Measure { asker, rows: rows.iter().map(|row| Row::clone(row)).collect() };
            match timeout(PATIENCE, broker.cluster.call(&view, leader, &call)).await {
                Ok(Ok(measured)) => rows.into_iter().zip(measured).for_each(|(row, measured)| *row = measured),
                _ => rows.into_iter().for_each(|row| row.unknown = Some(Unknown::Unreachable)),
            }
        };
        let asks: Vec<_> = by_leader.into_iter().map(ask).collect();
        join_all(asks).await;
    }

    fn measure(&self, Measure { asker, rows }: Measure) -> Vec<Row> {
        self.snapshot(Some(asker), |snapshot| {
            for mut row in rows {
                if let Some((topic, partition)) = self.broker.as_ref().and_then(|broker| place_of(broker, &row)) {
                    snapshot.measure(&mut row, &topic, partition, topic.store.retention());
                }
                snapshot.rows.push(row);
            }
        })
    }
}

fn place_of(broker: &Broker, row: &Row) -> Option<(Arc<Topic>, PartitionId)> {
    let topic = broker.topics.catalog.get(&row.topic)?;
    topic.partition(row.partition.parse().ok()?).ok().map(|partition| (topic, partition))
}

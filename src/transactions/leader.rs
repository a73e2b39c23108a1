//! A partition's side of a transaction: no batch of it may take its place behind its marker.
//!
//! If the leader is the coordinator too, a batch takes its place under the record's lock. Otherwise the leader asks
//! once for a permit, and the marker ends that.

use dashmap::mapref::entry::Entry as Place;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Arc, Decision, Duration, Producer, Protocol, Record, Result, TopicPartition, TransactionError, Transactions,
};
use crate::batch::Batch;
use crate::cluster::{Call, Slot};
use crate::error::Error;
use crate::store::Durability;
use crate::topics::{Leadership, Pipeline, Topic, WriteOptions};

const MARKER_TIMEOUT: Duration = Duration::from_secs(15);
const PERMIT_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Permit {
    id: String,
    epoch: i16,
    /// Under a later one, a marker may have come through another gateway.
    leadership: Leadership,
    /// Tells this request from one that a marker ended.
    ticket: u64,
    asked_at: Instant,
    is_granted: bool,
}

/// Checks that partitions are in an open transaction. Under the second protocol, it adds them.
#[derive(Serialize, Deserialize)]
struct Admit {
    id: String,
    producer: Producer,
    protocol: Protocol,
    partitions: Vec<TopicPartition>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WriteMarker {
    pub(super) partition: TopicPartition,
    pub(super) producer: Producer,
    pub(super) decision: Decision,
}

/// Aborts the transaction that a producer has open in a partition. The reply says whether the gateway had it.
#[derive(Serialize, Deserialize)]
struct Abandon(Producer, TopicPartition);

impl Call for Admit {
    const NAME: &'static str = "admit-partitions";
    type Reply = Result<()>;
}

impl Call for WriteMarker {
    const NAME: &'static str = "write-marker";
    type Reply = Result<()>;
}

impl Call for Abandon {
    const NAME: &'static str = "abandon-transaction";
    type Reply = Result<bool>;
}

impl Transactions {
    /// Runs `write` only if the partition is in the producer's open transaction, which cannot end meanwhile.
    pub fn while_open<T>(
        &self,
        id: &str,
        producer: Producer,
        partition: TopicPartition,
        write: impl FnOnce() -> T,
    ) -> Result<T> {
        if self.cluster().tenure(Slot::of(id)).is_some() {
            let entry = self.find(id)?;
            let record = entry.record.lock();
            return record
                .as_ref()
                .ok_or(TransactionError::UnknownProducer)?
                .check_write(producer, partition)
                .map(|()| write());
        }
        let leadership = self.leadership(partition)?;
        let holds = |permit: &Permit| {
            permit.is_granted && (&*permit.id, permit.epoch, permit.leadership) == (id, producer.epoch, leadership)
        };
        let permit = self.permits.get(&(producer.id, partition)).filter(|permit| holds(permit));
        permit.map(|_held| write()).ok_or(TransactionError::Busy)
    }

    /// Does what is needed for [`Self::while_open`] to let the producer write to these partitions.
    pub async fn admit(
        &self,
        id: &str,
        producer: Producer,
        protocol: Protocol,
        partitions: Vec<TopicPartition>,
    ) -> Result<()> {
        let mut asked = Vec::new();
        for &partition in partitions.iter().filter(|_| self.cluster().other_holder(Slot::of(id)).is_some()) {
            let Ok(leadership) = self.leadership(partition) else { continue };
            let (ticket, asked_at) = (fastrand::u64(..), Instant::now());
            let permit =
                Permit { id: id.into(), epoch: producer.epoch, leadership, ticket, asked_at, is_granted: false };
            self.permits.insert((producer.id, partition), permit);
            asked.push((partition, ticket));
        }
        let outcome = self.ask_coordinator(id, &Admit { id: id.into(), producer, protocol, partitions }).await;
        for (partition, ticket) in asked {
            match self.permits.entry((producer.id, partition)) {
                Place::Occupied(mut permit) if permit.get().ticket == ticket && outcome.is_ok() => {
                    permit.get_mut().is_granted = true
                }
                Place::Occupied(permit) if permit.get().ticket == ticket => drop(permit.remove()),
                _ => {}
            }
        }
        outcome
    }

    /// An operator's abort. A transaction that a coordinator knows is aborted whole, and any other in this partition.
    pub async fn abort(&self, producer: Producer, partition: TopicPartition) -> Result<()> {
        let replies = self.cluster().call_all(&Abandon(producer, partition)).await?;
        match replies.into_iter().collect::<Result<Vec<_>>>()?.contains(&true) {
            true => Ok(()),
            false => self.write_marker(WriteMarker { partition, producer, decision: Decision::Abort }).await,
        }
    }

    pub(super) fn answer_leaders(self: &Arc<Self>) {
        self.cluster().answer(self, |this: Arc<Self>, admit| async move { this.grant(admit).await });
        self.cluster().answer(self, |this: Arc<Self>, marker| async move { this.write_marker(marker).await });
        self.cluster().answer(self, |this: Arc<Self>, abandon| async move { this.abandon(abandon).await });
    }

    /// A permit that is gone is simply asked for again.
    pub(super) fn forget_old_permits(&self) {
        self.permits.retain(|_, permit| permit.asked_at.elapsed() < PERMIT_LIFETIME);
    }

    async fn grant(self: &Arc<Self>, Admit { id, producer, protocol, partitions }: Admit) -> Result<()> {
        match protocol {
            Protocol::Second => self.add_partitions(&id, producer, partitions).await,
            Protocol::First => {
                let check =
                    move |record: &mut Record| partitions.iter().try_for_each(|&p| record.check_write(producer, p));
                self.step(&id, check).await.map(drop)
            }
        }
    }

    async fn abandon(self: &Arc<Self>, Abandon(producer, partition): Abandon) -> Result<bool> {
        self.parts.holdings.check_loaded()?;
        let is_holder =
            move |record: &Record| record.producer.id == producer.id && record.partitions.contains(&partition);
        let holder =
            self.unsettled_ids().into_iter().find(|id| self.describe(id).is_some_and(|record| is_holder(&record)));
        let Some(id) = holder else { return Ok(false) };
        let abandon = move |record: &mut Record| {
            if is_holder(record) {
                record.handle_abandon();
            }
            Ok(())
        };
        self.step(&id, abandon).await.map(|_| true)
    }

    /// The marker goes the way of any batch, and so lands behind all that the transaction has written.
    async fn write_marker(&self, WriteMarker { partition, producer, decision }: WriteMarker) -> Result<()> {
        let (topic, leadership) = (self.topic(partition)?, self.leadership(partition)?);
        self.permits.remove(&(producer.id, partition));
        let marker = Batch::marker(producer.id, producer.epoch, decision, self.parts.clock.now());
        let deadline = Instant::now() + MARKER_TIMEOUT;
        let options = WriteOptions { durability: Durability::Flushed, deadline, pipeline: Pipeline::default() };
        topic
            .store
            .write(partition.1, marker.validate(0).expect("a marker is valid"), &options)?
            .wait(&options)
            .await?;
        // A new leader may have granted itself a permit that this marker did not end.
        self.cluster().read_view().await?;
        Ok((self.leadership(partition)? == leadership).then_some(()).ok_or(Error::Elsewhere)?)
    }

    fn topic(&self, (topic, partition): TopicPartition) -> Result<Arc<Topic>, Error> {
        self.parts
            .topics
            .catalog
            .get_by_id(topic)
            .filter(|topic| partition.0 < topic.partitions)
            .ok_or(Error::Elsewhere)
    }

    fn leadership(&self, partition: TopicPartition) -> Result<Leadership, Error> {
        self.topic(partition)?.store.leadership(partition.1)
    }
}

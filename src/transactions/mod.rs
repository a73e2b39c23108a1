//! The transaction coordinator.
//!
//! A partition is saved as part of a transaction before anything is written to it, and the decision before any
//! marker. A transaction's end is acknowledged once its markers and commits are durable too.

mod error;
mod leader;
mod offsets;
mod record;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dashmap::{DashMap, DashSet};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

pub use self::error::TransactionError;
pub use self::offsets::Stage;
pub use self::record::{Phase, Producer, Protocol, Record};
use self::turn::{Entry, Turn};
use crate::batch::Decision;
use crate::clock::Clock;
use crate::cluster::{Call, Cluster, Holding, Holdings, Slot, Tenant};
use crate::error::Error;
use crate::groups::{Commits, TopicPartition};
use crate::producer_ids::ProducerIds;
use crate::state::Item;
use crate::tasks::Tasks;
use crate::topics::Topics;
use crate::trouble::Trouble;

const SPACE: &str = "transactions";

/// Kafka's default `transaction.max.timeout.ms` and `transactional.id.expiration.ms`.
pub const MAX_TIMEOUT: Duration = Duration::from_mins(15);
pub const ID_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// DynamoDB allows 1,024 bytes in the key that holds an id.
const MAX_ID_BYTES: usize = 1000;
/// Flink takes a new id for each checkpoint, so past half of this the ids that have rested longest expire early.
const MAX_IDS: usize = 500_000;

const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Past this a client is told to ask again, before its own request times out.
const PATIENCE: Duration = Duration::from_secs(10);

type Result<T, E = TransactionError> = std::result::Result<T, E>;

/// What the coordinator is built from.
pub struct Parts {
    pub holdings: Holdings,
    pub topics: Arc<Topics>,
    pub producer_ids: Arc<ProducerIds>,
    pub clock: Clock,
    pub tasks: Tasks,
}

pub struct Transactions {
    parts: Parts,
    table: DashMap<String, Arc<Entry>>,
    /// The ids whose transaction is, or may be, open.
    unsettled: DashSet<String>,
    trouble: Trouble,
    /// As a leader, what other gateways have said of their open transactions.
    permits: DashMap<(i64, TopicPartition), leader::Permit>,
}

impl Transactions {
    pub async fn load(parts: Parts) -> Result<Arc<Self>, Error> {
        let (table, unsettled, trouble, permits) = Default::default();
        let this = Arc::new(Self { parts, table, unsettled, trouble, permits });
        this.answer_leaders();
        this.answer_groups();
        Holdings::start(&this).await?;
        this.parts.tasks.spawn(this.clone().keep_settling());
        this.parts.tasks.spawn(this.clone().keep_expiring());
        Ok(this)
    }

    /// Gives the id's next producer its epoch, once the last one's transaction is over.
    pub async fn init(self: &Arc<Self>, id: &str, was: Option<Producer>, timeout: Duration) -> Result<Producer> {
        check_id(id)?;
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(TransactionError::InvalidTimeout);
        }
        if self.table.len() >= MAX_IDS && !self.table.contains_key(id) {
            return Err(Error::Unavailable(format!("there are {MAX_IDS} transactional ids already")).into());
        }
        let holding = self.parts.holdings.of(id)?;
        self.table.entry(id.into()).or_insert_with(|| Entry::new(holding));
        self.in_turn(id, async move |mut turn| {
            if turn.record().is_err() {
                let parts = &turn.owner.parts;
                let first = Record::new(parts.producer_ids.next().await?, timeout, parts.clock.now());
                return turn.save(first.clone()).await.map(|()| first.producer);
            }
            loop {
                let record = turn.change(|record| record.handle_init(was, timeout)).await?;
                if record.phase == Phase::Empty {
                    return Ok(record.producer);
                }
            }
        })
        .await
    }

    pub async fn add_partitions(
        self: &Arc<Self>,
        id: &str,
        producer: Producer,
        partitions: Vec<TopicPartition>,
    ) -> Result<()> {
        let now = self.parts.clock.now();
        self.step(id, move |record| record.handle_add_partitions(producer, &partitions, now)).await.map(drop)
    }

    pub async fn add_group(self: &Arc<Self>, id: &str, producer: Producer, group: &str) -> Result<()> {
        let (group, now) = (group.to_owned(), self.parts.clock.now());
        self.step(id, move |record| record.handle_add_group(producer, &group, now)).await.map(drop)
    }

    /// Returns who the producer is from now on.
    pub async fn end(
        self: &Arc<Self>,
        id: &str,
        producer: Producer,
        decision: Decision,
        protocol: Protocol,
    ) -> Result<Producer> {
        let now = self.parts.clock.now();
        Ok(self.step(id, move |record| record.handle_end(producer, decision, protocol, now)).await?.producer)
    }

    /// Refuses unless this gateway is the id's coordinator.
    pub fn check_coordinator(&self, id: &str) -> Result<()> {
        Ok(self.parts.holdings.of(id).map(drop)?)
    }

    pub fn describe(&self, id: &str) -> Option<Record> {
        self.find(id).ok()?.record.lock().clone()
    }

    /// What `pick` makes of each id and its record.
    pub fn list<T>(&self, pick: impl Fn(&str, &Record) -> Option<T>) -> Vec<T> {
        self.table.iter().filter_map(|entry| pick(entry.key(), entry.record.lock().as_ref()?)).collect()
    }

    /// Aborts transactions that have timed out, and finishes those that a crash or a failure left undone.
    async fn keep_settling(self: Arc<Self>) {
        loop {
            for id in self.unsettled_ids() {
                let Ok(entry) = self.find(&id) else { continue };
                let Ok(driver) = entry.driver.clone().try_lock_owned() else { continue };
                let (mut turn, now) = (Turn { owner: self.clone(), id, entry, driver }, self.parts.clock.now());
                turn.entry.holding.tasks.clone().spawn(async move {
                    if turn.catch_up().await.is_err() {
                        return;
                    }
                    if turn.record().ok().is_none_or(|record| !record.phase.is_open()) {
                        turn.owner.unsettled.remove(&turn.id);
                    } else if turn.record().is_ok_and(|record| record.is_overdue(now)) {
                        tracing::info!("transaction '{}' has timed out, and is aborted", turn.id.escape_debug());
                        let abandon = |record: &mut Record| {
                            record.handle_abandon();
                            Ok(())
                        };
                        // After a failure it is still unsettled.
                        let _ = turn.change(abandon).await;
                    }
                });
            }
            sleep(TIMEOUT_CHECK_INTERVAL).await;
        }
    }

    async fn keep_expiring(self: Arc<Self>) {
        loop {
            sleep(EXPIRY_CHECK_INTERVAL).await;
            self.forget_old_permits();
            let mut resting =
                self.list(|id, record| (!record.phase.is_open()).then(|| (record.changed, id.to_owned())));
            resting.sort_unstable();
            let too_old = resting.partition_point(|&(changed, _)| self.parts.clock.now().since(changed) > ID_LIFETIME);
            resting.truncate(too_old.max(resting.len().saturating_sub(MAX_IDS / 2)));
            for (changed, id) in resting {
                let expire = async move |mut turn: Turn| match turn.record()?.changed == changed {
                    true => turn.delete().await,
                    false => Ok(()),
                };
                if let Err(error) = self.in_turn(&id, expire).await {
                    tracing::warn!("cannot remove an expired transactional id: {error}");
                    break;
                }
            }
        }
    }

    fn cluster(&self) -> &Cluster {
        &self.parts.holdings.cluster
    }

    /// Calls the gateway that coordinates a transactional id.
    async fn ask_coordinator<T, C: Call<Reply = Result<T>>>(&self, id: &str, call: &C) -> Result<T> {
        let view = self.cluster().view();
        let (node, _) = view.lease(Slot::of(id)).ok_or(Error::Elsewhere)?;
        self.cluster().call(&view, node, call).await?
    }

    fn unsettled_ids(&self) -> Vec<String> {
        self.unsettled.iter().map(|id| id.clone()).collect()
    }

    fn find(&self, id: &str) -> Result<Arc<Entry>> {
        check_id(id)?;
        self.check_coordinator(id)?;
        self.table.get(id).map(|entry| entry.clone()).ok_or(TransactionError::UnknownProducer)
    }

    async fn step(
        self: &Arc<Self>,
        id: &str,
        step: impl FnOnce(&mut Record) -> Result<()> + Send + 'static,
    ) -> Result<Record> {
        self.in_turn(id, async |mut turn| turn.change(step).await).await
    }

    /// Once `work` has its turn it runs to its end, even if the caller stops waiting.
    async fn in_turn<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        id: &str,
        work: impl FnOnce(Turn) -> F + Send + 'static,
    ) -> Result<T> {
        let entry = self.find(id)?;
        let outcome = async {
            let driver = Some(entry.driver.clone().lock_owned().await).filter(|driver| !driver.is_retired)?;
            let (mut turn, (answer, outcome)) =
                (Turn { owner: self.clone(), id: id.into(), entry, driver }, oneshot::channel());
            turn.entry.holding.tasks.clone().spawn(async move {
                let outcome = async {
                    turn.catch_up().await?;
                    // Even an answer that saves nothing must not come from a coordinator that has been replaced.
                    let (holding, version) = (turn.entry.holding.clone(), turn.driver.version);
                    let (entry, outcome) = (turn.entry.clone(), work(turn).await);
                    if entry.driver.try_lock().ok().is_none_or(|driver| driver.version == version) {
                        holding.confirm().await?;
                    }
                    outcome
                };
                drop(answer.send(outcome.await));
            });
            outcome.await.ok()
        };
        timeout(PATIENCE, outcome).await.ok().flatten().unwrap_or(Err(TransactionError::Busy))
    }
}

#[async_trait]
impl Tenant for Transactions {
    const SPACE: &'static str = SPACE;

    fn holdings(&self) -> &Holdings {
        &self.parts.holdings
    }

    fn evict(&self, is_lost: &dyn Fn(&str) -> bool) {
        self.table.retain(|id, _| !is_lost(id));
        self.unsettled.retain(|id| !is_lost(id));
    }

    async fn restore(self: Arc<Self>, id: String, item: Item, holding: Arc<Holding>) -> Result<(), Error> {
        let entry = Entry::new(holding);
        self.table.insert(id.clone(), entry.clone());
        Turn { driver: entry.driver.clone().lock_owned().await, owner: self, id, entry }.adopt(Some(item.decode()?));
        Ok(())
    }
}

fn check_id(id: &str) -> Result<()> {
    (1..=MAX_ID_BYTES).contains(&id.len()).then_some(()).ok_or(TransactionError::InvalidId)
}

//! One mirrored topic: making it at the target, and watching the source's ends for its lanes.

use std::collections::{BTreeSet, hash_map};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::sleep;
use uuid::Uuid;

use super::lane::Lane;
use super::ledger::{Origin, Subject};
use super::{Mirror, refusal};
use crate::kafka::client::{ClientError, Listed, Position, Result};
use crate::meters::Tally;
use crate::tasks::Tasks;
use crate::trouble::Trouble;
use crate::types::Offset;

const BUSY_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Mirrored {
    pub name: String,
    pub source_id: Uuid,
    pub target_id: Uuid,
    pub max_batch_bytes: usize,
    pub upstream: Mutex<BTreeSet<Origin>>,
    pub lanes: RwLock<Vec<Arc<Lane>>>,
    pub copied_records: Tally,
    pub copied_bytes: Tally,
    pub trouble: Trouble,
    pub tasks: Tasks,
}

impl Mirrored {
    pub async fn start(mirror: &Arc<Mirror>, source: &Listed) -> Result<Arc<Self>> {
        let name = &source.name;
        if mirror.to.topic(name).await?.is_none() {
            mirror.to.create(name, source.partitions, &mirror.from.configs(name).await?.portable()).await?;
            tracing::info!("topic '{name}' has been created at the target");
        }
        let (target, configs) = (target_of(mirror, name).await?, mirror.to.configs(name).await?.all);
        if configs.get("message.timestamp.type").is_some_and(|kind| kind == "LogAppendTime") {
            tracing::warn!("topic '{name}' has LogAppendTime at the target, so its copies get new timestamps");
        }
        let this = Arc::new(Self {
            name: name.clone(),
            source_id: source.id,
            target_id: target.id,
            max_batch_bytes: configs.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(1 << 20),
            upstream: Mutex::default(),
            lanes: RwLock::default(),
            copied_records: Tally::default(),
            copied_bytes: Tally::default(),
            trouble: Trouble::default(),
            tasks: mirror.tasks.child(),
        });
        this.tasks.spawn(this.clone().keep_watching(mirror.clone()));
        Ok(this)
    }

    /// Gives each of the source's partitions a lane.
    pub async fn widen(self: &Arc<Self>, mirror: &Arc<Mirror>, partitions: i32) -> Result<()> {
        let known = self.lanes.read().len() as i32;
        if known < partitions && target_of(mirror, &self.name).await?.partitions < partitions {
            mirror.to.grow(&self.name, partitions).await?;
        }
        for partition in known..partitions {
            let subject =
                Subject { origin: mirror.origin, topic: self.name.clone(), target_id: self.target_id, partition };
            let book = match mirror.own_books.lock().entry(subject.clone()) {
                hash_map::Entry::Occupied(saved) if saved.get().1.source_id != self.source_id => {
                    return Err(recreated());
                }
                hash_map::Entry::Occupied(saved) => saved.remove().0,
                hash_map::Entry::Vacant(_) => Default::default(),
            };
            let lane = Arc::new(Lane::new(subject, book));
            self.tasks.spawn(lane.clone().run(mirror.clone(), self.clone()));
            self.lanes.write().push(lane);
        }
        Ok(())
    }

    /// Returns whether any end has moved.
    pub async fn look_at_ends(&self, mirror: &Mirror) -> Result<bool> {
        let lanes = self.lanes.read().clone();
        let ends = mirror.from.offsets(&self.name, 0..lanes.len() as i32, Position::Stable).await?;
        let raise = |(lane, end): (&Arc<Lane>, Option<Offset>)| {
            lane.end.send_if_modified(|known| std::mem::replace(known, end.unwrap_or_default().max(*known)) < *known)
        };
        Ok(lanes.iter().zip(ends).map(raise).filter(|&has_moved| has_moved).count() > 0)
    }

    async fn keep_watching(self: Arc<Self>, mirror: Arc<Mirror>) {
        let mut interval = BUSY_INTERVAL;
        loop {
            sleep(interval).await;
            let has_moved = self.look_at_ends(&mirror).await;
            match &has_moved {
                Ok(_) => self.trouble.clear(&self.name),
                Err(error) => self.trouble.report(&self.name, &error.clone().into()),
            }
            interval = if has_moved.unwrap_or(false) { BUSY_INTERVAL } else { IDLE_INTERVAL.min(interval * 2) };
        }
    }
}

pub fn recreated() -> ClientError {
    refusal("the topic has been made anew at the source: delete it at the target to copy it afresh")
}

async fn target_of(mirror: &Mirror, name: &str) -> Result<Listed> {
    mirror.to.topic(name).await?.ok_or_else(|| ClientError::Lost("the target does not list the topic yet".into()))
}

//! What the gateways share: the true time, AWS, and the ways in which a call to it can go wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use shardgate::aws::{AwsError, Kind};
use shardgate::state::{Item, Key};
use shardgate::types::Timestamp;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::gateway::Door;
use crate::kinesis::StreamState;

pub const STEP_MS: i64 = 25;
const BEGINNING: i64 = 1_800_000_000_000;

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<Facts>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Table,
    Kinesis,
    Peers,
}

type Effect = Box<dyn FnOnce(&mut Facts) + Send>;

#[derive(Default)]
pub struct Facts {
    elapsed_ms: i64,
    pub fault_rate: f64,
    pub table: BTreeMap<Key, Item>,
    pub stream: StreamState,
    /// By the gateway's index, which is also its port.
    pub doors: BTreeMap<usize, Door>,
    cut_until: BTreeMap<(usize, Link), i64>,
    late: Vec<(i64, Effect)>,
}

impl Facts {
    pub fn now(&self) -> Timestamp {
        Timestamp(BEGINNING + self.elapsed_ms)
    }

    pub fn is_unlucky(&self) -> bool {
        fastrand::f64() < self.fault_rate
    }
}

impl World {
    pub fn lock(&self) -> MutexGuard<'_, Facts> {
        self.0.lock()
    }

    pub fn now(&self) -> Timestamp {
        self.lock().now()
    }

    pub fn elapsed_ms(&self) -> i64 {
        self.lock().elapsed_ms
    }

    pub fn step(&self) {
        let facts = &mut *self.lock();
        facts.elapsed_ms += STEP_MS;
        let now = facts.elapsed_ms;
        let due: Vec<_> = facts.late.extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, effect)| effect(facts));
    }

    pub fn cut(&self, gateway: usize, link: Link, length: Duration) {
        let facts = &mut *self.lock();
        facts.cut_until.insert((gateway, link), facts.elapsed_ms + length.as_millis() as i64);
    }

    pub fn is_cut(&self, gateway: usize, link: Link) -> bool {
        let facts = self.lock();
        facts.cut_until.get(&(gateway, link)) > Some(&facts.elapsed_ms)
    }

    pub fn heal(&self) {
        let mut facts = self.lock();
        (facts.fault_rate, facts.cut_until) = (0.0, BTreeMap::new());
    }

    pub fn is_quiet(&self) -> bool {
        self.lock().late.is_empty()
    }

    /// A call may be throttled, be lost on either way, or take effect long after its caller was told that it failed.
    pub async fn call<T>(
        &self,
        gateway: usize,
        link: Link,
        effect: impl FnOnce(&mut Facts) -> T + Send + 'static,
    ) -> Result<T, AwsError> {
        let error = |kind| AwsError { kind, message: format!("a simulated fault on the way to {link:?}") };
        latency().await;
        let is_unlucky = self.lock().is_unlucky();
        match if self.is_cut(gateway, link) {
            1
        } else if is_unlucky {
            fastrand::u8(..4)
        } else {
            4
        } {
            0 => return Err(error(Kind::Throttled)),
            1 => {}
            2 => drop(effect(&mut self.lock())),
            3 => {
                let due = self.elapsed_ms() + fastrand::i64(0..8000);
                self.lock().late.push((due, Box::new(|facts| drop(effect(facts)))));
            }
            _ => {
                let outcome = effect(&mut self.lock());
                latency().await;
                return Ok(outcome);
            }
        }
        sleep(Duration::from_millis(fastrand::u64(..700))).await;
        Err(error(Kind::Unknown))
    }
}

/// Its time moves only while it is being stepped, and dropping it ends every task at once.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

async fn latency() {
    sleep(Duration::from_millis(fastrand::u64(1..12))).await;
}

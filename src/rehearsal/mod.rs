//! Makes the Kinesis API behave as AWS does on a bad day: quotas, faults, and a clock that can be advanced.

mod faults;
mod quotas;

use std::time::Duration;

use parking_lot::Mutex;

use self::faults::Dealer;
pub use self::faults::{Faults, PutFault, ReadFault, RecordFault};
pub use self::quotas::{Quotas, ShardKey, TRANSITION};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::state::{Key, State};
use crate::types::Timestamp;

const MAX_ADVANCE: Duration = Duration::from_hours(24 * 365 * 100);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RehearsalConfig {
    pub aws_limits: bool,
    pub faults: Faults,
}

pub struct Rehearsal {
    dealer: Mutex<Dealer>,
    quotas: Option<Mutex<Quotas>>,
    pub clock: Clock,
    state: State,
}

impl Rehearsal {
    pub fn new(config: RehearsalConfig, clock: Clock, state: State) -> Self {
        Self {
            dealer: Mutex::new(Dealer::new(config.faults)),
            quotas: config.aws_limits.then(Mutex::default),
            clock,
            state,
        }
    }

    /// Records in the store may have arrived under an advanced clock, so the advance outlasts the rehearsal.
    pub async fn restore_clock(clock: &Clock, state: &State) -> Result<()> {
        if let Some(advance) = state.load::<Duration>(&clock_key()).await? {
            clock.advance_to(advance.value);
            tracing::warn!("this data folder's clock was advanced by {} s in a rehearsal", advance.value.as_secs());
        }
        Ok(())
    }

    pub async fn advance_clock(&self, by: Duration) -> Result<()> {
        let too_far = || Error::InvalidSetting("the clock can be advanced by 100 years at most".into());
        let add = |saved: Option<Duration>| {
            let total = saved.unwrap_or_default().max(self.clock.advanced_by()).checked_add(by);
            total.filter(|total| *total <= MAX_ADVANCE).ok_or_else(too_far)
        };
        self.clock.advance_to(self.state.update(&clock_key(), add).await?);
        Ok(())
    }

    pub fn faults(&self) -> Faults {
        self.dealer.lock().faults.clone()
    }

    /// Starts again from the seed, and counts records from 1.
    pub fn set_faults(&self, faults: Faults) {
        *self.dealer.lock() = Dealer::new(faults);
    }

    pub fn latency(&self) -> Duration {
        Duration::from_millis(self.dealer.lock().faults.latency_ms.into())
    }

    pub fn record_fault(&self) -> Option<RecordFault> {
        self.dealer.lock().for_record()
    }

    pub fn put_fault(&self) -> Option<PutFault> {
        self.dealer.lock().for_put()
    }

    pub fn read_fault(&self) -> Option<ReadFault> {
        self.dealer.lock().for_read()
    }

    /// None if AWS's limits are not enforced.
    pub fn with_quotas<T>(&self, act: impl FnOnce(&mut Quotas, Timestamp) -> T) -> Option<T> {
        self.quotas.as_ref().map(|quotas| act(&mut quotas.lock(), self.clock.now()))
    }
}

fn clock_key() -> Key {
    Key::new("cluster", "clock-advance")
}

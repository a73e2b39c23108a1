//! The wall clock behind arrival times, retention and expiry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::types::Timestamp;

/// On every Kinesis reply of a rehearsal: how far its clock is ahead, for a gateway that follows it.
pub const ADVANCE_HEADER: &str = "x-shardgate-clock-advance-ms";

/// The system's time plus an advance, so that expiry can be tested without waiting for it.
///
/// Clones share the advance.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    advance_ms: Arc<AtomicU64>,
    /// Set if the time follows the runtime's timer instead of the system's.
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// A clock that shows `time` now and goes on with the runtime's timer, which a simulation controls.
    pub fn simulated(time: Timestamp) -> Self {
        Self { origin: Some((time, Instant::now())), ..Self::default() }
    }

    pub fn now(&self) -> Timestamp {
        let unadvanced = match self.origin {
            Some((time, at)) => time + at.elapsed(),
            None => Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        unadvanced + self.advanced_by()
    }

    /// Sets the total advance, which never shrinks.
    pub fn advance_to(&self, total: Duration) {
        self.advance_ms.fetch_max(total.as_millis() as u64, Ordering::Relaxed);
    }

    pub fn advanced_by(&self) -> Duration {
        Duration::from_millis(self.advance_ms.load(Ordering::Relaxed))
    }
}

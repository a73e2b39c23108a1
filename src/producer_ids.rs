//! Hands out producer ids that are never used twice, whatever restarts in between.

use std::ops::Range;

use tokio::sync::Mutex;

use crate::clock::Clock;
use crate::error::Result;
use crate::state::{Key, State};

/// Ids are reserved in blocks, so that most cost no write.
const BLOCK: i64 = 1000;

pub struct ProducerIds {
    state: State,
    clock: Clock,
    reserved: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(state: State, clock: Clock) -> Self {
        Self { state, clock, reserved: Mutex::new(0..0) }
    }

    pub async fn next(&self) -> Result<i64> {
        let mut reserved = self.reserved.lock().await;
        loop {
            if let Some(id) = reserved.next() {
                return Ok(id);
            }
            // The clock keeps the count ahead of a state store that has been thrown away or restored from a backup.
            // A producer from before keeps its id, and a new one's batches must not pass for repeats of its own.
            let reserve = |end: Option<i64>| Ok(end.unwrap_or(0).max(self.clock.now().0 * BLOCK) + BLOCK);
            let end = self.state.update(&Key::new("cluster", "producer-ids"), reserve).await?;
            *reserved = end - BLOCK..end;
        }
    }
}

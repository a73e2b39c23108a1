//! Hands out producer ids that are never used twice, whatever restarts in between.

use std::ops::Range;

use tokio::sync::Mutex;

use crate::error::Result;
use crate::state::{Key, State};

/// Ids are reserved in blocks, so that most cost no write.
const BLOCK: i64 = 1000;

pub struct ProducerIds {
    state: State,
    reserved: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(state: State) -> Self {
        Self { state, reserved: Mutex::new(0..0) }
    }

    pub async fn next(&self) -> Result<i64> {
        let mut reserved = self.reserved.lock().await;
        loop {
            if let Some(id) = reserved.next() {
                return Ok(id);
            }
            // A new count starts at a random point: a producer that outlives a throwaway broker keeps
            // its id, and its batches must not pass for repeats of another producer's.
            let reserve = |end: Option<i64>| Ok(end.unwrap_or_else(|| fastrand::i64(0..1 << 30) * BLOCK) + BLOCK);
            let end = self.state.update(&Key::new("cluster", "producer-ids"), reserve).await?;
            *reserved = end - BLOCK..end;
        }
    }
}

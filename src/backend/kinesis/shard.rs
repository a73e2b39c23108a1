//! One shard of a topic's stream, and the ends of its series of marks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::marks::{Mark, Marks};
use super::poller::Budget;
use super::record::SavedShard;
use super::{AtomicBool, Shared};
use crate::checkpoints::{Offsets, Place};
use crate::meters::ShardMeter;
use crate::trouble::Trouble;
use crate::types::ShardId;

pub struct Shard {
    pub saved: SavedShard,
    pub marks: Marks,
    ends: Mutex<Ends>,
    pub budget: Budget,
    /// Tells the reader that a put is on its way.
    pub has_news: Notify,
    /// One replay at a time, since they share the shard's reads and often want the same records.
    pub replay_turn: tokio::sync::Mutex<()>,
    /// A task follows the shard's lease.
    pub is_watched: AtomicBool,
    /// Held by the shard's reader.
    pub reading: tokio::sync::Mutex<()>,
    pub trouble: Trouble,
    pub meter: Arc<ShardMeter>,
    /// The distance from the tip at the reader's last page, and when that was.
    pub behind: Mutex<(Duration, Instant)>,
    /// The KCL checkpoints that were last turned into offsets.
    pub translated: Mutex<VecDeque<(Place, Offsets)>>,
}

#[derive(Clone)]
pub struct Ends {
    /// The oldest mark from which a replay may start.
    pub oldest: Arc<Mark>,
    /// The mark after it, once it has been looked at. It decides when the oldest expires.
    pub second: Option<Arc<Mark>>,
    pub newest: Arc<Mark>,
}

impl Shard {
    pub fn new(shared: &Shared, saved: SavedShard, marks: Marks, oldest: Arc<Mark>, newest: Arc<Mark>) -> Arc<Self> {
        let behind = shared.clock.now().since(newest.read_up_to);
        Arc::new(Self {
            saved,
            marks,
            ends: Mutex::new(Ends { oldest, second: None, newest }),
            budget: Budget::new(shared.options.polls_per_second),
            has_news: Notify::new(),
            replay_turn: tokio::sync::Mutex::default(),
            is_watched: false.into(),
            reading: tokio::sync::Mutex::default(),
            trouble: Trouble::default(),
            meter: Arc::default(),
            behind: Mutex::new((behind, Instant::now())),
            translated: Mutex::default(),
        })
    }

    pub fn id(&self) -> ShardId {
        self.saved.id
    }

    pub fn ends(&self) -> Ends {
        self.ends.lock().clone()
    }

    pub fn newest(&self) -> Arc<Mark> {
        self.ends.lock().newest.clone()
    }

    /// While the reader is failing, it falls behind with the clock.
    pub fn distance_from_tip(&self) -> Duration {
        let (behind, at) = *self.behind.lock();
        behind + self.trouble.get().map_or(Duration::ZERO, |_| at.elapsed())
    }

    pub fn is_finished(&self) -> bool {
        self.ends.lock().newest.is_final
    }

    pub fn note_newest(&self, mark: Arc<Mark>) {
        let mut ends = self.ends.lock();
        if mark.number > ends.newest.number {
            ends.newest = mark;
        }
    }

    pub fn note_oldest(&self, mark: Arc<Mark>, second: Option<Arc<Mark>>) {
        let mut ends = self.ends.lock();
        if mark.number >= ends.oldest.number {
            (ends.oldest, ends.second) = (mark, second);
        }
    }
}

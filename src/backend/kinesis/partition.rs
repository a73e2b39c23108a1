//! One partition of a topic on Kinesis: what is cached of it, and how far its reader has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::cache::CachedLog;
use super::numbering::{NumberedBatch, PartitionState};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::log::{EndWatch, ReadLimit};
use crate::topics::{Bounds, Slice};
use crate::types::{Offset, ShardId, Timestamp};

/// A replay is kept at least this long after its last use, so that its reader gets to finish it.
const REPLAY_GRACE: Duration = Duration::from_secs(3);
/// Longer than a client takes to fetch again.
const DOUBT_LIFETIME: Duration = Duration::from_secs(10);
const MAX_DOUBTS: usize = 256;
/// Kinesis producers may have written since the last poll, so an end offset waits this long for the next.
const TIP_PATIENCE: Duration = Duration::from_secs(1);
const MAX_REPLAYS: usize = 64;

pub struct Partition {
    inner: Mutex<Inner>,
    pub end: EndWatch,
    clock: Clock,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    /// The reader has not reached the tip yet, so the end is not known.
    CatchingUp,
    Live,
    Stopped(Error),
}

struct Inner {
    status: Status,
    /// When the last page that reached the tip was asked for.
    tip: Option<Instant>,
    /// Somebody is waiting for the next such page.
    wants_tip: bool,
    /// Offsets past the end that were fetched, and since when.
    doubted: BTreeMap<Offset, Instant>,
    start: Offset,
    /// The records up to the end.
    tail: CachedLog,
    /// The records below this can be read again from a mark, and so may be evicted.
    marked: Offset,
    replays: Vec<Replay>,
    is_replaying: bool,
    replay_failure: Option<Error>,
    totals: Totals,
}

/// A partition's running figures, as of its end.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub bytes: u64,
    pub max_timestamp: Option<Timestamp>,
    pub unmarked_max_timestamp: Option<Timestamp>,
}

struct Replay {
    cached: CachedLog,
    /// The records from here on have not been checked against a mark.
    end: Offset,
    last_used: Timestamp,
}

pub enum Lookup {
    Found(Slice),
    /// The caller must replay the offset, and then call [`Partition::end_replay`].
    Missing(Bounds),
    /// The offset may be in the stream and not read yet. The caller must have the reader look.
    PastTheEnd,
}

/// Something that the cache could drop: the tail below `offset`, or the replay that starts there.
pub struct Evictable {
    pub last_used: Timestamp,
    offset: Offset,
    is_replay: bool,
}

impl Inner {
    /// Only a look at the tip that began after the fetch shows that the offset does not exist.
    fn judge_past_the_end(&mut self, offset: Offset) -> Result<Lookup> {
        self.doubted.retain(|_, since| since.elapsed() < DOUBT_LIFETIME);
        if self.doubted.len() > MAX_DOUBTS {
            self.doubted.pop_first();
        }
        if self.tip >= Some(*self.doubted.entry(offset).or_insert_with(Instant::now)) {
            return Err(Error::OffsetOutOfRange);
        }
        self.wants_tip = true;
        Ok(Lookup::PastTheEnd)
    }
}

impl Partition {
    pub(super) fn new(tail: CachedLog, clock: Clock) -> Self {
        let inner = Inner {
            status: Status::CatchingUp,
            tip: None,
            wants_tip: false,
            doubted: BTreeMap::new(),
            start: Offset(0),
            tail,
            marked: Offset(0),
            replays: Vec::new(),
            is_replaying: false,
            replay_failure: None,
            totals: Totals::default(),
        };
        Self { inner: Mutex::new(inner), end: EndWatch::default(), clock }
    }

    pub fn status(&self) -> Status {
        self.inner.lock().status.clone()
    }

    pub fn stop(&self, error: &Error) {
        self.inner.lock().status = Status::Stopped(error.clone());
        self.end.wake();
    }

    /// Everything from before `asked_at` has been numbered. Returns whether the partition has just become live.
    pub fn note_tip(&self, asked_at: Instant) -> bool {
        let mut inner = self.inner.lock();
        inner.tip = Some(asked_at);
        let has_become_live = std::mem::replace(&mut inner.status, Status::Live) != Status::Live;
        if std::mem::take(&mut inner.wants_tip) || has_become_live {
            self.end.wake();
        }
        has_become_live
    }

    pub fn start(&self) -> Offset {
        self.inner.lock().start
    }

    pub fn totals(&self) -> Totals {
        self.inner.lock().totals
    }

    pub fn raise_start(&self, offset: Offset) {
        let mut inner = self.inner.lock();
        if offset > inner.start {
            inner.start = offset;
            inner.tail.drop_below(offset);
            inner.replays.retain(|replay| replay.end > offset);
            self.end.wake();
        }
    }

    /// Notes a saved mark. The tail moves up to it if it was behind.
    pub fn reach_mark(&self, state: &PartitionState) {
        let (mut inner, offset) = (self.inner.lock(), state.sequencer.next_offset());
        if offset > inner.tail.log.end() {
            inner.tail.restart_at(offset);
            inner.totals = Totals::of(state);
        }
        inner.marked = inner.marked.max(offset);
        self.end.advance(offset);
    }

    pub fn append(&self, numbered: &NumberedBatch, shard: ShardId) -> Result<()> {
        self.inner.lock().tail.append(numbered, shard)
    }

    /// Shows readers what has been appended, up to `state`.
    pub fn publish(&self, state: &PartitionState) {
        let end = state.sequencer.next_offset();
        if end >= self.end.get() {
            self.inner.lock().totals = Totals::of(state);
            self.end.advance(end);
        }
    }

    /// `poke` has the reader look at the tip.
    pub async fn bounds(&self, poke: impl Fn()) -> Result<Bounds> {
        let (waiter, asked_at) = (Arc::new(Notify::new()), Instant::now());
        loop {
            self.end.register(&waiter);
            let (status, is_current) = {
                let mut inner = self.inner.lock();
                let is_current = inner.tip >= Some(asked_at);
                inner.wants_tip |= !is_current;
                (inner.status.clone(), is_current || asked_at.elapsed() >= TIP_PATIENCE)
            };
            match status {
                Status::Live if is_current => return Ok(Bounds { start: self.start(), end: self.end.get() }),
                Status::Live => {
                    poke();
                    let _ = timeout_at(asked_at + TIP_PATIENCE, waiter.notified()).await;
                }
                Status::Stopped(error) => return Err(error),
                Status::CatchingUp => waiter.notified().await,
            }
        }
    }

    pub fn look_up(&self, offset: Offset, limit: ReadLimit) -> Result<Lookup> {
        let inner = &mut *self.inner.lock();
        let bounds = Bounds { start: inner.start, end: self.end.get() };
        if offset < bounds.start {
            return Err(Error::OffsetOutOfRange);
        }
        if offset >= bounds.end {
            return match &inner.status {
                Status::Live if offset == bounds.end => Ok(Lookup::Found(Slice { bounds, extent: None })),
                Status::Live => inner.judge_past_the_end(offset),
                // An empty reply would tell a client that it has read everything.
                Status::CatchingUp => {
                    Err(Error::Unavailable("the gateway is still catching up with the stream".into()))
                }
                Status::Stopped(error) => Err(error.clone()),
            };
        }
        let extent = if offset >= inner.tail.log.start() {
            inner.tail.log.read(offset, bounds.end, limit)?
        } else if let Some(replay) = inner.replays.iter_mut().find(|replay| replay.holds(offset)) {
            replay.last_used = self.clock.now();
            replay.cached.log.read(offset, replay.end, limit)?
        } else if let Some(error) = inner.replay_failure.take() {
            return Err(error);
        } else if !std::mem::replace(&mut inner.is_replaying, true) {
            return Ok(Lookup::Missing(bounds));
        } else {
            None
        };
        Ok(Lookup::Found(Slice { bounds, extent }))
    }

    /// It neither starts a replay nor keeps one in the cache.
    pub fn cached_arrival(&self, offset: Offset) -> Option<Timestamp> {
        let inner = self.inner.lock();
        let replayed = || inner.replays.iter().find(|replay| replay.holds(offset)).map(|replay| &replay.cached);
        let cached = Some(&inner.tail).filter(|tail| offset >= tail.log.start()).or_else(replayed)?;
        cached.log.arrival_of(offset)
    }

    pub fn is_cached(&self, offset: Offset) -> bool {
        let inner = self.inner.lock();
        offset >= inner.tail.log.start() || inner.replays.iter().any(|replay| replay.holds(offset))
    }

    pub fn add_replay(&self, cached: CachedLog, end: Offset) {
        let mut inner = self.inner.lock();
        if inner.replays.len() == MAX_REPLAYS {
            inner.replays.sort_by_key(|replay| std::cmp::Reverse(replay.last_used));
            inner.replays.pop();
        }
        inner.replays.push(Replay { cached, end, last_used: self.clock.now() });
        self.end.wake();
    }

    /// A failure is told to the next reader that misses the cache.
    pub fn end_replay(&self, failure: Option<Error>) {
        let mut inner = self.inner.lock();
        (inner.is_replaying, inner.replay_failure) = (false, failure);
        self.end.wake();
    }

    pub(super) fn cached_bytes(&self) -> u64 {
        self.inner.lock().cached_bytes()
    }

    pub(super) fn evictable(&self) -> Vec<Evictable> {
        let inner = self.inner.lock();
        let grace = self.clock.now() - REPLAY_GRACE;
        let segments =
            inner.tail.log.summaries().map(|segment| (segment.last.arrival, segment.last.end_offset(), false));
        let replays = inner.replays.iter().map(|replay| (replay.last_used, replay.cached.log.start(), true));
        (segments
            .filter(|&(_, end, _)| end <= inner.marked)
            .chain(replays.filter(|&(last_used, ..)| last_used < grace)))
        .map(|(last_used, offset, is_replay)| Evictable { last_used, offset, is_replay })
        .collect()
    }

    /// Returns the bytes that were freed.
    pub(super) fn evict(&self, evictable: &Evictable) -> u64 {
        let mut inner = self.inner.lock();
        let before = inner.cached_bytes();
        match evictable.is_replay {
            true => {
                inner.replays.retain(|r| r.cached.log.start() != evictable.offset || r.last_used > evictable.last_used)
            }
            false => inner.tail.drop_below(evictable.offset),
        }
        before - inner.cached_bytes()
    }
}

impl Totals {
    fn of(state: &PartitionState) -> Self {
        Self {
            bytes: state.bytes,
            max_timestamp: state.max_timestamp,
            unmarked_max_timestamp: state.span_max_timestamp,
        }
    }
}

impl Inner {
    fn cached_bytes(&self) -> u64 {
        self.tail.log.size_bytes() + self.replays.iter().map(|replay| replay.cached.log.size_bytes()).sum::<u64>()
    }
}

impl Replay {
    fn holds(&self, offset: Offset) -> bool {
        (self.cached.log.start()..self.end).contains(&offset)
    }
}

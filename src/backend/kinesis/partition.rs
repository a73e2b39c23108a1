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
use crate::cluster::{Epoch, Tenure};
use crate::error::{Error, Result};
use crate::log::{EndWatch, Origin, ReadLimit, SegmentSummary};
use crate::sequencer::{Aborted, Aborts, ProducerView, Sequencer};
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
    /// Another gateway leads the partition, or this one has yet to load what that left.
    Unclaimed,
    /// The reader has not reached the tip yet, so the end is not known.
    CatchingUp,
    Live,
    Stopped(Error),
}

impl Status {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Unclaimed | Self::CatchingUp)
    }
}

struct Inner {
    status: Status,
    /// What this gateway's puts carry. After a split or merge that stays on this gateway, it serves until the child's tip.
    epoch: Option<Epoch>,
    /// When the last page that reached the tip was asked for.
    tip: Option<Instant>,
    /// Somebody is waiting for the next such page.
    wants_tip: bool,
    /// Offsets past the end that were fetched, and since when.
    doubted: BTreeMap<Offset, Instant>,
    /// Records below this have been deleted, and are hidden wherever they still are.
    floor: Offset,
    /// The first offset that can be read from the stream.
    stream_start: Offset,
    /// Oldest first. What they hold is read from them, even while the stream still has it.
    archived: Vec<SegmentSummary>,
    /// The records up to the end.
    tail: CachedLog,
    /// Follows the tail, for what consumers and admin tools are told about transactions.
    sequencer: Sequencer,
    aborts: Aborts,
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
    /// The caller must load this archived segment, or else replay the offset, and then call [`Partition::end_replay`].
    Missing(Bounds, Option<SegmentSummary>),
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
    fn start(&self) -> Offset {
        self.floor.max(self.archived.first().map_or(self.stream_start, |first| first.base))
    }

    fn bounds(&self, end: Offset) -> Bounds {
        let archived_end = self.archived.last().map_or(Offset(0), SegmentSummary::end);
        Bounds::new(self.start(), end, &self.sequencer, archived_end)
    }

    fn archived_at(&self, offset: Offset) -> Option<SegmentSummary> {
        self.archived.get(self.archived.partition_point(|segment| segment.end() <= offset)).copied()
    }

    /// None if the offset is not cached. A replay that serves it counts as `used` then, if that is given.
    fn read(
        &mut self,
        offset: Offset,
        bounds: Bounds,
        limit: ReadLimit,
        used: Option<Timestamp>,
    ) -> Result<Option<Slice>> {
        let archived = self.archived_at(offset);
        let extent = if archived.is_none() && offset >= self.tail.log.start() {
            self.tail.log.read(offset, bounds.end, limit)?
        } else if archived.is_none() && offset < self.stream_start {
            // A replay may still have the records, but which of them were aborted has been forgotten.
            return Ok(None);
        } else if let Some(replay) = self.replays.iter_mut().find(|replay| replay.serves(offset, archived)) {
            replay.last_used = used.unwrap_or(replay.last_used);
            replay.cached.log.read(offset, replay.end, limit)?
        } else {
            return Ok(None);
        };
        Ok(Some(Slice::new(bounds, extent, &self.aborts)))
    }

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
            status: Status::Unclaimed,
            epoch: None,
            tip: None,
            wants_tip: false,
            doubted: BTreeMap::new(),
            floor: Offset(0),
            stream_start: Offset(0),
            archived: Vec::new(),
            tail,
            sequencer: Sequencer::default(),
            aborts: Aborts::default(),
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

    /// None unless the partition is live.
    pub fn epoch(&self) -> Option<u64> {
        let inner = self.inner.lock();
        inner.epoch.filter(|_| inner.status == Status::Live).map(|epoch| epoch.number)
    }

    /// All that earlier leaders saved has been loaded.
    pub fn claim(&self) {
        let mut inner = self.inner.lock();
        if inner.status == Status::Unclaimed {
            inner.status = Status::CatchingUp;
        }
        self.end.wake();
    }

    pub fn unclaim(&self) {
        let mut inner = self.inner.lock();
        (inner.status, inner.epoch) = (Status::Unclaimed, None);
        self.end.wake();
    }

    pub fn unclaim_unless_within(&self, tenure: Tenure) {
        let epoch = self.inner.lock().epoch;
        if epoch.is_none_or(|epoch| !epoch.is_within(tenure)) {
            self.unclaim();
        }
    }

    /// Everything from before `asked_at` has been numbered. Returns whether the partition has just become live.
    pub fn note_tip(&self, asked_at: Instant, epoch: Epoch) -> bool {
        let mut inner = self.inner.lock();
        // A parent shard may have had a later leader, unknown to this gateway, whose puts would shut the kept epoch out.
        inner.epoch = inner.epoch.filter(|kept| kept.number > epoch.number).or(Some(epoch));
        inner.tip = Some(asked_at);
        let has_become_live = std::mem::replace(&mut inner.status, Status::Live) != Status::Live;
        if std::mem::take(&mut inner.wants_tip) || has_become_live {
            self.end.wake();
        }
        has_become_live
    }

    pub fn start(&self) -> Offset {
        self.inner.lock().start()
    }

    pub fn floor(&self) -> Offset {
        self.inner.lock().floor
    }

    pub fn stream_start(&self) -> Offset {
        self.inner.lock().stream_start
    }

    pub fn current_bounds(&self) -> Bounds {
        self.inner.lock().bounds(self.end.get())
    }

    pub fn producers(&self) -> Vec<ProducerView> {
        self.inner.lock().sequencer.producers()
    }

    pub fn aborts_ending_in(&self, from: Offset, to: Offset) -> Vec<Aborted> {
        self.inner.lock().aborts.ending_in(from, to)
    }

    pub fn add_aborts(&self, aborts: Vec<Aborted>) {
        self.inner.lock().aborts.extend(aborts);
    }

    pub fn archived(&self) -> Vec<SegmentSummary> {
        self.inner.lock().archived.clone()
    }

    pub fn set_archived(&self, segments: Vec<SegmentSummary>) {
        let mut inner = self.inner.lock();
        inner.replays.retain(|replay| replay.archived().is_none_or(|segment| segments.contains(&segment)));
        inner.archived = segments;
        self.end.wake();
    }

    pub fn totals(&self) -> Totals {
        self.inner.lock().totals
    }

    pub fn raise_floor(&self, offset: Offset) {
        let mut inner = self.inner.lock();
        inner.floor = inner.floor.max(offset);
        drop(inner);
        self.raise_stream_start(offset);
        self.end.wake();
    }

    pub fn raise_stream_start(&self, offset: Offset) {
        let mut inner = self.inner.lock();
        if offset > inner.stream_start {
            inner.stream_start = offset;
            inner.tail.drop_below(offset);
            inner.aborts.forget_below(offset);
            inner.replays.retain(|replay| replay.end > offset || replay.archived().is_some());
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
        if offset >= inner.sequencer.next_offset() {
            inner.sequencer.clone_from(&state.sequencer);
        }
        inner.marked = inner.marked.max(offset);
        self.end.advance(offset);
    }

    pub fn append(&self, numbered: &NumberedBatch, shard: ShardId) -> Result<()> {
        let inner = &mut *self.inner.lock();
        inner.tail.append(numbered, shard)?;
        if numbered.offset == inner.sequencer.next_offset() {
            match numbered.origin {
                Origin::Native | Origin::Aggregate => inner.sequencer.accept_native(&numbered.batch),
                _ => inner.aborts.extend(inner.sequencer.accept(&numbered.batch, numbered.arrival)),
            }
        }
        Ok(())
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
    pub async fn bounds(&self, check_leader: impl Fn() -> Result<()>, poke: impl Fn()) -> Result<Bounds> {
        let (waiter, asked_at) = (Arc::new(Notify::new()), Instant::now());
        loop {
            self.end.register(&waiter);
            check_leader()?;
            let (status, is_current) = {
                let mut inner = self.inner.lock();
                let is_current = inner.tip >= Some(asked_at);
                inner.wants_tip |= !is_current;
                (inner.status.clone(), is_current || asked_at.elapsed() >= TIP_PATIENCE)
            };
            match status {
                Status::Live if is_current => return Ok(self.current_bounds()),
                Status::Live => {
                    poke();
                    let _ = timeout_at(asked_at + TIP_PATIENCE, waiter.notified()).await;
                }
                Status::Stopped(error) => return Err(error),
                Status::Unclaimed | Status::CatchingUp => waiter.notified().await,
            }
        }
    }

    pub fn look_up(&self, offset: Offset, limit: ReadLimit) -> Result<Lookup> {
        let inner = &mut *self.inner.lock();
        let bounds = inner.bounds(self.end.get());
        let nothing_yet = || Ok(Lookup::Found(Slice { bounds, extent: None, aborted: Vec::new() }));
        if inner.status == Status::Unclaimed {
            return Err(catching_up());
        }
        if offset < bounds.start {
            return Err(Error::OffsetOutOfRange);
        }
        if offset >= bounds.end {
            return match &inner.status {
                Status::Live if offset == bounds.end => nothing_yet(),
                Status::Live => inner.judge_past_the_end(offset),
                // An empty reply would tell a client that it has read everything.
                Status::Unclaimed | Status::CatchingUp => Err(catching_up()),
                Status::Stopped(error) => Err(error.clone()),
            };
        }
        if let Some(slice) = inner.read(offset, bounds, limit, Some(self.clock.now()))? {
            return Ok(Lookup::Found(slice));
        }
        inner.replay_failure.take().map_or(Ok(()), Err)?;
        let archived = inner.archived_at(offset);
        // Offsets that were lost between the archive and the stream are about to be archived as empty.
        if archived.is_none() && offset < inner.stream_start || std::mem::replace(&mut inner.is_replaying, true) {
            return nothing_yet();
        }
        Ok(Lookup::Missing(bounds, archived))
    }

    /// It neither starts a replay nor keeps one in the cache.
    pub fn peek(&self, offset: Offset, limit: ReadLimit) -> Option<Slice> {
        let mut inner = self.inner.lock();
        let bounds = inner.bounds(self.end.get());
        inner.read(offset, bounds, limit, None).ok()?
    }

    pub fn is_cached(&self, offset: Offset) -> bool {
        let inner = self.inner.lock();
        offset >= inner.tail.log.start() || inner.replays.iter().any(|replay| replay.serves(offset, None))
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
    fn archived(&self) -> Option<SegmentSummary> {
        self.cached.log.summaries().next().filter(|segment| segment.rewrite.is_some()).copied()
    }

    /// `archived` is the segment that holds the offset, if it is to be read from the archive.
    fn serves(&self, offset: Offset, archived: Option<SegmentSummary>) -> bool {
        self.archived() == archived && (archived.is_some() || (self.cached.log.start()..self.end).contains(&offset))
    }
}

fn catching_up() -> Error {
    Error::Unavailable("the gateway is still catching up with the stream".into())
}

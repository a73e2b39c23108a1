//! The logs that Kafka consumers are served from. They are bounded, and thrown away at every start.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::numbering::NumberedBatch;
use super::partition::Partition;
use crate::blocking;
use crate::clock::Clock;
use crate::error::Result;
use crate::folder::ignore_absent;
use crate::log::{Log, Rolling, SegmentSummary, Write};
use crate::types::{Offset, ShardId};

const EVICTION_INTERVAL: Duration = Duration::from_secs(5);
const MIN_SEGMENT_BYTES: u64 = 64 << 10;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;

pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
    clock: Clock,
    partitions: Mutex<Vec<Weak<Partition>>>,
    partition_count: AtomicUsize,
    next_log: AtomicU64,
    /// What has been added since the last eviction.
    fresh_bytes: AtomicU64,
    has_grown: Notify,
    /// As of the last eviction.
    used_bytes: AtomicU64,
}

/// A log whose files go when it does.
pub struct CachedLog {
    pub log: Log,
    cache: Arc<Cache>,
}

impl Cache {
    pub fn new(folder: PathBuf, limit_bytes: u64, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            folder,
            limit_bytes,
            clock,
            partitions: Mutex::default(),
            partition_count: 0.into(),
            next_log: 0.into(),
            fresh_bytes: 0.into(),
            has_grown: Notify::new(),
            used_bytes: 0.into(),
        })
    }

    pub fn add_partition(self: &Arc<Self>) -> Arc<Partition> {
        let partition = Arc::new(Partition::new(self.new_log(Offset(0)), self.clock.clone()));
        self.partitions.lock().push(Arc::downgrade(&partition));
        self.partition_count.fetch_add(1, Ordering::Relaxed);
        partition
    }

    pub fn new_log(self: &Arc<Self>, start: Offset) -> CachedLog {
        CachedLog { log: Log::new(self.new_stem(), start), cache: self.clone() }
    }

    pub fn new_stem(&self) -> PathBuf {
        self.folder.join(self.next_log.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Takes over a segment whose files have been written at `stem`.
    pub fn adopt(self: &Arc<Self>, stem: PathBuf, segment: SegmentSummary) -> CachedLog {
        self.count(segment.data_bytes());
        CachedLog { log: Log::restore(stem, segment.base, &[segment]), cache: self.clone() }
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (u64, u64) {
        (self.used_bytes.load(Ordering::Relaxed) + self.fresh_bytes.load(Ordering::Relaxed), self.limit_bytes)
    }

    pub async fn keep_evicting(self: Arc<Self>) {
        loop {
            let _ = tokio::time::timeout(EVICTION_INTERVAL, self.has_grown.notified()).await;
            let cache = self.clone();
            blocking::run(move || cache.evict()).await;
        }
    }

    /// Drops what was used longest ago, until there is room for what arrives before the next pass.
    fn evict(&self) {
        self.fresh_bytes.store(0, Ordering::Relaxed);
        let partitions: Vec<_> = {
            let mut all = self.partitions.lock();
            all.retain(|partition| partition.strong_count() > 0);
            all.iter().filter_map(Weak::upgrade).collect()
        };
        self.partition_count.store(partitions.len(), Ordering::Relaxed);
        let used: u64 = partitions.iter().map(|partition| partition.cached_bytes()).sum();
        self.used_bytes.store(used, Ordering::Relaxed);
        let mut surplus = used.saturating_sub(self.limit_bytes - self.step_bytes());
        if surplus == 0 {
            return;
        }
        let mut candidates: Vec<_> =
            partitions.iter().flat_map(|p| p.evictable().into_iter().map(move |c| (c, p))).collect();
        candidates.sort_by_key(|(candidate, _)| candidate.last_used);
        for (candidate, partition) in candidates {
            let freed = partition.evict(&candidate);
            self.used_bytes.fetch_sub(freed.min(self.used_bytes.load(Ordering::Relaxed)), Ordering::Relaxed);
            surplus = surplus.saturating_sub(freed);
            if surplus == 0 {
                break;
            }
        }
    }

    fn count(&self, bytes: u64) {
        if self.fresh_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.step_bytes() {
            self.has_grown.notify_one();
        }
    }

    fn step_bytes(&self) -> u64 {
        self.limit_bytes / 16
    }
}

impl CachedLog {
    /// A batch that the log already holds is passed over, as after a reader has gone back to a mark.
    pub fn append(&mut self, numbered: &NumberedBatch, shard: ShardId) -> Result<()> {
        if numbered.offset < self.log.end() {
            return Ok(());
        }
        assert_eq!(numbered.offset, self.log.end(), "numbering leaves no gaps");
        let cache = &self.cache;
        let partitions = cache.partition_count.load(Ordering::Relaxed).max(1);
        // Open segments cannot be evicted, so together they must stay well within the limit.
        let bytes = (cache.limit_bytes / 4 / partitions as u64).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES) as u32;
        let write = Write { batch: &numbered.batch, original: &[], origin: numbered.origin, shard };
        let rolling = Rolling { bytes, age: Duration::MAX };
        let entry = self.log.append(write, numbered.arrival, rolling, Log::buffer_share(partitions), |_, _, _| ())?;
        cache.count(entry.stored_bytes() as u64);
        Ok(())
    }

    pub fn restart_at(&mut self, offset: Offset) {
        *self = self.cache.new_log(offset);
    }

    pub fn drop_below(&mut self, offset: Offset) {
        self.log.advance_start(offset).iter().for_each(|file| remove(file));
    }
}

impl Drop for CachedLog {
    fn drop(&mut self) {
        self.drop_below(self.log.end());
    }
}

fn remove(file: &Path) {
    if let Err(error) = ignore_absent(std::fs::remove_file(file)) {
        tracing::warn!("cannot remove {}: {error}", file.display());
    }
}

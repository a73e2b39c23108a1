//! The durable store on local disk: partition logs and saved state behind one journal.

mod checkpoint;
mod database;
mod frame;
mod journal;
mod partition;
mod recovery;
mod signal;
mod state;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::checkpoint::Backlog;
use self::database::Database;
use self::journal::Journal;
pub use self::journal::{Durability, Ticket};
pub use self::partition::{Appended, Contents, Partition};
use self::signal::Signal;
use self::state::Overlay;
use crate::clock::Clock;
use crate::error::{AtPath, Error, Result};
use crate::folder::sync;
use crate::log::Log;
use crate::types::{PartitionId, TopicId};

/// Changes that nobody waits for are flushed within this time.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub partition: PartitionId,
}

pub struct Store {
    paths: Paths,
    fsync: bool,
    clock: Clock,
    journal: Journal,
    database: Mutex<Database>,
    overlay: Mutex<Overlay>,
    partitions: Mutex<HashMap<PartitionKey, Arc<Partition>>>,
    backlog: Mutex<Backlog>,
    dirty_count: AtomicUsize,
    threads: Mutex<Vec<JoinHandle<()>>>,
    is_stopping: AtomicBool,
}

struct Paths {
    journals: PathBuf,
    topics: PathBuf,
}

impl Store {
    /// Opens or creates the store in `folder`, and starts its threads. They run until [`Self::close`].
    pub fn open(folder: &Path, fsync: bool, clock: Clock) -> Result<Arc<Self>> {
        let paths = Paths { journals: folder.join("journal"), topics: folder.join("topics") };
        if !paths.topics.exists() {
            fs::create_dir_all(&paths.journals).and_then(|()| fs::create_dir(&paths.topics)).at(folder)?;
            folder.ancestors().take(if fsync { 2 } else { 0 }).try_for_each(sync)?;
        }
        let database = Database::open(folder.join("checkpoint.db"), fsync)?;
        let recovered = recovery::recover(&paths, &database, fsync)?;
        let dirty: Vec<_> = recovered.partitions.values().filter(|p| p.inner.lock().is_dirty).cloned().collect();
        let has_old_journals = recovered.next_generation > 0;
        let store = Arc::new(Self {
            journal: Journal::create(paths.journals.clone(), recovered.next_generation, recovered.counters, fsync)?,
            database: Mutex::new(database),
            overlay: Mutex::new(recovered.overlay),
            partitions: Mutex::new(recovered.partitions),
            dirty_count: dirty.len().into(),
            backlog: Mutex::new(Backlog { dirty, dropped: Vec::new(), has_old_journals }),
            threads: Mutex::default(),
            is_stopping: false.into(),
            paths,
            fsync,
            clock,
        });
        store.journal.checkpoint_wanted.raise();
        store.spawn(
            "flush",
            |journal| &journal.flush_wanted,
            FLUSH_INTERVAL,
            |store, is_wanted| if is_wanted { store.journal.flush() } else { store.journal.seal() },
        )?;
        store.spawn(
            "checkpoint",
            |journal| &journal.checkpoint_wanted,
            CHECKPOINT_INTERVAL,
            |store, _| store.checkpoint(),
        )?;
        Ok(store)
    }

    /// Takes a last checkpoint, so that the next start has nothing to replay.
    pub fn close(&self) -> Result<()> {
        self.stop_threads();
        let closed = self.checkpoint();
        self.journal.stop(Error::Unavailable("shardgate is stopping".into()));
        closed
    }

    pub fn health(&self) -> Result<()> {
        self.journal.health()
    }

    pub fn partition(&self, key: PartitionKey) -> Arc<Partition> {
        let empty = || Partition::empty(key, self.paths.stem(key));
        self.partitions.lock().entry(key).or_insert_with(empty).clone()
    }

    /// Deletes the logs of every topic that `keep` declines. Their deletion must already be on disk.
    pub fn retain_topics(&self, keep: impl Fn(TopicId) -> bool) {
        let mut topics = Vec::new();
        for (key, partition) in self.partitions.lock().extract_if(|key, _| !keep(key.topic)) {
            partition.inner.lock().is_dropped = true;
            partition.end.wake();
            topics.push(key.topic);
        }
        topics.sort_unstable();
        topics.dedup();
        if !topics.is_empty() {
            self.backlog.lock().dropped.extend(topics);
            self.journal.checkpoint_wanted.raise();
        }
    }

    /// Waits until the changes that `ticket` covers are as durable as asked.
    pub async fn settle(&self, ticket: Ticket, durability: Durability) -> Result<()> {
        self.journal.settle(ticket, durability).await
    }

    /// Waits until readers can see every write that has been acknowledged.
    pub async fn await_acknowledged(&self) {
        self.journal.await_acknowledged().await;
    }

    /// Covers every change made so far.
    pub fn latest_ticket(&self) -> Ticket {
        Ticket(self.journal.counters().next_sequence)
    }

    /// Covers every change that readers may see.
    pub fn flushed_ticket(&self) -> Ticket {
        self.journal.flushed()
    }

    fn mark_dirty(&self, partition: &Arc<Partition>, inner: &mut Contents) {
        if !std::mem::replace(&mut inner.is_dirty, true) {
            self.backlog.lock().dirty.push(partition.clone());
            self.dirty_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn buffer_bytes(&self) -> usize {
        Log::buffer_share(self.dirty_count.load(Ordering::Relaxed))
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        signal: fn(&Journal) -> &Signal,
        interval: Duration,
        work: fn(&Self, bool) -> Result<()>,
    ) -> Result<()> {
        let store = self.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                let is_wanted = signal(&store.journal).wait(interval);
                // The journal has logged a failure, and tells it to every writer.
                if store.is_stopping.load(Ordering::Acquire) || work(&store, is_wanted).is_err() {
                    return;
                }
            }
        });
        self.threads.lock().push(thread.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?);
        Ok(())
    }

    fn stop_threads(&self) {
        self.is_stopping.store(true, Ordering::Release);
        self.journal.flush_wanted.raise();
        self.journal.checkpoint_wanted.raise();
        for thread in self.threads.lock().drain(..) {
            thread.join().expect("the store's threads do not panic");
        }
    }
}

/// For [`crate::fuzzing`].
pub fn fuzz_changes(body: &[u8]) {
    let _ = frame::Frame::read(body, frame::Place { generation: 0, position: 0 });
    let _ = frame::Frame { flushed_bytes: 0, next_sequence: 0, body }.changes();
}

impl Paths {
    fn topic(&self, topic: TopicId) -> PathBuf {
        self.topics.join(topic.to_string())
    }

    fn stem(&self, key: PartitionKey) -> PathBuf {
        self.topic(key.topic).join(key.partition.to_string())
    }
}

#[cfg(test)]
mod tests;

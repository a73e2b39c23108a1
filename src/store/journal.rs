//! One write-ahead file for all partitions and all state, so that one flush covers everyone waiting.
//!
//! A change is first *pending* in memory, then *written* to the file, then *flushed*. Readers see it
//! only after the last step. Lock order: partition or state overlay, flusher, writer, pending.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::PartitionKey;
use super::frame::{Change, Frame, HEADER_BYTES, Place, SEAL};
use super::signal::Signal;
use crate::error::{AtPath, Error, Result};
use crate::folder::sync;
use crate::log::{EndWatch, Entry};
use crate::types::{Offset, Timestamp};

/// Each segment that takes a write in place costs the next flush one more system call.
const MAX_FILES_PER_FLUSH: usize = 4;

const CHECKPOINT_AFTER_BYTES: u64 = 128 << 20;
/// A restart reads everything since the last checkpoint. Past this, writers wait for the next one.
const MAX_UNCOVERED_BYTES: u64 = 512 << 20;

/// A frame buffer that has grown past this is not kept for the next frame.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// Covers a change and every change before it: all sequence numbers below this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// How safe a change must be before its writer is answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It survives a killed process.
    Written,
    /// It survives a power cut.
    Flushed,
}

/// How the journal accounts for an append's bytes.
pub(super) enum Data<'a> {
    Copied(&'a [&'a [u8]]),
    InPlace(&'a Arc<Path>),
}

/// The counters that only ever rise, across restarts too.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Counters {
    pub(super) next_sequence: u64,
    pub(super) last_arrival: Timestamp,
}

pub(super) struct Journal {
    folder: PathBuf,
    fsync: bool,
    pending: Mutex<Pending>,
    writer: Mutex<Writer>,
    /// The segments whose names are known to be on disk.
    flusher: Mutex<HashSet<Arc<Path>>>,
    written: AtomicU64,
    acknowledged: AtomicU64,
    /// What a restart would have to read.
    uncovered_bytes: AtomicU64,
    progress: watch::Sender<Progress>,
    pub(super) flush_wanted: Signal,
    pub(super) checkpoint_wanted: Signal,
}

struct Progress {
    flushed: Ticket,
    /// After a failed write or flush the file's contents are unknown, so nothing more is accepted.
    failure: Option<Error>,
}

struct Pending {
    counters: Counters,
    /// Room for a header, then the changes.
    frame: Vec<u8>,
    effects: Effects,
    in_place_bytes: u64,
}

/// What a flush must do beside flushing the journal.
#[derive(Default)]
struct Effects {
    files: Vec<Arc<Path>>,
    ends: Vec<(Arc<EndWatch>, Offset)>,
}

struct Writer {
    file: Arc<File>,
    place: Place,
    flushed_bytes: u64,
    /// The last frame holds changes, and no frame after it says that it was flushed.
    needs_seal: bool,
    bytes_to_replay: u64,
    spare_frame: Vec<u8>,
    unflushed: Effects,
}

impl Journal {
    pub(super) fn create(folder: PathBuf, generation: u64, counters: Counters, fsync: bool) -> Result<Self> {
        let file = create_file(&folder, generation, fsync)?;
        let frame = vec![0; HEADER_BYTES];
        Ok(Self {
            folder,
            fsync,
            pending: Mutex::new(Pending { counters, frame, effects: Effects::default(), in_place_bytes: 0 }),
            writer: Mutex::new(Writer::new(file, generation)),
            flusher: Mutex::default(),
            written: counters.next_sequence.into(),
            acknowledged: 0.into(),
            uncovered_bytes: 0.into(),
            progress: watch::Sender::new(Progress { flushed: Ticket(counters.next_sequence), failure: None }),
            flush_wanted: Signal::default(),
            checkpoint_wanted: Signal::default(),
        })
    }

    pub(super) fn path(folder: &Path, generation: u64) -> PathBuf {
        folder.join(format!("{generation:020}.journal"))
    }

    pub(super) fn health(&self) -> Result<()> {
        self.progress.borrow().failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn counters(&self) -> Counters {
        self.pending.lock().counters
    }

    pub(super) fn flushed(&self) -> Ticket {
        self.progress.borrow().flushed
    }

    /// Whether the next flush can take on one more segment, or already has `file`.
    pub(super) fn has_room_for(&self, file: impl FnOnce() -> Option<Arc<Path>>) -> bool {
        let files = &self.pending.lock().effects.files;
        !self.fsync || files.len() < MAX_FILES_PER_FLUSH || file().is_some_and(|file| files.contains(&file))
    }

    /// Gives an entry its place in the store's order and records it.
    pub(super) fn add_append(
        &self,
        partition: PartitionKey,
        entry: &mut Entry,
        data: Data<'_>,
        end: &Arc<EndWatch>,
    ) -> Ticket {
        let mut pending = self.pending.lock();
        let counters = &mut pending.counters;
        counters.last_arrival = counters.last_arrival.max(entry.arrival);
        (entry.sequence, entry.arrival) = (counters.next_sequence, counters.last_arrival);
        counters.next_sequence = entry.end_sequence();
        match data {
            Data::Copied(parts) => Change::write_append(&mut pending.frame, partition, entry, Some(parts)),
            Data::InPlace(file) => {
                Change::write_append(&mut pending.frame, partition, entry, None);
                pending.in_place_bytes += entry.stored_bytes() as u64;
                if !pending.effects.files.contains(file) {
                    pending.effects.files.push(file.clone());
                }
            }
        }
        match pending.effects.ends.last_mut() {
            Some((last, offset)) if Arc::ptr_eq(last, end) => *offset = entry.end_offset(),
            _ => pending.effects.ends.push((end.clone(), entry.end_offset())),
        }
        Ticket(pending.counters.next_sequence)
    }

    /// Records any other change.
    pub(super) fn add(&self, write: impl FnOnce(&mut Vec<u8>)) -> Ticket {
        let mut pending = self.pending.lock();
        write(&mut pending.frame);
        pending.counters.next_sequence += 1;
        Ticket(pending.counters.next_sequence)
    }

    /// Waits until the changes that `ticket` covers are as durable as asked.
    pub(super) async fn settle(&self, ticket: Ticket, durability: Durability) -> Result<()> {
        let has_room = || self.uncovered_bytes.load(Ordering::Acquire) <= MAX_UNCOVERED_BYTES;
        if !has_room() {
            let _ = self.progress.subscribe().wait_for(|progress| has_room() || progress.failure.is_some()).await;
        }
        if self.fsync && durability == Durability::Flushed {
            return self.await_flush(ticket).await;
        }
        // A write into the page cache is quicker than a hand-over to another thread.
        if self.written.load(Ordering::Acquire) < ticket.0 {
            self.write_out(&mut self.writer.lock())?;
        }
        if self.fsync && self.acknowledged.fetch_max(ticket.0, Ordering::AcqRel) < ticket.0 {
            self.flush_wanted.raise();
        }
        Ok(())
    }

    /// Waits until readers can see every write that has been acknowledged.
    pub(super) async fn await_acknowledged(&self) {
        // After a failure, what was flushed can still be read.
        let _ = self.await_flush(Ticket(self.acknowledged.load(Ordering::Acquire))).await;
    }

    /// Writes and flushes all that is pending. Writers are not held up meanwhile.
    pub(super) fn flush(&self) -> Result<()> {
        let mut named = self.flusher.lock();
        let mut writer = self.writer.lock();
        self.write_out(&mut writer)?;
        if self.fsync && writer.flushed_bytes < writer.place.position {
            let (file, place, effects) = (writer.file.clone(), writer.place, mem::take(&mut writer.unflushed));
            let ticket = Ticket(self.written.load(Ordering::Acquire));
            MutexGuard::unlocked(&mut writer, || self.sync_and_publish(&file, effects, ticket, &mut named))?;
            writer.flushed_bytes = place.position;
        }
        Ok(())
    }

    /// Once writers have gone quiet, this keeps damage to their last frame from passing for a torn write.
    pub(super) fn seal(&self) -> Result<()> {
        self.flush()?;
        if self.fsync && self.writer.lock().needs_seal {
            self.add(|frame| frame.push(SEAL));
        }
        self.flush()
    }

    /// Ends the current file, flushed, and goes on in a new one. Returns the new generation, and the bytes
    /// to [`Self::cover`] once a checkpoint has it.
    pub(super) fn rotate(&self) -> Result<(u64, u64)> {
        let generation = self.writer.lock().place.generation + 1;
        let file = create_file(&self.folder, generation, self.fsync)?;
        let mut named = self.flusher.lock();
        let mut writer = self.writer.lock();
        self.write_out(&mut writer)?;
        if self.fsync {
            let (effects, ticket) = (mem::take(&mut writer.unflushed), Ticket(self.written.load(Ordering::Acquire)));
            self.sync_and_publish(&writer.file, effects, ticket, &mut named)?;
        }
        named.clear();
        Ok((generation, mem::replace(&mut *writer, Writer::new(file, generation)).bytes_to_replay))
    }

    pub(super) fn cover(&self, bytes: u64) {
        self.progress.send_modify(|_| _ = self.uncovered_bytes.fetch_sub(bytes, Ordering::AcqRel));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writer.lock().place.position == 0
    }

    async fn await_flush(&self, ticket: Ticket) -> Result<()> {
        if self.flushed() >= ticket {
            return Ok(());
        }
        self.flush_wanted.raise();
        let mut progress = self.progress.subscribe();
        let progress = progress.wait_for(|progress| progress.flushed >= ticket || progress.failure.is_some()).await;
        let progress = progress.expect("the journal outlives its waiters");
        progress.failure.clone().filter(|_| progress.flushed < ticket).map_or(Ok(()), Err)
    }

    fn write_out(&self, writer: &mut Writer) -> Result<()> {
        self.health()?;
        let mut pending = self.pending.lock();
        if pending.frame.len() == HEADER_BYTES {
            return Ok(());
        }
        let mut frame = mem::replace(&mut pending.frame, mem::take(&mut writer.spare_frame));
        let next_sequence = pending.counters.next_sequence;
        let bytes = frame.len() as u64 + mem::take(&mut pending.in_place_bytes);
        writer.unflushed.ends.append(&mut pending.effects.ends);
        writer.unflushed.files.append(&mut pending.effects.files);
        drop(pending);

        let (header, body) = frame.split_at_mut(HEADER_BYTES);
        writer.needs_seal = *body != [SEAL];
        header
            .copy_from_slice(&Frame { flushed_bytes: writer.flushed_bytes, next_sequence, body }.header(writer.place));
        let written = (&*writer.file).write_all(&frame).at(&self.folder);
        writer.place.position += frame.len() as u64;
        frame.truncate(HEADER_BYTES);
        frame.shrink_to(KEPT_BUFFER_BYTES);
        writer.spare_frame = frame;
        written.map_err(|error| self.fail(error))?;

        if !self.fsync {
            self.publish(&mut writer.unflushed, Ticket(next_sequence));
        }
        self.written.store(next_sequence, Ordering::Release);
        self.uncovered_bytes.fetch_add(bytes, Ordering::AcqRel);
        writer.bytes_to_replay += bytes;
        if (CHECKPOINT_AFTER_BYTES..CHECKPOINT_AFTER_BYTES + bytes).contains(&writer.bytes_to_replay) {
            self.checkpoint_wanted.raise();
        }
        Ok(())
    }

    fn sync_and_publish(
        &self,
        journal: &File,
        mut effects: Effects,
        ticket: Ticket,
        named: &mut HashSet<Arc<Path>>,
    ) -> Result<()> {
        effects.files.sort_unstable();
        effects.files.dedup();
        let mut sync_all = || {
            for file in &effects.files {
                // A new segment also needs its name on disk, and its topic's.
                let depth = if named.insert(file.clone()) { 3 } else { 1 };
                file.ancestors().take(depth).try_for_each(sync)?;
            }
            journal.sync_data().at(&self.folder)
        };
        sync_all().map_err(|error| self.fail(error))?;
        self.publish(&mut effects, ticket);
        Ok(())
    }

    fn publish(&self, effects: &mut Effects, ticket: Ticket) {
        effects.files.clear();
        // Whoever sees the ticket flushed sees the new ends, and whoever is woken sees both.
        effects.ends.retain(|(watch, end)| watch.advance_quietly(*end));
        self.progress.send_modify(|progress| progress.flushed = ticket);
        effects.ends.drain(..).for_each(|(watch, _)| watch.wake());
    }

    pub(super) fn fail(&self, error: Error) -> Error {
        if self.health().is_ok() {
            tracing::error!("the store accepts no more writes until it is restarted: {error}");
            self.stop(error.clone());
        }
        error
    }

    /// Answers every later write, and every waiting one, with `reason`.
    pub(super) fn stop(&self, reason: Error) {
        self.progress.send_modify(|progress| progress.failure = Some(reason));
    }
}

impl Writer {
    fn new(file: File, generation: u64) -> Self {
        Self {
            file: Arc::new(file),
            place: Place { generation, position: 0 },
            flushed_bytes: 0,
            needs_seal: false,
            bytes_to_replay: 0,
            spare_frame: vec![0; HEADER_BYTES],
            unflushed: Effects::default(),
        }
    }
}

fn create_file(folder: &Path, generation: u64, fsync: bool) -> Result<File> {
    let path = Journal::path(folder, generation);
    let file = File::create(&path).at(&path)?;
    if fsync {
        sync(folder)?;
    }
    Ok(file)
}

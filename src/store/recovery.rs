//! Brings the store back after a stop or a crash: the last checkpoint, then the journal.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::crc32_iscsi;

use super::database::{Base, Database};
use super::frame::{Change, Frame, HEADER_BYTES, Place};
use super::journal::{Counters, Journal};
use super::partition::Partition;
use super::state::Overlay;
use super::{PartitionKey, Paths};
use crate::batch::Batch;
use crate::error::{AtPath, Error, Result};
use crate::folder::sync_many;
use crate::log::{Entry, Log};

const READ_BYTES: usize = 64 << 10;

pub(super) struct Recovered<'a> {
    paths: &'a Paths,
    pub(super) partitions: HashMap<PartitionKey, Arc<Partition>>,
    pub(super) overlay: Overlay,
    pub(super) counters: Counters,
    pub(super) next_generation: u64,
    /// Files that were read from and may not be on disk yet.
    unflushed: BTreeSet<Arc<Path>>,
}

pub(super) fn recover<'a>(paths: &'a Paths, database: &Database, fsync: bool) -> Result<Recovered<'a>> {
    let saved = database.base()?;
    let base = saved.unwrap_or(Base { generation: 0, counters: Counters::default() });
    let generations: Vec<u64> = journals(&paths.journals)?.into_iter().filter(|&g| g >= base.generation).collect();
    let is_new = saved.is_none() && list(&paths.topics)?.is_empty();
    if !generations.iter().copied().eq(base.generation..base.generation + generations.len() as u64)
        || generations.is_empty() && !is_new
    {
        let folder = paths.journals.display();
        return Err(Error::Unreadable(format!("{folder} and the database beside it do not match: a file is missing")));
    }

    let restore = |snapshot: super::partition::Snapshot| {
        let log = Log::restore(paths.stem(snapshot.key), snapshot.start, &snapshot.segments);
        log.files().try_for_each(|(file, length)| check_length(file, length))?;
        Ok((snapshot.key, Partition::new(snapshot.key, log, snapshot.sequencer, snapshot.aborts)))
    };
    let mut recovered = Recovered {
        paths,
        partitions: database.logs()?.into_iter().map(restore).collect::<Result<_>>()?,
        overlay: Overlay::default(),
        counters: base.counters,
        next_generation: base.generation + generations.len() as u64,
        unflushed: BTreeSet::new(),
    };
    generations.iter().try_for_each(|&generation| recovered.replay(generation))?;
    if fsync {
        // Writes that were only in the page cache are about to be served.
        let files: BTreeSet<&Path> = recovered.unflushed.iter().flat_map(|file| file.ancestors().take(3)).collect();
        sync_many(files)?;
    }
    recovered.remove_strays()?;
    Ok(recovered)
}

pub(super) fn remove_journals_before(folder: &Path, generation: u64) -> Result<()> {
    let old = journals(folder)?.into_iter().filter(|&old| old < generation);
    old.map(|old| Journal::path(folder, old)).try_for_each(|path| fs::remove_file(&path).at(&path))
}

impl Recovered<'_> {
    fn replay(&mut self, generation: u64) -> Result<()> {
        let path = Journal::path(&self.paths.journals, generation);
        let file = File::open(&path).at(&path)?;
        let (length, mut place) = (file.metadata().at(&path)?.len(), Place { generation, position: 0 });
        let (mut reader, mut spare) = (BufReader::with_capacity(READ_BYTES, file), Vec::new());
        while let Some(bytes) = next_frame(&mut reader, place, spare).at(&path)? {
            let Some(frame) = Frame::read(&bytes, place) else { break };
            let unknown = || Error::Unreadable(format!("{} was written by a later release", path.display()));
            let changes = frame.changes().ok_or_else(unknown)?;
            let Some(in_place) = self.read_in_place(&changes) else { break };
            self.apply(changes, in_place, &bytes)?;
            self.counters.next_sequence = self.counters.next_sequence.max(frame.next_sequence);
            place.position += bytes.len() as u64;
            spare = bytes.into();
        }
        if place.position < length {
            let mut tail = Vec::new();
            reader.seek(SeekFrom::Start(place.position)).and_then(|_| reader.read_to_end(&mut tail)).at(&path)?;
            self.cut_torn_tail(&path, &tail, place)?;
        }
        self.unflushed.extend((length > 0).then(|| path.into()));
        Ok(())
    }

    /// The data of a frame's new in-place appends, in order. None if some of it never reached the disk.
    fn read_in_place(&mut self, changes: &[Change<'_>]) -> Option<Vec<Bytes>> {
        let mut begun = HashMap::new();
        let mut found = Vec::new();
        for change in changes {
            let Change::Append { partition, entry, data } = change else { continue };
            if entry.position == 0 {
                begun.insert(*partition, entry.offset);
            }
            if data.is_some() {
                continue;
            }
            let stored = self.partition(*partition);
            let log = &stored.inner.lock().log;
            if entry.offset >= log.end() {
                let base = begun.get(partition).or(log.summaries().next_back().map(|open| &open.base))?;
                let path = log.data_path(*base);
                let mut bytes = vec![0; entry.stored_bytes()];
                File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, entry.position.into())).ok()?;
                found.push(Some(bytes).filter(|bytes| crc32_iscsi(bytes) == entry.checksum)?.into());
                self.unflushed.insert(path);
            }
        }
        Some(found)
    }

    fn apply(&mut self, changes: Vec<Change<'_>>, in_place: Vec<Bytes>, frame: &Bytes) -> Result<()> {
        let mut in_place = in_place.into_iter();
        for change in changes {
            match change {
                Change::Append { partition, entry, data } => {
                    let bytes = || data.map(|data| frame.slice_ref(data)).or_else(|| in_place.next());
                    self.reappend(partition, entry, data, bytes)?;
                }
                Change::Start { partition, offset } => {
                    let partition = self.partition(partition);
                    let mut inner = partition.inner.lock();
                    inner.is_dirty = true;
                    inner.advance_start(offset);
                }
                Change::State { key, item } => self.overlay.set(key, item),
            }
        }
        Ok(())
    }

    fn reappend(
        &mut self,
        key: PartitionKey,
        entry: Entry,
        journaled: Option<&[u8]>,
        bytes: impl FnOnce() -> Option<Bytes>,
    ) -> Result<()> {
        let partition = self.partition(key);
        let mut inner = partition.inner.lock();
        if entry.offset < inner.log.end() {
            return Ok(());
        }
        let batch = bytes().and_then(|bytes| Batch::parse(bytes.slice(..entry.batch_bytes as usize)).ok());
        let Some(batch) = batch.filter(|_| entry.offset == inner.log.end()) else {
            let (stem, end) = (self.paths.stem(key), inner.log.end());
            return Err(Error::Unreadable(format!("{}: the journal lacks offset {end}", stem.display())));
        };
        inner.log.reappend(entry, journaled, Log::buffer_share(self.partitions.len()))?;
        inner.sequence(&batch, &entry);
        inner.is_dirty = true;
        partition.end.advance(entry.end_offset());
        self.counters.last_arrival = self.counters.last_arrival.max(entry.arrival);
        Ok(())
    }

    /// Cuts the file at a bad frame, unless something later shows that the frame had been flushed.
    fn cut_torn_tail(&self, path: &Path, tail: &[u8], bad: Place) -> Result<()> {
        let mut later_frames = (0..tail.len())
            .filter_map(|at| Frame::read(&tail[at..], Place { position: bad.position + at as u64, ..bad }));
        let next = Journal::path(&self.paths.journals, bad.generation + 1);
        if later_frames.any(|frame| frame.flushed_bytes > bad.position)
            || fs::metadata(next).is_ok_and(|next| next.len() > 0)
        {
            return Err(Error::Unreadable(format!(
                "{}: the write at byte {} was flushed and has since been damaged, here or in its segment",
                path.display(),
                bad.position
            )));
        }

        tracing::warn!("{}: dropping {} bytes of a write that a crash cut short", path.display(), tail.len());
        File::options().write(true).open(path).and_then(|file| file.set_len(bad.position)).at(path)
    }

    /// Removes segments that a crash left behind. Those that the checkpoint lists wait for the next one.
    fn remove_strays(&self) -> Result<()> {
        let mut known = BTreeSet::new();
        for partition in self.partitions.values() {
            let inner = partition.inner.lock();
            known.extend(inner.log.files().map(|(file, _)| file).chain(&inner.unused_files).cloned());
        }
        let is_segment = |file: &PathBuf| file.extension().is_some_and(|kind| kind == "batches" || kind == "index");
        for topic in list(&self.paths.topics)?.iter().filter(|topic| topic.is_dir()) {
            for file in list(topic)?.into_iter().filter(|file| is_segment(file) && !known.contains(&**file)) {
                fs::remove_file(&file).at(&file)?;
            }
        }
        Ok(())
    }

    fn partition(&mut self, key: PartitionKey) -> Arc<Partition> {
        let empty = || Partition::empty(key, self.paths.stem(key));
        self.partitions.entry(key).or_insert_with(empty).clone()
    }
}

/// As much of the next frame as the file has. None if there is no sound header.
fn next_frame(reader: &mut impl Read, place: Place, mut bytes: Vec<u8>) -> io::Result<Option<Bytes>> {
    bytes.clear();
    reader.take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
    let Some(length) = bytes.first_chunk().and_then(|header| Frame::length(header, place)) else { return Ok(None) };
    bytes.reserve(length as usize);
    reader.take(length - HEADER_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Some(bytes.into()))
}

fn check_length(file: &Path, expected: u64) -> Result<()> {
    let found = fs::metadata(file).at(file)?.len();
    if found < expected {
        return Err(Error::Unreadable(format!(
            "{} has {found} bytes of the {expected} that were stored",
            file.display()
        )));
    }
    Ok(())
}

fn journals(folder: &Path) -> Result<BTreeSet<u64>> {
    let generation = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".journal")?.parse().ok();
    Ok(list(folder)?.iter().filter_map(generation).collect())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).at(folder)
}

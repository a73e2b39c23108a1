//! An append-only file whose newest bytes may still be in memory.

use std::fs::{self, File};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::{AtPath, Result};

/// No descriptor is kept: the file is opened for each use, which costs little beside writes and
/// reads of this size, and lets a process hold more partitions than it may hold open files.
#[derive(Debug)]
pub(super) struct BufferedFile {
    pub(super) path: Arc<Path>,
    written: u64,
    buffer: Vec<u8>,
}

impl BufferedFile {
    /// Whatever the file holds past `length` is left from before a crash, and will be overwritten.
    pub(super) fn new(path: Arc<Path>, length: u64) -> Self {
        Self { path, written: length, buffer: Vec::new() }
    }

    pub(super) fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub(super) fn written_len(&self) -> u64 {
        self.written
    }

    pub(super) fn buffered_len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Writes the buffer and then `parts` to the file. After an error nothing has changed.
    pub(super) fn write_through(&mut self, parts: &[&[u8]]) -> Result<()> {
        let mut slices: Vec<_> = [&self.buffer[..]].iter().chain(parts).map(|part| IoSlice::new(part)).collect();
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        if length > 0 {
            self.write_at_end(&mut slices).at(&self.path)?;
            self.written += length as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    pub(super) fn release_buffer(&mut self) -> Result<()> {
        self.write_through(&[])?;
        self.buffer = Vec::new();
        Ok(())
    }

    /// Takes in `length` bytes that are already in the file, after those in the buffer.
    pub(super) fn skip(&mut self, length: usize) -> Result<()> {
        self.write_through(&[])?;
        self.written += length as u64;
        Ok(())
    }

    /// Divides `range` into the stretch that is in the file and the bytes that are in memory.
    pub(super) fn locate(&self, range: Range<u64>) -> (Range<u64>, &[u8]) {
        let in_buffer = |position: u64| position.saturating_sub(self.written) as usize;
        let in_file = range.start.min(self.written)..range.end.min(self.written);
        (in_file, &self.buffer[in_buffer(range.start)..in_buffer(range.end)])
    }

    /// Fills `out` from `position`. `handle` keeps the file open between calls.
    pub(super) fn read(&self, handle: &mut Option<File>, position: u64, out: &mut [u8]) -> Result<()> {
        let (in_file, in_buffer) = self.locate(position..position + out.len() as u64);
        let (from_file, from_buffer) = out.split_at_mut(out.len() - in_buffer.len());
        from_buffer.copy_from_slice(in_buffer);
        if !from_file.is_empty() {
            let file = match handle {
                Some(file) => file,
                None => handle.insert(File::open(&self.path).at(&self.path)?),
            };
            file.read_exact_at(from_file, in_file.start).at(&self.path)?;
        }
        Ok(())
    }

    fn write_at_end(&self, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let open = || File::options().write(true).create(self.written == 0).truncate(false).open(&self.path);
        let mut file = match (open(), self.path.parent()) {
            (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound && self.written == 0 => {
                fs::create_dir_all(folder).and_then(|()| open())?
            }
            (opened, _) => opened?,
        };
        file.seek(SeekFrom::Start(self.written))?;
        while !slices.is_empty() {
            match file.write_vectored(slices)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => IoSlice::advance_slices(&mut slices, count),
            }
        }
        Ok(())
    }
}

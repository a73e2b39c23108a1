//! A segment that is being written to replace others. Its offsets may have gaps.

use std::fs;
use std::path::PathBuf;

use super::segment::{Rewrite, Segment, SegmentSummary};
use super::{Entry, MAX_BUFFER_BYTES, Origin, checksum};
use crate::batch::{Batch, PREFIX_BYTES};
use crate::error::Result;
use crate::types::{Offset, Timestamp};

/// Unless it is finished, its files go when it does.
pub struct Draft {
    stem: PathBuf,
    base: Offset,
    rewrite: Rewrite,
    segment: Option<Segment>,
}

impl Draft {
    pub fn new(stem: PathBuf, base: Offset) -> Self {
        let rewrite = Rewrite { id: fastrand::u64(..), clean_end: base, delete_horizon: None };
        Self { stem, base, rewrite, segment: None }
    }

    pub fn data_bytes(&self) -> u64 {
        self.segment.as_ref().map_or(0, |segment| segment.data.len())
    }

    /// Adds `batch` at the offset, arrival time and sequence number of `was`.
    pub fn push(&mut self, was: Entry, batch: &Batch) -> Result<()> {
        let prefix = batch.prefix_at(was.offset);
        let parts = [&prefix[..], &batch.bytes()[PREFIX_BYTES..]];
        let latest = self.segment.as_ref().map_or(Timestamp::NONE, |segment| segment.summary.last.max_timestamp);
        let entry = Entry {
            count: batch.span(),
            position: self.data_bytes() as u32,
            batch_bytes: batch.bytes().len() as u32,
            original_bytes: 0,
            max_timestamp: latest.max(batch.max_timestamp()),
            origin: if batch.count() == 0 { Origin::Control } else { Origin::Rewritten },
            checksum: checksum(&parts),
            ..was
        };
        self.rewrite.delete_horizon = self.rewrite.delete_horizon.into_iter().chain(batch.delete_horizon()).min();
        let (base, rewrite) = (self.base, Some(self.rewrite));
        let begun = SegmentSummary { base, first_arrival: entry.arrival, entries: 0, last: entry, rewrite };
        let segment = self.segment.get_or_insert_with(|| Segment::new(&self.stem, begun, 0));
        segment.write(Some(&parts), entry.stored_bytes(), MAX_BUFFER_BYTES)?;
        segment.push(entry);
        Ok(())
    }

    /// Ends the segment where `last` does, with an empty batch if nothing of `last` was kept.
    pub fn finish(mut self, last: Entry, clean_end: Offset) -> Result<SegmentSummary> {
        if self.segment.as_ref().is_none_or(|segment| segment.summary.end() < last.end_offset()) {
            self.push(last, &Batch::empty(last.count))?;
        }
        let segment = self.segment.as_mut().expect("the segment has an entry");
        segment.release_buffers()?;
        let summary = SegmentSummary { rewrite: Some(Rewrite { clean_end, ..self.rewrite }), ..segment.summary };
        self.segment = None;
        Ok(summary)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        for file in self.segment.iter().flat_map(Segment::files) {
            // What is left goes at the next start.
            let _ = fs::remove_file(&file.path);
        }
    }
}

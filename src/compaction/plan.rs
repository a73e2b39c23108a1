//! Decides whether a partition is due for compaction, and which segments become one. No I/O and no clock.

use std::ops::Range;

use crate::log::SegmentSummary;
use crate::topics::settings::Compaction;
use crate::types::{Offset, Timestamp};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan<'a> {
    /// The segments that may be rewritten.
    pub(super) segments: &'a [SegmentSummary],
    /// The records whose keys have not been looked at yet.
    pub(super) dirty: Range<Offset>,
}

/// Where the records that compaction has not seen begin. The segment's end if it has seen all.
pub fn clean_end(segment: &SegmentSummary) -> Offset {
    segment.rewrite.map_or(segment.base, |rewrite| rewrite.clean_end.clamp(segment.base, segment.end()))
}

pub(super) fn plan(closed: &[SegmentSummary], stable: Offset, rules: Compaction, now: Timestamp) -> Option<Plan<'_>> {
    let is_ripe =
        |segment: &&SegmentSummary| segment.end() <= stable && now.since(segment.last.arrival) >= rules.min_lag;
    let segments = &closed[..closed.iter().take_while(is_ripe).count()];
    let end = segments.last()?.end();
    let dirty = &segments[segments.iter().take_while(|segment| clean_end(segment) == segment.end()).count()..];
    let bytes = |segments: &[SegmentSummary]| segments.iter().map(SegmentSummary::data_bytes).sum::<u64>() as f64;
    let is_due = dirty.first().is_some_and(|oldest| {
        bytes(dirty) >= bytes(segments) * rules.min_dirty_ratio || now.since(oldest.first_arrival) >= rules.max_lag
    });
    let has_expired_tombstones =
        segments.iter().filter_map(|segment| segment.rewrite?.delete_horizon).any(|horizon| horizon <= now);
    (is_due || has_expired_tombstones).then(|| Plan { segments, dirty: dirty.first().map_or(end, clean_end)..end })
}

/// Neighbours that together have no more than `max_bytes`, or one segment that has more.
pub(super) fn groups(mut segments: &[SegmentSummary], max_bytes: u64) -> impl Iterator<Item = Range<Offset>> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fits = |segment: &&SegmentSummary| {
            bytes += segment.data_bytes();
            bytes <= max_bytes
        };
        let group = segments.split_off(..segments.iter().take_while(fits).count().max(1))?;
        Some(group.first()?.base..group.last()?.end())
    })
}

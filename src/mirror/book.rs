//! Which record of the source became which of the target, for one partition. No I/O and no clock.
//!
//! Copied records are counted from 0, and the count is the producer sequence number that each carries at the target. A
//! *track* gives a record's offset on one side from its count, and needs a point only where offsets skip.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::types::Offset;

/// The points that a track keeps in memory. Older ones are read from the ledger again when a group needs them.
const MAX_POINTS: usize = 1 << 16;

pub type Count = i64;

/// From this count on, offsets rise by one with each record, until the next point.
pub type Point = (Count, Offset);

#[derive(Debug, Clone, Default)]
pub struct Track {
    points: VecDeque<Point>,
    /// The count after the last record.
    pub end: Count,
}

#[derive(Debug, Clone, Default)]
pub struct Book {
    /// It runs ahead of the other while records are on their way.
    pub source: Track,
    pub target: Track,
    /// Below these offsets, every record to copy is on the source track, and every copy on the target track.
    pub source_next: Offset,
    pub target_next: Offset,
}

/// What a book has gained since it was last written down. It replaces whatever is known from its first points on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub source: Vec<Point>,
    pub target: Vec<Point>,
    pub copied: Count,
    pub source_next: Offset,
    pub target_next: Offset,
}

/// Where a group goes on at the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Translated {
    pub offset: Offset,
    /// No record that the group has read lies after the offset.
    pub is_exact: bool,
    /// A record that it has not read has already left the target.
    pub misses: bool,
}

impl Track {
    /// Adds `records` consecutive offsets. Returns whether that took a new point.
    pub fn push(&mut self, first: Offset, records: i64) -> bool {
        let skips = self.offset_of(self.end) != Some(first);
        if skips {
            self.set((self.end, first));
        }
        self.end += records;
        skips
    }

    /// The last point's line goes on past the end.
    pub fn offset_of(&self, count: Count) -> Option<Offset> {
        let (from, offset) = self.points.get(self.points.partition_point(|point| point.0 <= count).checked_sub(1)?)?;
        Some(Offset(offset.0 + count - from))
    }

    /// How many records lie below `offset`. None if that part of the track is not in memory.
    pub fn count_below(&self, offset: Offset) -> Option<Count> {
        let after = self.points.partition_point(|point| point.1 <= offset);
        let limit = self.points.get(after).map_or(self.end, |next| next.0.min(self.end));
        match after.checked_sub(1).map(|at| self.points[at]) {
            Some((count, from)) => Some(limit.min(count + offset.0 - from.0)),
            None => (limit == 0).then_some(0),
        }
    }

    /// The first offset from this one on that is not on the track.
    fn first_gap(&self, offset: Offset) -> Option<Offset> {
        let count = self.count_below(offset)?;
        let run_end =
            self.points.iter().skip(self.points.partition_point(|point| point.0 <= count)).map(|point| point.0).next();
        let is_on_track = count < self.end && self.offset_of(count) == Some(offset);
        Some(if is_on_track { Offset(offset.0 + run_end.unwrap_or(self.end).min(self.end) - count) } else { offset })
    }

    /// The points that describe the records from `count` on.
    fn since(&self, count: Count) -> Vec<Point> {
        let later = self.points.range(self.points.partition_point(|point| point.0 <= count)..).copied();
        self.offset_of(count).map(|offset| (count, offset)).into_iter().chain(later).collect()
    }

    fn set(&mut self, point: Point) {
        self.points.truncate(self.points.partition_point(|known| known.0 < point.0));
        if self.offset_of(point.0) != Some(point.1) {
            self.points.push_back(point);
        }
    }

    fn forget_oldest(&mut self, keep_from: Count) {
        let needed = self.points.partition_point(|point| point.0 <= keep_from).saturating_sub(1);
        self.points.drain(..self.points.len().saturating_sub(MAX_POINTS).min(needed));
    }
}

impl Book {
    pub fn copied(&self) -> Count {
        self.target.end
    }

    /// Every record below this source offset is at the target.
    pub fn copied_up_to(&self) -> Offset {
        self.source.offset_of(self.copied()).filter(|_| self.source.end > self.copied()).unwrap_or(self.source_next)
    }

    /// `since` is the count of the last page.
    pub fn page(&self, since: Count) -> Page {
        Page {
            source: self.source.since(since),
            target: self.target.since(since),
            copied: self.copied(),
            source_next: self.copied_up_to(),
            target_next: self.target_next,
        }
    }

    pub fn apply(&mut self, page: &Page) {
        page.source.iter().for_each(|&point| self.source.set(point));
        page.target.iter().for_each(|&point| self.target.set(point));
        (self.source.end, self.target.end) = (page.copied, page.copied);
        (self.source_next, self.target_next) = (page.source_next, page.target_next);
        self.forget_oldest(page.copied);
    }

    pub fn forget_oldest(&mut self, keep_from: Count) {
        [&mut self.source, &mut self.target].into_iter().for_each(|track| track.forget_oldest(keep_from));
    }

    /// Takes in a batch of this mirror's that was found at the target.
    pub fn note_copy(&mut self, offset: Offset, first_sequence: i32, records: u32) {
        // Compaction may have removed batches before it.
        if let Some(missed) = self.missed_before(first_sequence) {
            if missed > 0 {
                self.target.push(Offset((offset.0 - missed).max(self.target_next.0)), missed);
            }
            self.target.push(offset, records.into());
        }
    }

    /// Takes in copies from `offset` on that have left the target, and that only its memory of the producer tells of.
    pub fn note_expired_copies(&mut self, offset: Offset, next_sequence: i32) {
        self.missed_before(next_sequence)
            .filter(|&missed| missed > 0)
            .inspect(|&missed| _ = self.target.push(offset, missed));
    }

    /// None if the book is past that sequence number.
    fn missed_before(&self, sequence: i32) -> Option<Count> {
        Some((i64::from(sequence) - self.copied()) & i64::from(i32::MAX)).filter(|&missed| missed < 1 << 30)
    }

    /// Drops what was planned and never arrived, and goes on after the last record that did.
    pub fn resume(&mut self) {
        let copied = self.copied();
        let after_last = self.source.offset_of(copied - 1).map(|last| last + 1);
        self.source_next = self.copied_up_to().max(after_last.unwrap_or_default());

        self.source.end = copied;
    }

    /// The first target offset that a group at `offset` of the source has not read, so that it never misses a record.
    ///
    /// The target also holds records that were written there, from `target_start` on. `returned` is the book of the
    /// mirror that has copied those to the source, if there is one. None if a track is not in memory that far back.
    pub fn translate(&self, offset: Offset, returned: Option<&Self>, target_start: Offset) -> Option<Translated> {
        let read = self.source.count_below(offset)?.min(self.copied());
        let (first_unread_own, last_read_own) = match returned {
            None => (Offset(0), None),
            Some(book) => {
                let read = book.target.count_below(offset)?;
                let last_read = if read > 0 { Some(book.source.offset_of(read - 1)?) } else { None };
                (if read < book.copied() { book.source.offset_of(read)? } else { book.source_next }, last_read)
            }
        };
        let next_copy = if read < self.copied() { Some(self.target.offset_of(read)?) } else { None };
        let own = self.target.first_gap(first_unread_own.max(target_start))?;
        let resume_at = next_copy.map_or(own, |copy| copy.clamp(target_start, own));
        let unread_own = returned.and_then(|_| self.target.first_gap(first_unread_own));
        let misses = next_copy.into_iter().chain(unread_own).any(|unread| unread < target_start);
        let last_read = (read > 0).then(|| self.target.offset_of(read - 1)).flatten().max(last_read_own);
        Some(Translated {
            offset: resume_at,
            is_exact: last_read < Some(resume_at) && offset <= self.copied_up_to(),
            misses,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Offset;

    /// Two logs of numbered records, with markers as None, and a mirror each way.
    #[test]
    fn a_translated_group_misses_nothing_and_repeats_nothing_if_it_is_told_so() {
        let mut exact = 0;
        for seed in 0..400 {
            let (mut random, mut logs, mut books) =
                (fastrand::Rng::with_seed(seed), <[Vec<Option<(usize, u32)>>; 2]>::default(), <[Book; 2]>::default());
            let mut ledgers = books.clone();
            for number in 0..40 {
                let side = usize::from(random.u32(..40) < number);
                match random.u8(..5) {
                    0 => logs[side].push(None),
                    1 | 2 => logs[side].push(Some((side, number))),
                    _ => {
                        let (from, book) = (random.usize(..2), &mut Book::default());
                        std::mem::swap(book, &mut books[from]);
                        let since = book.copied();
                        for (offset, record) in
                            logs[from].clone().into_iter().enumerate().skip(book.source_next.0 as usize)
                        {
                            if record.is_some_and(|(origin, _)| origin == from) {
                                book.source.push(Offset(offset as i64), 1);
                                book.target.push(Offset(logs[1 - from].len() as i64), 1);
                                logs[1 - from].push(record);
                            }
                            book.source_next = Offset(offset as i64 + 1);
                        }
                        ledgers[from].apply(&book.page(since));
                        books[from] = if random.bool() { book.clone() } else { ledgers[from].clone() };
                    }
                }
            }
            for (from, position) in (0..2).flat_map(|from| (0..=logs[from].len()).map(move |position| (from, position)))
            {
                let translated =
                    books[from].translate(Offset(position as i64), Some(&ledgers[1 - from]), Offset(0)).unwrap();
                let (passed, ahead) = logs[1 - from].split_at(translated.offset.0 as usize);
                let has_read = |record: &(usize, u32)| logs[from][..position].contains(&Some(*record));
                assert!(passed.iter().flatten().all(has_read), "seed {seed}");
                assert!(!translated.is_exact || !ahead.iter().flatten().any(has_read), "seed {seed}");
                exact += usize::from(translated.is_exact);
            }
        }
        assert!(exact > 2000, "{exact}");
    }
}

//! Kinesis's 128-bit hash space.

use std::fmt;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

/// A point in the hash space.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HashKey(pub u128);

impl HashKey {
    /// Where Kinesis places a record with this partition key.
    pub fn of(partition_key: &[u8]) -> Self {
        Self(u128::from_be_bytes(Md5::digest(partition_key).into()))
    }
}

impl fmt::Display for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A stretch of the hash space, with both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HashRange {
    pub first: HashKey,
    pub last: HashKey,
}

impl HashRange {
    pub const ALL: Self = Self::new(0, u128::MAX);

    pub const fn new(first: u128, last: u128) -> Self {
        Self { first: HashKey(first), last: HashKey(last) }
    }

    pub fn contains(self, key: HashKey) -> bool {
        self.first <= key && key <= self.last
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// One less than the number of keys, which for the whole space does not fit in 128 bits.
    pub fn span(self) -> u128 {
        self.last.0 - self.first.0
    }

    /// The first key of the upper half.
    pub fn middle(self) -> HashKey {
        HashKey(self.first.0 + self.span().div_ceil(2))
    }

    /// Near the start, so that halving a range leaves it in the lower half, yet far enough in that
    /// AWS's rounding of a boundary never crosses it.
    pub fn anchor(self) -> HashKey {
        self.middle().min(HashKey(self.first.0.saturating_add(1 << 66)))
    }

    /// The two sides of a cut, the upper starting at `key`. None if one would be empty.
    pub fn split_at(self, key: HashKey) -> Option<(Self, Self)> {
        (self.first < key && key <= self.last)
            .then(|| (Self { last: HashKey(key.0 - 1), ..self }, Self { first: key, ..self }))
    }

    /// Divides the range into `count` parts whose widths differ by at most one key.
    pub fn divide(self, count: u32) -> Vec<Self> {
        let count = u128::from(count);
        let (step, rest) = (self.span() / count, self.span() % count + 1);
        // The last part's bound may be 2^128, which wraps to 0 and back.
        let start = |part: u128| (self.first.0 + step * part).wrapping_add(rest * part / count);
        (0..count).map(|part| Self::new(start(part), start(part + 1).wrapping_sub(1))).collect()
    }

    /// Whether sorted `ranges` cover the whole space exactly once.
    pub fn tile(ranges: &[Self]) -> bool {
        ranges.first().is_some_and(|range| range.first == Self::ALL.first)
            && ranges.last().is_some_and(|range| range.last == Self::ALL.last)
            && ranges.windows(2).all(|pair| pair[0].last.0.checked_add(1) == Some(pair[1].first.0))
    }
}

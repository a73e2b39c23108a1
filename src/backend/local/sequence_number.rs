//! The sequence numbers that Kinesis clients see.

use std::ops::Range;

use serde::{Serialize, Serializer};

use crate::types::{ShardId, TopicId};

/// 56 digits, as on AWS: "49", ten from the topic's id, twenty of the store's sequence number, twelve of the
/// shard, and twelve that are zero for a record. Numbers therefore rise through splits and merges.
#[derive(Debug, Clone, Copy)]
pub struct LocalSequenceNumber([u8; 56]);

const SEQUENCE: Range<usize> = 12..32;
const SHARD: Range<usize> = 32..44;

impl LocalSequenceNumber {
    pub fn new(topic: TopicId, shard: ShardId, sequence: u64) -> Self {
        let mut digits = [b'0'; 56];
        digits[..2].copy_from_slice(b"49");
        put_digits(&mut digits[2..SEQUENCE.start], topic.0.as_u128() as u64 % 10_000_000_000);
        put_digits(&mut digits[SEQUENCE], sequence);
        put_digits(&mut digits[SHARD], shard.0.into());
        Self(digits)
    }

    /// Lies between two records, so that resuming at it and after it mean the same.
    pub fn before(topic: TopicId, shard: ShardId, sequence: u64) -> Self {
        let mut number = Self::new(topic, shard, sequence.saturating_sub(1));
        number.0[55] = b'1';
        number
    }

    /// The first sequence number at `text`, or after it. None if `text` is not a number of this shard.
    pub fn locate(text: &str, topic: TopicId, shard: ShardId, is_after: bool) -> Option<u64> {
        let sequence: u64 = text.get(SEQUENCE)?.parse().ok()?;
        let exact = Self::new(topic, shard, sequence);
        let is_own = text.len() == exact.0.len() && text.get(..SHARD.end) == exact.as_str().get(..SHARD.end);
        sequence.checked_add((is_after || text != exact.as_str()).into()).filter(|_| is_own)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("digits")
    }
}

impl Serialize for LocalSequenceNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

fn put_digits(out: &mut [u8], value: u64) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    let start = out.len() - digits.len();
    out[start..].copy_from_slice(digits);
}

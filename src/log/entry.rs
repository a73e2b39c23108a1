//! The index entry that describes one stored write.

use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::types::{Offset, ShardId, Timestamp};

pub const ENTRY_BYTES: usize = 64;

/// Who made a write, which decides what a Kinesis reader sees of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
#[repr(u32)]
pub enum Origin {
    /// A Kafka producer's batch.
    Kafka = 0,
    /// Kinesis records, one per Kafka record: the key is the partition key, the value the data.
    Native = 1,
    /// User records from one KPL aggregate. Where the aggregate spans several partitions, only the
    /// last entry carries the original record.
    Aggregate = 2,
    /// Nothing for a reader: a transaction's marker, or a batch that compaction has emptied.
    Control = 3,
    /// What compaction or archiving has kept of any other write.
    Rewritten = 4,
}

impl Origin {
    /// For a write that came through the Kafka API.
    pub fn of(batch: &Batch) -> Self {
        if batch.is_control() { Self::Control } else { Self::Kafka }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub offset: Offset,
    /// The offsets that the write covers.
    pub count: u32,
    /// Where the write starts in its segment's data file.
    pub position: u32,
    pub batch_bytes: u32,
    /// The length of the original Kinesis record that follows the batch, or 0.
    pub original_bytes: u32,
    /// The highest record timestamp in the segment so far, so that it can be searched.
    pub max_timestamp: Timestamp,
    pub arrival: Timestamp,
    /// Orders the write among all others in the store. Its records count on from here.
    pub sequence: u64,
    pub shard: ShardId,
    pub origin: Origin,
    /// CRC-32C of the batch and the original.
    pub checksum: u32,
}

impl Entry {
    pub fn end_offset(&self) -> Offset {
        self.offset + self.count
    }

    /// A Kinesis reader may see a large batch as more pieces than it has records, so it gets spare numbers.
    pub fn end_sequence(&self) -> u64 {
        self.sequence + u64::from(self.count + (self.batch_bytes >> 19))
    }

    pub fn stored_bytes(&self) -> usize {
        self.batch_bytes as usize + self.original_bytes as usize
    }

    pub fn end_position(&self) -> u64 {
        u64::from(self.position) + self.stored_bytes() as u64
    }

    pub fn encode(&self) -> [u8; ENTRY_BYTES] {
        let mut bytes = [0; ENTRY_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.offset.0);
        out.put_u32(self.count);
        out.put_u32(self.position);
        out.put_u32(self.batch_bytes);
        out.put_u32(self.original_bytes);
        out.put_i64(self.max_timestamp.0);
        out.put_i64(self.arrival.0);
        out.put_u64(self.sequence);
        out.put_u32(self.shard.0);
        out.put_u32(self.origin as u32);
        out.put_u32(self.checksum);
        let (fields, own_checksum) = bytes.split_at_mut(ENTRY_BYTES - 4);
        own_checksum.copy_from_slice(&crc32_iscsi(fields).to_be_bytes());
        bytes
    }

    /// None if the entry is damaged.
    pub fn decode(bytes: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let (mut fields, own_checksum) = bytes.split_last_chunk()?;
        if crc32_iscsi(fields) != u32::from_be_bytes(*own_checksum) {
            return None;
        }
        Some(Self {
            offset: Offset(fields.get_i64()),
            count: fields.get_u32(),
            position: fields.get_u32(),
            batch_bytes: fields.get_u32(),
            original_bytes: fields.get_u32(),
            max_timestamp: Timestamp(fields.get_i64()),
            arrival: Timestamp(fields.get_i64()),
            sequence: fields.get_u64(),
            shard: ShardId(fields.get_u32()),
            origin: Origin::from_repr(fields.get_u32())?,
            checksum: fields.get_u32(),
        })
    }
}

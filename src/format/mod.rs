//! How Kafka batches are written into Kinesis records, and how any Kinesis record is read.
//!
//! Reading needs no setting: each record says what it is.

pub mod aggregate;
mod envelope;
mod kpl;
pub mod plain;

use std::borrow::Cow;

use bytes::Bytes;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use self::aggregate::{Aggregate, UserRecord};
use self::envelope::{Envelope, Opened};
use self::plain::Plain;
use crate::batch::{Batch, BatchError, ValidBatch};
use crate::error::{Error, Result};
use crate::layout::HashKey;
use crate::types::{PartitionId, TopicId};

/// More than a record needs beside its pieces: partition key, hash key, envelope and checksums.
const RECORD_OVERHEAD_BYTES: usize = 192;
/// More than a piece needs beside its contents.
const PIECE_OVERHEAD_BYTES: usize = 24;

/// A shard takes 1 MiB a second, so records stay within that even where the stream allows more.
pub const DEFAULT_RECORD_BYTES: usize = 1 << 20;
pub const MAX_PARTITION_KEY_CHARS: usize = 256;

/// How a topic's Kafka records are written to its stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Packed(Packing),
    Plain(Plain),
}

impl Format {
    pub fn packing(self) -> Option<Packing> {
        match self {
            Self::Packed(packing) => Some(packing),
            Self::Plain(_) => None,
        }
    }

    /// Kinesis readers know nothing of transactions, so a format that they can read needs the mapping's consent.
    pub fn check_transactions(self, has_consent: bool) -> Result<()> {
        match self {
            Self::Plain(_) => Err(Error::Refused("format `plain` cannot carry transactions".into())),
            Self::Packed(Packing::Kpl) if !has_consent => Err(Error::Refused(
                "in format `kpl` Kinesis readers would see aborted records: give the topic's mapping \
                 `transactions: true` to accept that, or `format: kafka`"
                    .into(),
            )),
            Self::Packed(_) => Ok(()),
        }
    }
}

/// The formats that pack whole batches, with an envelope that keeps everything about them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// KPL aggregates, which KCL and Firehose unpack. What they cannot hold goes in a private field.
    Kpl,
    /// Kafka's batches as they were sent, still compressed.
    Kafka,
}

/// Orders the puts of one partition. A put counts only if its id is higher than all before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PutId {
    pub epoch: u64,
    pub counter: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Address {
    pub topic: TopicId,
    pub partition: PartitionId,
    pub anchor: HashKey,
}

/// A batch, or as much of one as fits in a Kinesis record, ready to be packed.
#[derive(Debug, Clone)]
pub struct Piece {
    pub index: u32,
    pub is_last: bool,
    /// At least what the piece adds to a record.
    pub size: usize,
    /// In `kpl`, the batch header, which travels with the first piece.
    header: Bytes,
    bytes: Bytes,
}

/// What a Kinesis record turned out to be.
#[derive(Debug)]
pub enum Contents {
    Put(Put),
    Aggregate(Vec<UserRecord>),
    Native,
    /// An envelope of this topic from a later release.
    UnknownVersion(u8),
}

#[derive(Debug)]
pub struct Put {
    pub partition: PartitionId,
    pub id: PutId,
    pub packing: Packing,
    pub parts: Vec<Part>,
}

/// A piece as read back. Joined in order, a batch's parts go to [`Packing::assemble`].
#[derive(Debug)]
pub struct Part {
    pub index: u32,
    pub is_last: bool,
    pub bytes: Bytes,
    /// How many of an aggregate's user records it accounts for.
    pub user_records: usize,
}

impl Packing {
    /// The room for pieces in a record of `record_bytes`.
    pub fn room(record_bytes: usize) -> usize {
        record_bytes - RECORD_OVERHEAD_BYTES
    }

    /// Cuts a batch into pieces that each fit in one record of a stream that takes `max_record_bytes`.
    pub fn split(self, batch: &ValidBatch, max_record_bytes: usize) -> Result<Vec<Piece>> {
        let room = |record_bytes| Self::room(record_bytes) - PIECE_OVERHEAD_BYTES;
        let mut pieces = match self {
            Self::Kpl => kpl::split(batch, room(DEFAULT_RECORD_BYTES), room(max_record_bytes))
                .ok_or_else(|| too_large(max_record_bytes))?,
            Self::Kafka => {
                let whole = batch.batch.bytes();
                let piece = |chunk| Piece::new(Bytes::new(), whole.slice_ref(chunk), chunk.len());
                whole.chunks(room(DEFAULT_RECORD_BYTES)).map(piece).collect()
            }
        };
        let count = pieces.len();
        for (index, piece) in pieces.iter_mut().enumerate() {
            (piece.index, piece.is_last) = (index as u32, index + 1 == count);
        }
        Ok(pieces)
    }

    /// The data of the Kinesis record that carries `pieces`.
    pub fn encode(self, address: Address, id: PutId, pieces: &[Piece]) -> Vec<u8> {
        match self {
            Self::Kpl => kpl::encode(address, id, pieces),
            Self::Kafka => {
                let parts = pieces.iter().map(|piece| envelope::Part::new(piece, piece.bytes.clone(), 0));
                Envelope::new(address.partition, id, parts.collect()).seal(address.topic)
            }
        }
    }

    pub fn assemble(self, joined: Bytes) -> Result<Batch, BatchError> {
        match self {
            Self::Kpl => Batch::from_uncompressed(joined.into()),
            Self::Kafka => Batch::parse(joined),
        }
    }
}

impl Piece {
    fn new(header: Bytes, bytes: Bytes, size: usize) -> Self {
        Self { index: 0, is_last: true, size: size + PIECE_OVERHEAD_BYTES, header, bytes }
    }
}

fn too_large(max_record_bytes: usize) -> Error {
    Error::TooLarge(format!("a record does not fit in the stream's limit of {max_record_bytes} bytes"))
}

/// Reads a record of `topic`'s stream. An envelope counts only if it is the topic's own, and
/// `lives_here` holds for its partition. Anything else is native, whatever it resembles.
pub fn decode(topic: TopicId, data: &Bytes, lives_here: impl Fn(PartitionId) -> bool) -> Contents {
    let aggregate = Aggregate::decode_even_if_empty(data);
    let opened = Envelope::open(aggregate.as_ref().map_or(data, |aggregate| &aggregate.private), topic);
    let put = match (opened, &aggregate) {
        (Opened::UnknownVersion(version), _) => return Contents::UnknownVersion(version),
        (Opened::Foreign, _) => None,
        (Opened::Own(envelope), Some(aggregate)) => kpl::decode(&envelope, &aggregate.records),
        (Opened::Own(envelope), None) => envelope.to_put(Packing::Kafka, |part| Some((part.bytes.clone(), 0))),
    };
    match put.filter(|put| lives_here(put.partition)) {
        Some(put) => Contents::Put(put),
        None => (aggregate.map(|aggregate| aggregate.records).filter(|records| !records.is_empty()))
            .map_or(Contents::Native, Contents::Aggregate),
    }
}

/// The partition key that Kinesis readers see for a Kafka key: the key itself where that is valid,
/// its MD5 in hex where it is not, and the partition's number where there is none.
pub fn partition_key(key: Option<&[u8]>, partition: PartitionId) -> Cow<'_, str> {
    let Some(key) = key.filter(|key| !key.is_empty()) else { return partition.to_string().into() };
    as_partition_key(key)
        .map_or_else(|| format!("{:032x}", u128::from_be_bytes(Md5::digest(key).into())).into(), Cow::from)
}

pub fn as_partition_key(key: &[u8]) -> Option<&str> {
    // AWS counts UTF-16 units. No text has more of those than it has bytes.
    let fits = |text: &&str| {
        text.len() <= MAX_PARTITION_KEY_CHARS || text.encode_utf16().nth(MAX_PARTITION_KEY_CHARS).is_none()
    };
    str::from_utf8(key).ok().filter(|text| !text.is_empty()).filter(fits)
}

#[cfg(test)]
mod tests;

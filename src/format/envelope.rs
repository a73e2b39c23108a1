//! The envelope that marks data as a gateway's put.
//!
//! Its frame is the same in every version: magic, topic id, version, body, and a CRC-32C of all that.

use bytes::{BufMut, Bytes};
use crc_fast::crc32_iscsi;
use prost::Message;

use super::{Packing, Piece, Put, PutId};
use crate::types::{PartitionId, TopicId};

const MAGIC: &[u8] = b"\x89SGW";
/// Version 2 added transactions and their markers, which an earlier release would number wrongly.
const VERSION: u8 = 2;

#[derive(Message)]
pub(super) struct Envelope {
    #[prost(uint32, tag = "1")]
    partition: u32,
    #[prost(uint64, tag = "2")]
    epoch: u64,
    #[prost(uint64, tag = "3")]
    counter: u64,
    #[prost(message, repeated, tag = "4")]
    parts: Vec<Part>,
}

#[derive(Message)]
pub(super) struct Part {
    #[prost(uint32, tag = "1")]
    pub(super) index: u32,
    #[prost(bool, tag = "2")]
    has_more: bool,
    /// In `kpl`, the position in its batch of the piece's first record.
    #[prost(uint32, tag = "3")]
    pub(super) first_record: u32,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) bytes: Bytes,
}

pub(super) enum Opened {
    Own(Envelope),
    UnknownVersion(u8),
    Foreign,
}

impl Envelope {
    pub(super) fn new(partition: PartitionId, id: PutId, parts: Vec<Part>) -> Self {
        Self { partition: partition.0, epoch: id.epoch, counter: id.counter, parts }
    }

    pub(super) fn seal(&self, topic: TopicId) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.encoded_len() + 32);
        out.put_slice(MAGIC);
        out.put_slice(topic.0.as_bytes());
        out.put_u8(VERSION);
        self.encode(&mut out).expect("a vector grows as needed");
        out.put_u32(crc32_iscsi(&out));
        out
    }

    pub(super) fn open(data: &Bytes, topic: TopicId) -> Opened {
        let open = || {
            let (framed, checksum) = data.split_last_chunk()?;
            let (&version, body) = framed.strip_prefix(MAGIC)?.strip_prefix(topic.0.as_bytes())?.split_first()?;
            (crc32_iscsi(framed) == u32::from_be_bytes(*checksum)).then_some((version, body))
        };
        match open() {
            Some((1..=VERSION, body)) => Self::decode(data.slice_ref(body)).map_or(Opened::Foreign, Opened::Own),
            Some((version, _)) => Opened::UnknownVersion(version),
            None => Opened::Foreign,
        }
    }

    /// `restore` gives a part's share of its batch and its number of user records, or None if it is malformed.
    pub(super) fn to_put(
        &self,
        packing: Packing,
        mut restore: impl FnMut(&Part) -> Option<(Bytes, usize)>,
    ) -> Option<Put> {
        let parts = self.parts.iter().map(|part| {
            restore(part).map(|(bytes, user_records)| super::Part {
                index: part.index,
                is_last: !part.has_more,
                bytes,
                user_records,
            })
        });
        let id = PutId { epoch: self.epoch, counter: self.counter };
        Some(Put { partition: PartitionId(self.partition), id, packing, parts: parts.collect::<Option<_>>()? })
    }
}

impl Part {
    pub(super) fn new(piece: &Piece, bytes: Bytes, first_record: u32) -> Self {
        Self { index: piece.index, has_more: !piece.is_last, first_record, bytes }
    }
}

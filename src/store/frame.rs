//! The journal's bytes: a file is a run of frames, and a frame is the changes of one write call.

use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi;
use uuid::Uuid;

use super::PartitionKey;
use crate::log::{ENTRY_BYTES, Entry};
use crate::state::{Item, Key};
use crate::types::{Offset, PartitionId, TopicId};

pub(super) const HEADER_BYTES: usize = 32;

/// Where a frame lies. It is part of the header's checksum, so that a frame is valid nowhere else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) generation: u64,
    pub(super) position: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame<'a> {
    /// How much of the file was known to be on disk when this frame was written. It tells a torn
    /// write, which nobody was promised, from damage to one that was flushed.
    pub(super) flushed_bytes: u64,
    pub(super) next_sequence: u64,
    pub(super) body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn header(&self, place: Place) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        let mut out = &mut header[..];
        out.put_u64(self.body.len() as u64);
        out.put_u64(self.flushed_bytes);
        out.put_u64(self.next_sequence);
        out.put_u32(crc32_iscsi(self.body));
        let (fields, checksum) = header.split_at_mut(HEADER_BYTES - 4);
        checksum.copy_from_slice(&header_checksum(fields, place));
        header
    }

    /// How many bytes the frame with this header has in all. None unless the header is sound.
    pub(super) fn length(header: &[u8; HEADER_BYTES], place: Place) -> Option<u64> {
        let (fields, checksum) = header.split_last_chunk()?;
        let body_bytes = u64::from_be_bytes(*fields.first_chunk()?);
        (body_bytes > 0 && *checksum == header_checksum(fields, place))
            .then(|| body_bytes.saturating_add(HEADER_BYTES as u64))
    }

    /// None unless `bytes`, which were found at `place`, begin with a whole and sound frame.
    pub(super) fn read(bytes: &'a [u8], place: Place) -> Option<Self> {
        let header = bytes.first_chunk()?;
        let (body, mut cursor) =
            (bytes.get(HEADER_BYTES..usize::try_from(Self::length(header, place)?).ok()?)?, &header[8..]);
        let frame = Self { flushed_bytes: cursor.get_u64(), next_sequence: cursor.get_u64(), body };
        (cursor.get_u32() == crc32_iscsi(body)).then_some(frame)
    }

    /// None if the frame holds something that this release does not know.
    pub(super) fn changes(&self) -> Option<Vec<Change<'a>>> {
        let (mut rest, mut changes) = (self.body, Vec::new());
        while let Some(&kind) = rest.first() {
            match kind {
                SEAL => rest = &rest[1..],
                _ => changes.push(Change::read(&mut rest)?),
            }
        }
        Some(changes)
    }
}

fn header_checksum(fields: &[u8], place: Place) -> [u8; 4] {
    let mut bytes = [0; HEADER_BYTES - 4 + 16];
    let mut out = &mut bytes[..];
    out.put_slice(fields);
    out.put_u64(place.generation);
    out.put_u64(place.position);
    crc32_iscsi(&bytes).to_be_bytes()
}

#[derive(Debug)]
pub(super) enum Change<'a> {
    /// Without `data`, the write was large and went straight to its segment.
    Append {
        partition: PartitionKey,
        entry: Entry,
        data: Option<&'a [u8]>,
    },
    Start {
        partition: PartitionKey,
        offset: Offset,
    },
    State {
        key: Key,
        item: Option<Item>,
    },
}

const APPEND: u8 = 1;
const APPEND_IN_PLACE: u8 = 2;
const START: u8 = 3;
const STATE: u8 = 4;
/// No change at all. Its frame only vouches for those before it.
pub(super) const SEAL: u8 = 5;

impl<'a> Change<'a> {
    pub(super) fn write_append(out: &mut Vec<u8>, partition: PartitionKey, entry: &Entry, data: Option<&[&[u8]]>) {
        write_head(out, if data.is_some() { APPEND } else { APPEND_IN_PLACE }, partition);
        out.put_slice(&entry.encode());
        data.unwrap_or_default().iter().for_each(|part| out.put_slice(part));
    }

    pub(super) fn write_start(out: &mut Vec<u8>, partition: PartitionKey, offset: Offset) {
        write_head(out, START, partition);
        out.put_i64(offset.0);
    }

    pub(super) fn write_state(out: &mut Vec<u8>, key: &Key, item: Option<&Item>) {
        out.put_u8(STATE);
        rmp_serde::encode::write(out, &(key, item)).expect("a key and an item always serialise into memory");
    }

    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let kind = rest.try_get_u8().ok()?;
        if kind == STATE {
            let (key, item) = rmp_serde::from_read(rest).ok()?;
            return Some(Self::State { key, item });
        }
        let topic = TopicId(Uuid::from_u128(rest.try_get_u128().ok()?));
        let partition = PartitionKey { topic, partition: PartitionId(rest.try_get_u32().ok()?) };
        match kind {
            APPEND | APPEND_IN_PLACE => {
                let entry = Entry::decode(rest.split_off(..ENTRY_BYTES)?.try_into().ok()?)?;
                let data = if kind == APPEND { Some(rest.split_off(..entry.stored_bytes())?) } else { None };
                Some(Self::Append { partition, entry, data })
            }
            START => Some(Self::Start { partition, offset: Offset(rest.try_get_i64().ok()?) }),
            _ => None,
        }
    }
}

fn write_head(out: &mut Vec<u8>, kind: u8, key: PartitionKey) {
    out.put_u8(kind);
    out.put_u128(key.topic.0.as_u128());
    out.put_u32(key.partition.0);
}

//! The `kpl` format. A user record's data is the Kafka value, and its partition key the Kafka key
//! where that is possible.
//!
//! The envelope holds the rest: the batch header, then for each record its timestamp delta, a byte of
//! flags, and the key and headers where the flags say so.
//!
//! A transaction's marker is in the envelope alone, so readers that unpack aggregates never see it.

use std::borrow::Cow;

use bytes::Bytes;

use super::aggregate::{Aggregate, UserRecord};
use super::envelope::{Envelope, Part};
use super::{Address, Packing, Piece, Put, PutId, as_partition_key, partition_key};
use crate::batch::{Cursor, HEADER_BYTES, Record, Records, ValidBatch, is_control_header, put_nullable, put_varint};

const HAS_OTHER_KEY: u8 = 1;
const HAS_NULL_VALUE: u8 = 2;
const HAS_HEADERS: u8 = 4;

/// More than the protobuf framing of a user record and its key takes.
const USER_RECORD_OVERHEAD_BYTES: usize = 20;
const REPLACEMENT_KEY_BYTES: usize = 32;

/// Breaks between records, once a piece would pass `room`. None if one record alone passes `max_room`.
pub(super) fn split(batch: &ValidBatch, room: usize, max_room: usize) -> Option<Vec<Piece>> {
    if batch.batch.is_control() {
        return Some(vec![Piece::new(batch.batch.bytes().clone(), Bytes::new(), batch.batch.bytes().len())]);
    }
    let mut header = Bytes::copy_from_slice(&batch.batch.bytes()[..HEADER_BYTES]);
    let (mut pieces, mut records) = (Vec::new(), Records::new(&batch.records));
    let (mut start, mut end, mut size) = (0, 0, HEADER_BYTES);
    while let Some(Ok(record)) = records.next() {
        let next_end = batch.records.len() - records.remaining_bytes();
        let replacement = if record.key.and_then(as_partition_key).is_some() { 0 } else { REPLACEMENT_KEY_BYTES };
        let record_size = next_end - end + USER_RECORD_OVERHEAD_BYTES + replacement;
        if HEADER_BYTES + record_size > max_room {
            return None;
        }
        if size + record_size > room && end > start {
            pieces.push(Piece::new(std::mem::take(&mut header), batch.records.slice(start..end), size));
            (start, size) = (end, 0);
        }
        (end, size) = (next_end, size + record_size);
    }
    pieces.push(Piece::new(header, batch.records.slice(start..end), size));
    Some(pieces)
}

pub(super) fn encode(address: Address, id: PutId, pieces: &[Piece]) -> Vec<u8> {
    let keyless = Bytes::from(partition_key(None, address.partition).into_owned());
    let (mut records, mut parts) = (Vec::new(), Vec::new());
    for piece in pieces {
        let (mut rest, mut first_record) = (piece.header.to_vec(), None);
        for record in Records::new(&piece.bytes).flatten() {
            first_record.get_or_insert(record.offset_delta as u32);
            let (partition_key, has_other_key) = match record.key.map(|key| partition_key(Some(key), address.partition))
            {
                Some(Cow::Borrowed(key)) => (piece.bytes.slice_ref(key.as_bytes()), false),
                Some(Cow::Owned(replacement)) => (replacement.into(), true),
                None => (keyless.clone(), true),
            };
            records.push(UserRecord { partition_key, data: piece.bytes.slice_ref(record.value.unwrap_or_default()) });
            write_rest(&mut rest, &record, has_other_key);
        }
        parts.push(Part::new(piece, rest.into(), first_record.unwrap_or_default()));
    }
    let private = Envelope::new(address.partition, id, parts).seal(address.topic).into();
    Aggregate { records, private }.encode(address.anchor)
}

/// None unless the envelope accounts for exactly these user records.
pub(super) fn decode(envelope: &Envelope, records: &[UserRecord]) -> Option<Put> {
    let mut records = records.iter();
    let put = envelope.to_put(Packing::Kpl, |part| {
        if part.index == 0 && is_control_header(&part.bytes) {
            return Some((part.bytes.clone(), 0));
        }
        let mut rest = Cursor(&part.bytes);
        let mut out = rest.take(if part.index == 0 { HEADER_BYTES } else { 0 })?.to_vec();
        let mut offset_delta = i64::from(part.first_record);
        while !rest.0.is_empty() {
            read_record(&mut rest, records.next()?, offset_delta)?.write_to(&mut out);
            offset_delta += 1;
        }
        Some((out.into(), (offset_delta - i64::from(part.first_record)) as usize))
    });
    put.filter(|_| records.next().is_none())
}

fn write_rest(out: &mut Vec<u8>, record: &Record<'_>, has_other_key: bool) {
    let has_headers = record.headers != Record::NO_HEADERS;
    let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
    put_varint(out, record.timestamp_delta);
    out.push(
        flag(has_other_key, HAS_OTHER_KEY)
            | flag(record.value.is_none(), HAS_NULL_VALUE)
            | flag(has_headers, HAS_HEADERS),
    );
    if has_other_key {
        put_nullable(out, record.key);
    }
    if has_headers {
        put_nullable(out, Some(record.headers));
    }
}

fn read_record<'a>(rest: &mut Cursor<'a>, user: &'a UserRecord, offset_delta: i64) -> Option<Record<'a>> {
    let (timestamp_delta, flags) = (rest.varint()?, rest.take(1)?[0]);
    Some(Record {
        timestamp_delta,
        offset_delta,
        key: if flags & HAS_OTHER_KEY != 0 { rest.nullable()? } else { Some(&user.partition_key) },
        value: (flags & HAS_NULL_VALUE == 0).then_some(&user.data),
        headers: if flags & HAS_HEADERS != 0 { rest.nullable()?? } else { Record::NO_HEADERS },
    })
}

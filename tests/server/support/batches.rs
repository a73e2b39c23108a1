//! Record batches, made and read by the protocol crate and so not by the code under test.

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

pub fn record(key: Option<&str>, value: impl AsRef<[u8]>) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: 1_000,
        key: key.map(|key| Bytes::copy_from_slice(key.as_bytes())),
        value: Some(Bytes::copy_from_slice(value.as_ref())),
        headers: Default::default(),
    }
}

/// One batch, with the first record's producer and sequence.
pub fn encode(records: impl IntoIterator<Item = Record>, compression: Compression) -> Bytes {
    let mut records: Vec<Record> = records.into_iter().collect();
    let first_sequence = records[0].sequence;
    for (record, offset) in records.iter_mut().zip(0..) {
        (record.offset, record.sequence) = (offset.into(), first_sequence + offset);
    }
    let mut bytes = BytesMut::new();
    RecordBatchEncoder::encode(&mut bytes, &records, &RecordEncodeOptions { version: 2, compression }).unwrap();
    bytes.freeze()
}

pub fn batch<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Bytes {
    encode(values.into_iter().map(|value| record(None, value)), Compression::None)
}

pub fn idempotent(producer_id: i64, sequence: i32, value: impl AsRef<[u8]>) -> Bytes {
    encode([Record { producer_id, producer_epoch: 0, sequence, ..record(None, value) }], Compression::None)
}

pub fn decode(mut bytes: Bytes) -> Vec<Record> {
    RecordBatchDecoder::decode_all(&mut bytes).unwrap().into_iter().flat_map(|batch| batch.records).collect()
}

pub fn text(bytes: &Option<Bytes>) -> String {
    String::from_utf8_lossy(bytes.as_deref().unwrap_or(b"<null>")).into()
}

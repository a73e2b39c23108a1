use crc_fast::crc32_iscsi;

use super::*;
use crate::batch::testing::{batch_from, batch_of, stamped};
use crate::batch::{MAX_INFLATED_BYTES, Record};

const TOPIC: TopicId = TopicId(uuid::Uuid::from_u128(7));
const ADDRESS: Address = Address { topic: TOPIC, partition: PartitionId(3), anchor: HashKey(u128::MAX) };
const ID: PutId = PutId { epoch: u64::MAX, counter: u64::MAX };

fn records_of(format: Packing, batch: &Batch, max_record_bytes: usize) -> Result<Vec<Bytes>> {
    let pieces = format.split(&batch.validate(MAX_INFLATED_BYTES).unwrap(), max_record_bytes)?;
    Ok(pieces.chunks(1).map(|piece| format.encode(ADDRESS, ID, piece).into()).collect())
}

fn read_back(records: &[Bytes]) -> Batch {
    let puts: Vec<Put> = (records.iter())
        .map(|data| match decode(TOPIC, data, |_| true) {
            Contents::Put(put) => put,
            other => panic!("not a put: {other:?}"),
        })
        .collect();
    let joined: Vec<u8> = puts.iter().flat_map(|put| &put.parts).flat_map(|part| part.bytes.to_vec()).collect();
    puts[0].packing.assemble(joined.into()).unwrap()
}

/// Null, empty, text, binary and long keys, null values, and a repeated header with a null value.
fn awkward_batch() -> Batch {
    let long = [b'k'; 300];
    let keys: [Option<&[u8]>; 5] = [None, Some(b""), Some("schlüssel".as_bytes()), Some(&[0xff, 0]), Some(&long)];
    let values: [Option<&[u8]>; 3] = [None, Some(b""), Some(&[0, 0xff])];
    let records: Vec<_> = (0..15)
        .map(|n| Record {
            timestamp_delta: 7 - n as i64,
            offset_delta: n as i64,
            key: keys[n % 5],
            value: values[n % 3],
            headers: if n % 2 == 0 { b"\x04\x02h\x02a\x02h\x01" } else { Record::NO_HEADERS },
        })
        .collect();
    stamped(&batch_from(&records), 5, 1, 9).validate(MAX_INFLATED_BYTES).unwrap().batch
}

#[test]
fn both_formats_keep_everything() {
    for format in [Packing::Kpl, Packing::Kafka] {
        assert_eq!(read_back(&records_of(format, &awkward_batch(), DEFAULT_RECORD_BYTES).unwrap()), awkward_batch());
    }
}

#[test]
fn pieces_fit_the_record_limit_whatever_the_records_look_like() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut bytes = |length| -> Vec<u8> { (0..length).map(|_| random.u8(..)).collect() };
    for (count, key_bytes, value_bytes) in [(60_000, 4, 0), (3_000, 200, 900), (5, 0, 700_000)] {
        let contents: Vec<_> = (0..count).map(|_| (bytes(key_bytes), bytes(value_bytes))).collect();
        let records: Vec<_> = (contents.iter().zip(0..))
            .map(|((key, value), offset_delta)| Record {
                timestamp_delta: 0,
                offset_delta,
                key: Some(key),
                value: Some(value),
                headers: Record::NO_HEADERS,
            })
            .collect();
        let batch = batch_from(&records);
        for format in [Packing::Kpl, Packing::Kafka] {
            let written = records_of(format, &batch, DEFAULT_RECORD_BYTES).unwrap();
            assert!(written.iter().all(|data| data.len() + 5 <= DEFAULT_RECORD_BYTES));
            assert!(read_back(&written) == batch);
        }
    }
}

#[test]
fn kpl_takes_a_large_record_only_if_the_stream_does() {
    let batch = batch_of(0, [vec![1; 2 << 20]]);
    assert!(matches!(records_of(Packing::Kpl, &batch, DEFAULT_RECORD_BYTES), Err(Error::TooLarge(_))));
    assert!(read_back(&records_of(Packing::Kpl, &batch, 3 << 20).unwrap()) == batch);
}

#[test]
fn what_only_resembles_an_envelope_is_native() {
    let other = TopicId(uuid::Uuid::from_u128(8));
    let [kpl, kafka] =
        [Packing::Kpl, Packing::Kafka].map(|f| records_of(f, &awkward_batch(), 1 << 20).unwrap().remove(0));
    assert!(matches!(decode(other, &kpl, |_| true), Contents::Aggregate(records) if records.len() == 15));
    assert!(matches!(decode(other, &kafka, |_| true), Contents::Native));
    assert!(matches!(decode(TOPIC, &kafka, |_| false), Contents::Native));
    for data in [kpl, kafka] {
        for length in 0..data.len() {
            assert!(matches!(decode(TOPIC, &data.slice(..length), |_| true), Contents::Native));
        }
    }
}

#[test]
fn a_later_envelope_version_is_recognised() {
    let mut data = records_of(Packing::Kafka, &awkward_batch(), 1 << 20).unwrap()[0].to_vec();
    data[20] = 3;
    data.truncate(data.len() - 4);
    data.extend(crc32_iscsi(&data).to_be_bytes());
    assert!(matches!(decode(TOPIC, &data.into(), |_| true), Contents::UnknownVersion(3)));
}

#[test]
fn an_aggregate_that_would_unpack_to_a_huge_size_stays_whole() {
    let record = UserRecord { partition_key: vec![b'k'; 100_000].into(), data: Bytes::new() };
    let data = Aggregate { records: vec![record; 1_000], private: Bytes::new() }.encode(HashKey(0));
    assert!(matches!(decode(TOPIC, &data.into(), |_| true), Contents::Native));
}

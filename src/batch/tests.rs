use std::io::Write;

use super::testing::*;
use super::*;

fn recoded(batch: &Batch, codec_id: u8, compress: impl Fn(&[u8]) -> Vec<u8>) -> Batch {
    let mut bytes = batch.0[..HEADER_BYTES].to_vec();
    bytes[FLAGS_AT] |= codec_id;
    bytes.extend(compress(&batch.0[HEADER_BYTES..]));
    seal(&mut bytes);
    Batch::parse(bytes.into()).unwrap()
}

fn in_every_codec(batch: &Batch) -> Vec<Batch> {
    let raw_snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    vec![
        recoded(batch, 1, |bytes| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }),
        recoded(batch, 2, raw_snappy),
        recoded(batch, 2, |bytes| {
            let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
            for block in bytes.chunks(32 << 10).map(raw_snappy) {
                framed.extend((block.len() as u32).to_be_bytes());
                framed.extend(block);
            }
            framed
        }),
        recoded(batch, 3, |bytes| {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }),
        recoded(batch, 4, |bytes| zstd::encode_all(bytes, 1).unwrap()),
        recoded(batch, 4, |bytes| zstd::bulk::compress(bytes, 1).unwrap()),
    ]
}

#[test]
fn every_codec_inflates_up_to_the_limit_and_no_further() {
    let plain = batch_of(5, [vec![1; 100_000], vec![2; 100_000]]);
    let size = plain.0.len() - HEADER_BYTES;
    for batch in in_every_codec(&plain) {
        assert_eq!(batch.validate(size).unwrap().records, plain.0.slice(HEADER_BYTES..));
        assert_eq!(batch.validate(size - 1).unwrap_err(), BatchError::InflatesPast(size - 1));
    }
}

#[test]
fn the_protocol_crate_reads_what_the_builder_writes() {
    let mut builder = BatchBuilder::new(Timestamp(42));
    builder.push(Some(b"key"), b"first");
    builder.push(None, b"");
    let decoded = kafka_protocol::records::RecordBatchDecoder::decode(&mut builder.finish().0).unwrap();
    let seen: Vec<_> =
        decoded.records.iter().map(|r| (r.offset, r.timestamp, r.key.as_deref(), r.value.as_deref())).collect();
    assert_eq!(seen, [(0, 42, Some(&b"key"[..]), Some(&b"first"[..])), (1, 42, None, Some(&b""[..]))]);
}

#[test]
fn a_wrong_maximum_timestamp_is_corrected() {
    let record = Record { timestamp_delta: 7, offset_delta: 0, key: None, value: None, headers: Record::NO_HEADERS };
    let valid = batch_from(&[record]).validate(MAX_INFLATED_BYTES).unwrap();
    assert_eq!(Batch::parse(valid.batch.0).unwrap().max_timestamp(), Timestamp(1_007));
}

#[test]
fn records_that_would_break_a_consumer_are_invalid() {
    let good = Record { timestamp_delta: 0, offset_delta: 0, key: None, value: None, headers: Record::NO_HEADERS };
    for bad in [
        Record { offset_delta: 1, ..good },
        Record { timestamp_delta: i64::MAX, ..good },
        Record { headers: &[], ..good },
        Record { headers: &[0, 0], ..good },
        Record { headers: &[2, 1, 1], ..good },
    ] {
        assert!(matches!(batch_from(&[bad]).validate(MAX_INFLATED_BYTES), Err(BatchError::Invalid(_))), "{bad:?}");
    }
}

#[test]
fn damage_behind_a_valid_checksum_gives_an_error_or_the_stated_count() {
    let mut random = fastrand::Rng::with_seed(1);
    let plain = batch_of(5, ["one", "two", "three"]);
    for batch in in_every_codec(&plain).into_iter().chain([plain]) {
        for _ in 0..500 {
            let mut bytes = batch.0.to_vec();
            let at = random.usize(ATTRIBUTES_AT..bytes.len());
            bytes[at] = random.u8(..);
            seal(&mut bytes);
            if let Ok(valid) = Batch::parse(bytes.into()).and_then(|batch| batch.validate(1 << 20)) {
                assert_eq!(Records::new(&valid.records).flatten().count(), 3);
            }
        }
    }
}

//! An entry point for each parser of outside bytes, for `fuzz/` and for the tests that replay its findings.
//!
//! Where a checksum guards a format, it is put right first, or a fuzzer would never get past it.

use bytes::Bytes;
use crc_fast::crc32_iscsi;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use uuid::Uuid;

use crate::access::scram::{Attempt, Challenge, Mechanism};
use crate::batch::{Batch, Records};
use crate::config::Config;
use crate::format::{self, Address, Contents, Packing, PutId};
use crate::kinesis::signature::Signature;
use crate::layout::HashKey;
use crate::secret::Secret;
use crate::types::{PartitionId, TopicId};
use crate::{kafka, kinesis, store};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 8] = [
    ("batch", batch),
    ("record", record),
    ("journal", store::fuzz_changes),
    ("frames", kafka::fuzz_frames),
    ("kinesis", kinesis::fuzz_request),
    ("config", config),
    ("scram", scram),
    ("signature", signature),
];

fn batch(input: &[u8]) {
    let _ = Batch::split_served(&mut Bytes::copy_from_slice(input));
    let Some(Ok(valid)) = Batch::resealed(input.into()).map(|batch| batch.validate(1 << 20)) else { return };
    assert_eq!(Records::new(&valid.records).flatten().count(), valid.batch.count() as usize);
    for packing in [Packing::Kpl, Packing::Kafka] {
        let Ok(pieces) = packing.split(&valid, 1 << 20) else { continue };
        let address = Address { topic: TOPIC, partition: PartitionId(0), anchor: HashKey(0) };
        let data = packing.encode(address, PutId::default(), &pieces).into();
        assert!(matches!(format::decode(TOPIC, &data, |_| true), Contents::Put(_)));
    }
}

const TOPIC: TopicId = TopicId(Uuid::nil());

/// The input's halves are the body of an envelope, and that of an aggregate around it.
fn record(input: &[u8]) {
    let (body, users) = input.split_at(input.first().map_or(0, |&length| input.len().min(length.into())));
    let mut envelope = [b"\x89SGW", &[0; 16][..], &[2], body.get(1..).unwrap_or_default()].concat();
    envelope.extend(crc32_iscsi(&envelope).to_be_bytes());
    let mut message = users.to_vec();
    prost::encoding::bytes::encode(1953, &envelope, &mut message);
    let aggregate = [b"\xf3\x89\x9a\xc2", &message[..], &Md5::digest(&message)].concat();
    for data in [input.to_vec(), envelope, aggregate] {
        if let Contents::Put(put) = format::decode(TOPIC, &data.into(), |_| true) {
            put.parts
                .into_iter()
                .for_each(|part| drop(put.packing.assemble(part.bytes).map(|batch| batch.validate(1 << 20))));
        }
    }
}

fn config(input: &[u8]) {
    let _ = Config::parse(&String::from_utf8_lossy(input), "input");
}

fn scram(input: &[u8]) {
    let _ = Challenge::new(input, |_| Vec::new());
    let _ = Attempt::new(Mechanism::ScramSha256, "user").respond(input, &Secret::new("password"));
}

fn signature(input: &[u8]) {
    let headers = HeaderMap::from_iter(HeaderValue::from_bytes(input).map(|value| (AUTHORIZATION, value)));
    let _ = (Signature::of(&headers), str::from_utf8(input).map(kinesis::signature::parse_stamp));
}

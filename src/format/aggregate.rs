//! The KPL's aggregated record: magic, a protobuf message, and the message's MD5.

use std::collections::HashMap;

use bytes::Bytes;
use md5::{Digest, Md5};
use prost::Message;

use crate::batch::MAX_INFLATED_BYTES;
use crate::layout::HashKey;

const MAGIC: &[u8] = &[0xf3, 0x89, 0x9a, 0xc2];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserRecord {
    pub partition_key: Bytes,
    pub data: Bytes,
}

#[derive(Debug)]
pub struct Aggregate {
    pub records: Vec<UserRecord>,
    /// The contents of a field that other readers skip.
    pub private: Bytes,
}

#[derive(Message)]
struct WireAggregate {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    partition_keys: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    hash_keys: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<WireRecord>,
    #[prost(bytes = "bytes", tag = "1953")]
    private: Bytes,
}

/// The first and last fields are required, and so written even when zero or empty.
#[derive(Message)]
struct WireRecord {
    #[prost(uint64, optional, tag = "1")]
    partition_key_index: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    hash_key_index: Option<u64>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    data: Option<Bytes>,
}

impl Aggregate {
    /// Gives every user record `hash_key`. KCL drops an aggregate with one that lies outside its shard.
    pub fn encode(&self, hash_key: HashKey) -> Vec<u8> {
        let mut indexes: HashMap<&[u8], u64> = HashMap::new();
        let mut wire = WireAggregate {
            partition_keys: Vec::new(),
            hash_keys: vec![hash_key.to_string().into()],
            records: Vec::with_capacity(self.records.len()),
            private: self.private.clone(),
        };
        for UserRecord { partition_key, data } in &self.records {
            let index = *indexes.entry(partition_key).or_insert_with(|| {
                wire.partition_keys.push(partition_key.clone());
                wire.partition_keys.len() as u64 - 1
            });
            wire.records.push(WireRecord {
                partition_key_index: Some(index),
                hash_key_index: Some(0),
                data: Some(data.clone()),
            });
        }
        let mut out = Vec::with_capacity(wire.encoded_len() + 20);
        out.extend_from_slice(MAGIC);
        wire.encode(&mut out).expect("a vector grows as needed");
        out.extend(Md5::digest(&out[MAGIC.len()..]));
        out
    }

    /// None for anything that cannot be unpacked whole, which is then an ordinary record. That includes
    /// an aggregate with no records, and one whose shared keys would unpack to an unreasonable size.
    pub fn decode(data: &Bytes) -> Option<Self> {
        Self::decode_even_if_empty(data).filter(|aggregate| !aggregate.records.is_empty())
    }

    pub(super) fn decode_even_if_empty(data: &Bytes) -> Option<Self> {
        let (message, digest) = data.strip_prefix(MAGIC)?.split_last_chunk::<16>()?;
        if Md5::digest(message) != *digest {
            return None;
        }
        let wire = WireAggregate::decode(data.slice_ref(message)).ok()?;
        let unpack = |record: WireRecord| {
            let partition_key = wire.partition_keys.get(usize::try_from(record.partition_key_index?).ok()?)?.clone();
            Some(UserRecord { partition_key, data: record.data? })
        };
        let records: Vec<UserRecord> = wire.records.into_iter().map(unpack).collect::<Option<_>>()?;
        let size: usize = records.iter().map(|record| record.partition_key.len() + record.data.len()).sum();
        (size <= MAX_INFLATED_BYTES).then_some(Self { records, private: wire.private })
    }
}

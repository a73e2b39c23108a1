//! The encoding of every saved value: a version byte, MessagePack, and a CRC-32C of both.
//!
//! Structs are stored as arrays. A field may be added only at the end, with `#[serde(default)]`.

use bytes::Bytes;
use crc_fast::crc32_iscsi;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// Version 2 only added fields, so a value of version 1 reads the same way.
const VERSION: u8 = 2;

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write(&mut bytes, value).expect("stored types always serialise into memory");
    bytes.extend(crc32_iscsi(&bytes).to_be_bytes());
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let unreadable = |cause: &str| {
        let kind = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        Error::Unreadable(format!("a saved {kind} cannot be read: {cause}"))
    };
    match bytes.split_last_chunk() {
        Some((body, checksum)) if crc32_iscsi(body) == u32::from_be_bytes(*checksum) => match body {
            [1..=VERSION, value @ ..] => rmp_serde::from_slice(value).map_err(|error| unreadable(&error.to_string())),
            _ => Err(unreadable("it was written by a later release of shardgate")),
        },
        _ => Err(unreadable("its checksum is wrong")),
    }
}

/// Fails unless bytes that a release wrote, given in base64, still read as `value`.
#[cfg(test)]
#[track_caller]
pub fn assert_released<T: Serialize + DeserializeOwned>(released: &str, value: &T) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let read = decode::<T>(&BASE64_STANDARD.decode(released).unwrap());
    assert_eq!(read.map(|read| BASE64_STANDARD.encode(encode(&read))), Ok(BASE64_STANDARD.encode(encode(value))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_is_noticed() {
        let bytes = encode(&(7u128, "orders"));
        assert_eq!(decode::<(u128, String)>(&bytes), Ok((7, "orders".into())));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode::<(u128, String)>(&damaged).is_err());
        }
    }

    #[test]
    fn a_later_version_is_named() {
        let mut bytes = vec![VERSION + 1, 0];
        bytes.extend(crc32_iscsi(&bytes).to_be_bytes());
        assert!(decode::<u8>(&bytes).unwrap_err().to_string().contains("later release"));
    }
}

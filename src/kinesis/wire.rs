//! JSON and CBOR, and the two types that they spell differently: blobs and times.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::{fmt, io};

use base64::Engine;
use base64::engine::{GeneralPurposeConfig, Simd};
use bytes::Bytes;
use ciborium::tag;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use hyper::Response;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::exception::{Exception, Kind, Outcome};
use crate::types::Timestamp;

pub type Reply = Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>>;

pub static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(GeneralPurposeConfig::new()));

const EPOCH_TIME_TAG: u64 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Cbor,
}

/// Base64 in JSON, and a byte string in CBOR.
#[derive(Debug, Clone)]
pub struct Blob(pub Bytes);

/// Decimal seconds in JSON. In CBOR whole milliseconds, as the Java SDKs have it against the standard.
#[derive(Debug, Clone, Copy)]
pub struct Time(pub Timestamp);

impl Encoding {
    pub fn of(content_type: &str) -> Self {
        if content_type.contains("cbor") { Self::Cbor } else { Self::Json }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/x-amz-json-1.1",
            Self::Cbor => "application/x-amz-cbor-1.1",
        }
    }

    pub fn decode<T: DeserializeOwned>(self, body: &[u8]) -> Outcome<T> {
        let decoded = match self {
            _ if body.is_empty() => serde_json::from_str("{}").map_err(|error| error.to_string()),
            Self::Json => serde_json::from_slice(body).map_err(|error| error.to_string()),
            Self::Cbor => ciborium::from_reader(body).map_err(|error| error.to_string()),
        };
        decoded.map_err(|cause| Exception::new(Kind::SerializationException, cause))
    }

    /// `size_hint` is about how many bytes of blobs the value holds.
    pub fn encode(self, value: &impl Serialize, size_hint: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(256 + size_hint / 3 * 4);
        let is_written = match self {
            Self::Json => value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Base64Blobs)).is_ok(),
            Self::Cbor => ciborium::into_writer(value, &mut out).is_ok(),
        };
        assert!(is_written, "replies always serialise into memory");
        out
    }

    pub fn reply(self, value: &impl Serialize, size_hint: usize) -> Reply {
        self.reply_with(self.encode(value, size_hint).into())
    }

    pub fn reply_with(self, body: Bytes) -> Reply {
        let mut reply = Response::new(Either::Left(Full::new(body)));
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(self.content_type()));
        reply
    }
}

/// Writes bytes as base64, without the scan for escapes that a string would get.
struct Base64Blobs;

impl serde_json::ser::Formatter for Base64Blobs {
    fn write_byte_array<W: io::Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        let mut text = [0; 2048];
        out.write_all(b"\"")?;
        for chunk in bytes.chunks(text.len() / 4 * 3) {
            let length = BASE64.encode_slice(chunk, &mut text).map_err(io::Error::other)?;
            out.write_all(&text[..length])?;
        }
        out.write_all(b"\"")
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_bytes(Base64Text).map(Self),
            false => Bytes::deserialize(deserializer).map(Self),
        }
    }
}

struct Base64Text;

impl Visitor<'_> for Base64Text {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("base64 text")
    }

    fn visit_bytes<E: Error>(self, text: &[u8]) -> Result<Bytes, E> {
        BASE64.decode(text).map(Bytes::from).map_err(|error| E::custom(format!("a blob is not base64: {error}")))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_f64(self.0.0 as f64 / 1000.0),
            false => tag::Required::<i64, EPOCH_TIME_TAG>(self.0.0).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let from_seconds = |seconds: f64| Self(Timestamp((seconds * 1000.0).round() as i64));
        if deserializer.is_human_readable() {
            return f64::deserialize(deserializer).map(from_seconds);
        }
        let number = tag::Accepted::<ciborium::Value, EPOCH_TIME_TAG>::deserialize(deserializer)?.0;
        let millis = number.as_integer().and_then(|millis| i64::try_from(millis).ok());
        millis
            .map(|millis| Self(Timestamp(millis)))
            .or(number.as_float().map(from_seconds))
            .ok_or_else(|| Error::custom("expected a time"))
    }
}

//! The records inside a batch, read in place.

use super::BatchError;

const MALFORMED: BatchError = BatchError::Invalid("a record is malformed");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, still encoded, so that repeats and order survive.
    pub headers: &'a [u8],
}

impl Record<'_> {
    /// The encoding of an empty list of headers.
    pub const NO_HEADERS: &'static [u8] = &[0];

    /// The size of its key, value and headers.
    pub fn content_bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.len()
    }

    pub fn write_to(&self, out: &mut Vec<u8>) {
        let nullable_len = |bytes: Option<&[u8]>| bytes.map_or(1, |b| varint_len(b.len() as i64) + b.len());
        let length = 1
            + varint_len(self.timestamp_delta)
            + varint_len(self.offset_delta)
            + nullable_len(self.key)
            + nullable_len(self.value)
            + self.headers.len();
        put_varint(out, length as i64);
        // The attributes byte has no flags defined.
        out.push(0);
        put_varint(out, self.timestamp_delta);
        put_varint(out, self.offset_delta);
        put_nullable(out, self.key);
        put_nullable(out, self.value);
        out.extend_from_slice(self.headers);
    }

    #[inline]
    pub(super) fn check_headers(&self) -> Result<(), BatchError> {
        if self.headers == Self::NO_HEADERS {
            return Ok(());
        }
        let mut cursor = Cursor(self.headers);
        let count = cursor.varint().filter(|&count| count >= 0).ok_or(MALFORMED)?;
        for _ in 0..count {
            cursor.nullable().flatten().ok_or(MALFORMED)?;
            cursor.nullable().ok_or(MALFORMED)?;
        }
        cursor.0.is_empty().then_some(()).ok_or(MALFORMED)
    }
}

/// Iterates over uncompressed records. It ends after the first error.
pub struct Records<'a>(Cursor<'a>);

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Cursor(bytes))
    }

    pub fn remaining_bytes(&self) -> usize {
        self.0.0.len()
    }

    #[inline]
    fn read(&mut self) -> Option<Record<'a>> {
        let mut body = Cursor(self.0.nullable()??);
        body.take(1)?;
        Some(Record {
            timestamp_delta: body.varint()?,
            offset_delta: body.varint()?,
            key: body.nullable()?,
            value: body.nullable()?,
            headers: body.0,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining_bytes() == 0 {
            return None;
        }
        let record = self.read();
        if record.is_none() {
            self.0 = Cursor(&[]);
        }
        Some(record.ok_or(MALFORMED))
    }
}

/// Reads Kafka's zigzag varints and length-prefixed bytes. `None` means the input is malformed.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn varint(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    pub fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.take(usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }
}

pub fn put_varint(out: &mut Vec<u8>, value: i64) {
    prost::encoding::encode_varint(zigzag(value), out);
}

pub fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn varint_len(value: i64) -> usize {
    prost::encoding::encoded_len_varint(zigzag(value))
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

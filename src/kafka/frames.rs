//! Cuts a connection's bytes into request frames.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::wire::Violation;

/// Kafka's default `socket.request.max.bytes`.
pub const MAX_PRODUCE_BYTES: usize = 100 << 20;

/// A decoded request can take seventy times its frame, so frames that carry no records get less.
const MAX_OTHER_BYTES: usize = 8 << 20;

const LENGTH_BYTES: usize = 4;
/// API key, version and correlation id.
const MIN_FRAME_BYTES: usize = 8;

const FIRST_READ_BYTES: usize = 2 << 10;
const MAX_READ_AHEAD_BYTES: usize = 64 << 10;

pub struct Frames {
    buffer: BytesMut,
    /// What the frame at the front still lacks.
    missing: usize,
    /// Grows only on a connection that fills it, so that idle ones stay small.
    read_ahead: usize,
}

impl Frames {
    pub fn new() -> Self {
        Self { buffer: BytesMut::new(), missing: 0, read_ahead: FIRST_READ_BYTES }
    }

    /// The next whole frame, without its length.
    pub fn next(&mut self) -> Result<Option<Bytes>, Violation> {
        let mut head = &self.buffer[..];
        let Ok(length) = head.try_get_u32().map(|length| length as usize) else { return Ok(None) };
        let limit = match head.try_get_i16() {
            Ok(key) if key != ApiKey::Produce as i16 => MAX_OTHER_BYTES,
            _ => MAX_PRODUCE_BYTES,
        };
        if !(MIN_FRAME_BYTES..=limit).contains(&length) {
            return Err(Violation::FrameSize { length, limit });
        }
        self.missing = (LENGTH_BYTES + length).saturating_sub(self.buffer.len());
        if self.missing > 0 {
            return Ok(None);
        }
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(length).freeze();
        if length > MAX_OTHER_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(frame))
    }

    /// Returns false at the end of the stream.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        // Stopping soon after a large frame leaves little of the next one to be moved.
        let wanted = if self.missing > self.read_ahead { self.missing + FIRST_READ_BYTES } else { self.read_ahead };
        self.buffer.reserve(wanted);
        let read = stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await?;
        if read == self.read_ahead {
            self.read_ahead = (self.read_ahead * 2).min(MAX_READ_AHEAD_BYTES);
        }
        Ok(read > 0)
    }
}

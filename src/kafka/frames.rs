//! Cuts a connection's bytes into request frames.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;

use super::wire::Violation;
use crate::budget::{self, Share};

/// Kafka's default `socket.request.max.bytes`.
pub const MAX_PRODUCE_BYTES: usize = 100 << 20;

/// A decoded request can take seventy times its frame, so frames that carry no records get less.
const MAX_OTHER_BYTES: usize = 8 << 20;
/// These are lists of names, each of which may take one byte and is answered with hundreds.
const NAME_LISTS: [ApiKey; 5] = [
    ApiKey::FindCoordinator,
    ApiKey::DescribeGroups,
    ApiKey::DeleteGroups,
    ApiKey::DescribeTransactions,
    ApiKey::ConsumerGroupDescribe,
];
const MAX_NAME_LIST_BYTES: usize = 512 << 10;

const LENGTH_BYTES: usize = 4;
/// API key, version and correlation id.
const MIN_FRAME_BYTES: usize = 8;

const FIRST_READ_BYTES: usize = 2 << 10;
const MAX_READ_AHEAD_BYTES: usize = 64 << 10;

/// Before a client has logged in.
const MAX_STRANGER_BYTES: usize = 8 << 10;
/// How much more than its frame a request without records is taken to need.
const DECODING_FACTOR: usize = 16;
const MAX_KEPT_BYTES: usize = 2 << 20;
const FRAME_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Frames {
    buffer: BytesMut,
    /// What the frame at the front still lacks, and the memory that it will need.
    missing: usize,
    cost: usize,
    share: Option<(Share, Instant)>,
    /// Grows only on a connection that fills it, so that idle ones stay small.
    read_ahead: usize,
    /// Covers what the buffer keeps between frames.
    cushion: Option<Share>,
}

/// Without its length.
pub struct Frame {
    pub bytes: Bytes,
    pub share: Option<Share>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    Request,
    RequestOfStranger,
    SaslMessage,
}

impl Frames {
    pub fn new() -> Self {
        Self { buffer: BytesMut::new(), missing: 0, cost: 0, share: None, read_ahead: FIRST_READ_BYTES, cushion: None }
    }

    pub fn next(&mut self, expected: Expected) -> Result<Option<Frame>, Violation> {
        let mut head = &self.buffer[..];
        let Ok(length) = head.try_get_u32().map(|length| length as usize) else { return Ok(None) };
        let key = head.try_get_i16().ok();
        let has_records = key.is_none_or(|key| key == ApiKey::Produce as i16);
        let (least, limit) = match expected {
            Expected::Request if has_records => (MIN_FRAME_BYTES, MAX_PRODUCE_BYTES),
            Expected::Request if NAME_LISTS.iter().any(|&api| key == Some(api as i16)) => {
                (MIN_FRAME_BYTES, MAX_NAME_LIST_BYTES)
            }
            Expected::Request => (MIN_FRAME_BYTES, MAX_OTHER_BYTES),
            Expected::RequestOfStranger => (MIN_FRAME_BYTES, MAX_STRANGER_BYTES),
            Expected::SaslMessage => (0, MAX_STRANGER_BYTES),
        };
        if !(least..=limit).contains(&length) {
            return Err(Violation::FrameSize { length, limit });
        }
        self.missing = (LENGTH_BYTES + length).saturating_sub(self.buffer.len());
        let is_large = key.is_some() && length > budget::FREE_BYTES;
        self.cost = if !is_large {
            0
        } else if has_records {
            length
        } else {
            length * DECODING_FACTOR
        };
        if self.missing > 0 {
            return Ok(None);
        }
        self.buffer.advance(LENGTH_BYTES);
        let bytes = self.buffer.split_to(length).freeze();
        if length > self.read_ahead.max(budget::FREE_BYTES) && !self.keep(length) {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(Frame { bytes, share: self.share.take().map(|(share, _)| share) }))
    }

    /// Returns false at the end of the stream.
    pub async fn fill(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        let is_large = self.missing > 0 && self.cost > 0;
        if is_large && self.share.is_none() {
            self.share = Some((budget::REQUESTS.take(self.cost).await, Instant::now()));
        }
        self.share.iter().try_for_each(|(_, since)| budget::check_pace(*since))?;
        // Stopping soon after a large frame leaves little of the next one to be moved.
        let wanted =
            if is_large && self.missing > self.read_ahead { self.missing + FIRST_READ_BYTES } else { self.read_ahead };
        self.buffer.reserve(wanted);
        let mut room = (&mut self.buffer).limit(wanted);
        let read = match is_large {
            true => budget::unless_stalled(FRAME_TIMEOUT, stream.read_buf(&mut room)).await??,
            false => stream.read_buf(&mut room).await?,
        };
        if read == self.read_ahead && read < MAX_READ_AHEAD_BYTES && self.keep(read * 2) {
            self.read_ahead *= 2;
        }
        Ok(read > 0)
    }

    /// Whether the buffer may stay this large.
    fn keep(&mut self, bytes: usize) -> bool {
        if bytes <= budget::FREE_BYTES.max(self.cushion.as_ref().map_or(0, Share::num_permits)) {
            return true;
        }
        let larger =
            Some(bytes).filter(|&bytes| bytes <= MAX_KEPT_BYTES).and_then(|bytes| budget::CUSHIONS.try_take(bytes));
        larger.map(|larger| self.cushion = Some(larger)).is_some()
    }
}

//! Kafka's codecs. Decompression has a bound on its output.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::Bytes;
use zstd::zstd_safe::DCtx;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use super::BatchError;

/// The most that a batch may decompress to. Clients build batches of about 1 MiB.
pub const MAX_INFLATED_BYTES: usize = 64 << 20;

const UNDECODABLE: BatchError = BatchError::Invalid("its records cannot be decompressed");

/// zstd reports an error as its negated code.
const ZSTD_OUTPUT_FULL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

/// Java clients frame snappy blocks behind this and two version numbers. Others send one raw block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        let codecs = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        codecs.get(usize::from(id)).copied().ok_or(BatchError::Invalid("its compression codec is unknown"))
    }

    pub(super) fn inflate(self, input: Bytes, max_bytes: usize) -> Result<Bytes, BatchError> {
        let output = match self {
            Self::None => return Ok(input),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(&input[..]), max_bytes),
            Self::Snappy => inflate_snappy(&input, max_bytes),
            Self::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(&input[..]), max_bytes),
            Self::Zstd => inflate_zstd(&input, max_bytes),
        };
        output.map(Bytes::from)
    }

    pub(super) fn deflate(self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(input),
            Self::Gzip => {
                flate2::bufread::GzEncoder::new(input, flate2::Compression::default()).read_to_end(out).map(drop)
            }
            Self::Snappy => out.write_all(&snap::raw::Encoder::new().compress_vec(input)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(input)?;
                Ok(encoder.try_finish()?)
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(input, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
    }
}

fn read_bounded(decoder: impl Read, max_bytes: usize) -> Result<Vec<u8>, BatchError> {
    let mut output = Vec::new();
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut output).map_err(|_| UNDECODABLE)?;
    if output.len() > max_bytes {
        return Err(BatchError::InflatesPast(max_bytes));
    }
    Ok(output)
}

fn inflate_snappy(input: &[u8], max_bytes: usize) -> Result<Vec<u8>, BatchError> {
    let mut output = Vec::new();
    let mut append_block = |block: &[u8]| {
        let start = output.len();
        let end = start + snap::raw::decompress_len(block).map_err(|_| UNDECODABLE)?;
        if end > max_bytes {
            return Err(BatchError::InflatesPast(max_bytes));
        }
        output.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut output[start..]).map_err(|_| UNDECODABLE)
    };
    if input.starts_with(XERIAL_MAGIC) {
        let mut blocks = input.get(XERIAL_HEADER_BYTES..).ok_or(UNDECODABLE)?;
        while !blocks.is_empty() {
            let (length, rest) = blocks.split_first_chunk().ok_or(UNDECODABLE)?;
            let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(UNDECODABLE)?;
            append_block(block)?;
            blocks = rest;
        }
    } else {
        append_block(input)?;
    }
    Ok(output)
}

/// Decodes in one step, which is faster than streaming and needs no window of the sender's choosing.
fn inflate_zstd(input: &[u8], max_bytes: usize) -> Result<Vec<u8>, BatchError> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    // Only the pages that get written take up memory.
    let mut output = Vec::with_capacity(max_bytes);
    match CONTEXT.with_borrow_mut(|context| context.decompress(&mut output, input)) {
        Ok(_) => {
            output.shrink_to_fit();
            Ok(output)
        }
        Err(ZSTD_OUTPUT_FULL) => Err(BatchError::InflatesPast(max_bytes)),
        Err(_) => Err(UNDECODABLE),
    }
}

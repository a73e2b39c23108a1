//! Writes an ORC file of one stripe, in the format's plainest encodings. No I/O and no clock.
//!
//! The orc-rust crate panics on ordinary integers, such as 1, 3, 2, 5, 4, 7, 6, 9, 8, 20000000.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use prost::Message;

const MAGIC: &str = "ORC";
const SNAPPY: u32 = 2;
const BLOCK_BYTES: usize = 256 << 10;
const MAX_LITERALS: usize = 128;
/// Times count from 2015.
const EPOCH_SECONDS: i64 = 1_420_070_400;
/// Tells readers that the columns' names are real, and that none of the early writers' faults are there.
const WRITER_VERSION: u32 = 6;

#[derive(Clone, Copy)]
enum Part {
    Present = 0,
    Data = 1,
    Length = 2,
    Secondary = 5,
}

#[derive(Message)]
struct PostScript {
    #[prost(uint64, tag = "1")]
    footer_bytes: u64,
    #[prost(uint32, tag = "2")]
    compression: u32,
    #[prost(uint64, tag = "3")]
    block_bytes: u64,
    #[prost(uint32, repeated, tag = "4")]
    version: Vec<u32>,
    #[prost(uint32, tag = "6")]
    writer_version: u32,
    #[prost(string, tag = "8000")]
    magic: String,
}

#[derive(Message)]
struct Footer {
    #[prost(uint64, tag = "1")]
    header_bytes: u64,
    #[prost(uint64, tag = "2")]
    content_bytes: u64,
    #[prost(message, required, tag = "3")]
    stripe: Stripe,
    #[prost(message, repeated, tag = "4")]
    types: Vec<Type>,
    #[prost(uint64, tag = "6")]
    rows: u64,
    #[prost(message, repeated, tag = "7")]
    statistics: Vec<Statistics>,
}

#[derive(Message)]
struct Stripe {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, required, tag = "2")]
    index_bytes: u64,
    #[prost(uint64, required, tag = "3")]
    data_bytes: u64,
    #[prost(uint64, tag = "4")]
    footer_bytes: u64,
    #[prost(uint64, tag = "5")]
    rows: u64,
}

#[derive(Message)]
struct Type {
    #[prost(uint32, required, tag = "1")]
    kind: u32,
    #[prost(uint32, repeated, tag = "2")]
    children: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    names: Vec<String>,
    #[prost(uint32, optional, tag = "5")]
    precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    scale: Option<u32>,
}

#[derive(Message)]
struct Statistics {
    #[prost(uint64, required, tag = "1")]
    values: u64,
    #[prost(bool, required, tag = "10")]
    has_null: bool,
}

#[derive(Message)]
struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    encodings: Vec<Encoding>,
    #[prost(string, tag = "3")]
    time_zone: String,
}

#[derive(Message)]
struct Stream {
    #[prost(uint32, required, tag = "1")]
    part: u32,
    #[prost(uint32, required, tag = "2")]
    column: u32,
    #[prost(uint64, required, tag = "3")]
    bytes: u64,
}

/// The default is the direct encoding.
#[derive(Message)]
struct Encoding {
    #[prost(uint32, required, tag = "1")]
    kind: u32,
}

#[derive(Default)]
struct Writer {
    file: Vec<u8>,
    streams: Vec<Stream>,
    types: Vec<Type>,
    statistics: Vec<Statistics>,
}

pub fn write(batch: RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let (rows, header_bytes) = (batch.num_rows() as u64, MAGIC.len() as u64);
    let mut writer = Writer { file: MAGIC.into(), ..Writer::default() };
    writer.add_column(&StructArray::from(batch))?;
    let Writer { mut file, streams, types, statistics } = writer;

    let (data_bytes, encodings) =
        (file.len() as u64 - header_bytes, types.iter().map(|_| Encoding::default()).collect());
    let footer_bytes =
        compress(&StripeFooter { streams, encodings, time_zone: "GMT".into() }.encode_to_vec(), &mut file);
    let stripe = Stripe { offset: header_bytes, index_bytes: 0, data_bytes, footer_bytes, rows };
    let footer = Footer { header_bytes, content_bytes: file.len() as u64, stripe, types, rows, statistics };
    let post_script = PostScript {
        footer_bytes: compress(&footer.encode_to_vec(), &mut file),
        compression: SNAPPY,
        block_bytes: BLOCK_BYTES as u64,
        version: vec![0, 12],
        writer_version: WRITER_VERSION,
        magic: MAGIC.into(),
    };
    file.extend(post_script.encode_to_vec().into_iter().chain([post_script.encoded_len() as u8]));
    Ok(file)
}

impl Writer {
    /// Returns the column's number. A parent comes before its children, which have nothing where it is null.
    fn add_column(&mut self, all: &dyn Array) -> Result<u32, ArrowError> {
        let (column, present) = (self.types.len(), is_not_null(all)?);
        let (array, has_null) = (filter(all, &present)?, all.null_count() > 0);
        self.types.push(Type::default());
        self.statistics.push(Statistics { values: array.len() as u64, has_null });
        let (kind, mut parts) = encode(&array)?;
        parts.extend(has_null.then(|| (Part::Present, bits(present.values().iter()))));
        for (part, bytes) in parts {
            self.streams.push(Stream {
                part: part as u32,
                column: column as u32,
                bytes: compress(&bytes, &mut self.file),
            });
        }

        let mut described = Type { kind, ..Type::default() };
        let children = match array.data_type() {
            DataType::Struct(fields) => {
                described.names = fields.iter().map(|field| field.name().clone()).collect();
                array.as_struct().columns().to_vec()
            }
            DataType::List(_) => vec![within(array.as_list::<i32>().values(), array.as_list::<i32>().offsets())],
            DataType::Map(..) => {
                array.as_map().entries().columns().iter().map(|side| within(side, array.as_map().offsets())).collect()
            }
            &DataType::Decimal128(precision, scale) => {
                (described.precision, described.scale) = (Some(precision.into()), Some(scale as u32));
                Vec::new()
            }
            _ => Vec::new(),
        };
        described.children = children.iter().map(|child| self.add_column(child)).collect::<Result<_, _>>()?;
        self.types[column] = described;
        Ok(column as u32)
    }
}

type Parts = Vec<(Part, Vec<u8>)>;

/// ORC's number for the type of an array that has no nulls, and the array's own streams.
fn encode(array: &ArrayRef) -> Result<(u32, Parts), ArrowError> {
    fn values<T: ArrowPrimitiveType>(array: &ArrayRef) -> impl Iterator<Item = T::Native> {
        array.as_primitive::<T>().values().iter().copied()
    }
    let data = |bytes| vec![(Part::Data, bytes)];
    let lengths =
        |offsets: &OffsetBuffer<i32>| (Part::Length, integers(offsets.lengths().map(|length| length as u128)));
    Ok(match array.data_type() {
        DataType::Boolean => (0, data(bits(array.as_boolean().values().iter()))),
        DataType::Int8 => (1, data(literals(values::<Int8Type>(array), |value, out| out.push(value as u8)))),
        DataType::Int16 => (2, data(integers(values::<Int16Type>(array).map(zigzag)))),
        DataType::Int32 => (3, data(integers(values::<Int32Type>(array).map(zigzag)))),
        DataType::Int64 => (4, data(integers(values::<Int64Type>(array).map(zigzag)))),
        DataType::Float32 => (5, data(values::<Float32Type>(array).flat_map(f32::to_le_bytes).collect())),
        DataType::Float64 => (6, data(values::<Float64Type>(array).flat_map(f64::to_le_bytes).collect())),
        DataType::Utf8 => {
            let (text, offsets) = (array.as_string::<i32>().value_data(), array.as_string::<i32>().offsets());
            (7, vec![(Part::Data, text[span(offsets)].into()), lengths(offsets)])
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            let times = || values::<TimestampMillisecondType>(array);
            // Readers expect seconds that are rounded towards 1970. The 5 stands for six zeros of nanoseconds.
            let (seconds, fractions) = (
                times().map(|time| zigzag(time / 1000 - EPOCH_SECONDS)),
                times().map(|time| (time.rem_euclid(1000) as u128) << 3 | 5),
            );
            (9, vec![(Part::Data, integers(seconds)), (Part::Secondary, integers(fractions))])
        }
        DataType::List(_) => (10, vec![lengths(array.as_list::<i32>().offsets())]),
        DataType::Map(..) => (11, vec![lengths(array.as_map().offsets())]),
        DataType::Struct(_) => (12, Vec::new()),
        &DataType::Decimal128(_, scale) => {
            let mut digits = Vec::new();
            values::<Decimal128Type>(array).for_each(|value| put_varint(zigzag(value), &mut digits));
            (
                14,
                vec![
                    (Part::Data, digits),
                    (Part::Secondary, integers(std::iter::repeat_n(zigzag(scale), array.len()))),
                ],
            )
        }
        DataType::Date32 => (15, data(integers(values::<Date32Type>(array).map(zigzag)))),
        other => return Err(ArrowError::NotYetImplemented(format!("{other} in ORC"))),
    })
}

fn span(offsets: &[i32]) -> std::ops::Range<usize> {
    offsets[0] as usize..offsets[offsets.len() - 1] as usize
}

fn within(items: &ArrayRef, offsets: &[i32]) -> ArrayRef {
    items.slice(span(offsets).start, span(offsets).len())
}

fn zigzag(value: impl Into<i128>) -> u128 {
    let value = value.into();
    (value << 1 ^ value >> 127) as u128
}

fn put_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Run-length encoding that has no runs: each group begins with its negated size.
fn literals<T>(values: impl Iterator<Item = T>, put: impl Fn(T, &mut Vec<u8>)) -> Vec<u8> {
    let (mut out, mut header) = (Vec::<u8>::new(), 0);
    for (index, value) in values.enumerate() {
        if index.is_multiple_of(MAX_LITERALS) {
            header = out.len();
            out.push(0);
        }
        out[header] = out[header].wrapping_sub(1);
        put(value, &mut out);
    }
    out
}

fn integers(values: impl Iterator<Item = u128>) -> Vec<u8> {
    literals(values, put_varint)
}

fn bits(values: impl Iterator<Item = bool>) -> Vec<u8> {
    let pack = |eight: &[bool]| (0..8).rev().zip(eight).map(|(shift, &bit)| u8::from(bit) << shift).sum();
    literals(Vec::from_iter(values).chunks(8).map(pack), |byte, out| out.push(byte))
}

/// Returns how many bytes it has added.
fn compress(bytes: &[u8], file: &mut Vec<u8>) -> u64 {
    let (start, mut encoder) = (file.len(), snap::raw::Encoder::new());
    for block in bytes.chunks(BLOCK_BYTES) {
        let packed = encoder.compress_vec(block).ok().filter(|packed| packed.len() < block.len());
        let body = packed.as_deref().unwrap_or(block);
        file.extend(&((body.len() as u32) << 1 | u32::from(packed.is_none())).to_le_bytes()[..3]);
        file.extend(body);
    }
    (file.len() - start) as u64
}

//! JSON to Parquet or ORC. No I/O and no clock.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema, SchemaRef, TimestampMillisecondType};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use regex::bytes::{Captures, Regex};

use super::record::{Cause, Failure, Record, runs};
use super::schema::parse_type;
use crate::blocking;
use crate::error::{Error, Result};

const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;
/// As deep as serde_json reads.
const MAX_DEPTH: usize = 127;
/// The years 1 to 9999, and those that fit in 64 bits of nanoseconds.
const PARQUET_TIMES: Range<i64> = -62_135_596_800_000..253_402_300_800_000;
const ORC_TIMES: Range<i64> = -9_214_560_000_000..9_214_646_400_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Conversion {
    pub format: Columnar,
    schema: SchemaRef,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Columnar {
    Parquet,
    Orc,
}

type Failed = Box<dyn std::error::Error>;

impl Columnar {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => ".parquet",
            Self::Orc => ".orc",
        }
    }
}

impl Conversion {
    pub fn new<'a>(format: Columnar, columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let field = |(name, text)| parse_type(text).map(|kind| Field::new(name, kind, true));
        let fields = columns.into_iter().map(field).collect::<Result<Vec<_>, String>>()?;
        if fields.is_empty() {
            return Err("a conversion needs at least one column".into());
        }
        Ok(Self { format, schema: Arc::new(Schema::new(fields)) })
    }

    /// The file, unless no record fits the schema.
    pub(super) fn write(&self, records: &[Record], failures: &mut Vec<Failure>) -> Result<Option<Vec<u8>>> {
        let mut batches =
            runs(records, BATCH_ROWS, BATCH_BYTES).flat_map(|run| self.decode_sound(run, failures)).peekable();
        if batches.peek().is_none() {
            return Ok(None);
        }
        let file = match self.format {
            Columnar::Parquet => self.parquet(batches),
            Columnar::Orc => self.orc(batches),
        };
        file.map(Some)
            .map_err(|error| Error::Failed(format!("cannot write a {} file: {error}", self.format.extension())))
    }

    fn parquet(&self, mut batches: impl Iterator<Item = RecordBatch>) -> Result<Vec<u8>, Failed> {
        let properties = WriterProperties::builder().set_compression(parquet::basic::Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties))?;
        batches.try_for_each(|batch| writer.write(&batch))?;
        Ok(writer.into_inner()?)
    }

    fn orc(&self, batches: impl Iterator<Item = RecordBatch>) -> Result<Vec<u8>, Failed> {
        let all = concat_batches(&self.schema, &Vec::from_iter(batches))?;
        Ok(super::orc::write(all)?)
    }

    /// The decoder does not say which record it failed on, so that is found by halving.
    fn decode_sound(&self, records: &[Record], failures: &mut Vec<Failure>) -> Vec<RecordBatch> {
        // It panics on some numbers.
        let decoded = blocking::contain(|| self.decode(records))
            .unwrap_or_else(|| Err(ArrowError::JsonError("a value is out of range".into())));
        match (decoded, records) {
            (Ok(batches), _) => batches,
            (Err(error), [record]) => {
                failures.push(record.fail(Cause::new(
                    "format-conversion-failed",
                    "DataFormatConversion.MalformedData",
                    error,
                )));
                Vec::new()
            }
            (Err(_), _) => {
                records.chunks(records.len().div_ceil(2)).flat_map(|half| self.decode_sound(half, failures)).collect()
            }
        }
    }

    /// A record may hold several objects.
    fn decode(&self, records: &[Record]) -> Result<Vec<RecordBatch>, ArrowError> {
        let builder =
            ReaderBuilder::new(self.schema.clone()).with_coerce_primitive(true).with_batch_size(records.len().max(64));
        let (mut decoder, mut batches) = (builder.build_decoder()?, Vec::new());
        for record in records {
            let data = tame(record.data.trim_ascii()).map_err(ArrowError::JsonError)?;
            let mut rest = &data[..];
            loop {
                rest = &rest[decoder.decode(rest)?..];
                if rest.is_empty() {
                    break;
                }
                batches.extend(decoder.flush()?);
            }
            if decoder.has_partial_record() {
                return Err(ArrowError::JsonError("the record ends inside a value".into()));
            }
        }
        batches.extend(decoder.flush()?);
        batches.iter().try_for_each(|batch| self.check_times(batch)).map(|()| batches)
    }

    /// One time that readers cannot take would spoil the whole file for them.
    fn check_times(&self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let is_readable = |time: i64| match self.format {
            Columnar::Parquet => PARQUET_TIMES.contains(&time),
            // ORC rounds seconds towards 1970, and so cannot tell the second before it from the one after.
            Columnar::Orc => ORC_TIMES.contains(&time) && !(-999..0).contains(&time),
        };
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let times = column.as_primitive_opt::<TimestampMillisecondType>();
            if times.is_some_and(|times| !times.iter().flatten().all(is_readable)) {
                return Err(ArrowError::JsonError(format!("the time in '{}' is out of range", field.name())));
            }
        }
        Ok(())
    }
}

/// Keeps from arrow's decoder what it gets wrong: nesting that overflows its stack, and escaped surrogate pairs.
fn tame(data: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\\\\|\\u[dD][89abAB]\w\w\\u[dD]\w\w\w").expect("it is valid"));
    if !data.starts_with(b"{") {
        return Err("the record is not a JSON object".into());
    }
    if data.iter().filter(|&&byte| byte == b'[' || byte == b'{').count() > MAX_DEPTH {
        let mut values = serde_json::Deserializer::from_slice(data).into_iter::<serde_json::Value>();
        values.try_for_each(|value| value.map(drop)).map_err(|error| error.to_string())?;
    }
    if !data.contains(&b'\\') {
        return Ok(data.into());
    }
    Ok(ESCAPES.replace_all(data, |found: &Captures<'_>| {
        let letter = serde_json::from_slice::<char>(&[b"\"", &found[0], b"\""].concat()).ok();
        letter.filter(|&letter| letter != '\\').map_or(found[0].to_vec(), |letter| letter.to_string().into())
    }))
}

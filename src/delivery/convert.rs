//! JSON to Parquet or ORC. No I/O and no clock.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::array::RecordBatch;
use arrow::datatypes::TimestampMillisecondType;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::record::{Cause, Failure, Record, runs};
use super::schema::parse_type;
use crate::error::{Error, Result};

const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;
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
        let field = |(name, text)| match parse_type(text)? {
            kind if format == Columnar::Orc && (kind.is_nested() || matches!(kind, DataType::Decimal128(..))) => {
                Err(format!("column '{name}': only Parquet takes decimal, array, map and struct"))
            }
            kind => Ok(Field::new(name, kind, true)),
        };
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

    fn orc(&self, mut batches: impl Iterator<Item = RecordBatch>) -> Result<Vec<u8>, Failed> {
        let mut file = Vec::new();
        let mut writer = orc_rust::ArrowWriterBuilder::new(&mut file, self.schema.clone())
            .with_compression(orc_rust::compression::CompressionType::Snappy)
            .try_build()?;
        batches.try_for_each(|batch| writer.write(&batch))?;
        writer.close()?;
        Ok(file)
    }

    /// The decoder does not say which record it failed on, so that is found by halving.
    fn decode_sound(&self, records: &[Record], failures: &mut Vec<Failure>) -> Vec<RecordBatch> {
        match (self.decode(records), records) {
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
            let mut rest = record.data.trim_ascii();
            if !rest.starts_with(b"{") {
                return Err(ArrowError::JsonError("the record is not a JSON object".into()));
            }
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
        let readable = if self.format == Columnar::Orc { ORC_TIMES } else { PARQUET_TIMES };
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let times = column.as_primitive_opt::<TimestampMillisecondType>();
            if times.is_some_and(|times| times.iter().flatten().any(|time| !readable.contains(&time))) {
                return Err(ArrowError::JsonError(format!("the time in '{}' is out of range", field.name())));
            }
        }
        Ok(())
    }
}

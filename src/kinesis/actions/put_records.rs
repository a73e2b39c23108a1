//! PutRecords. Unlike AWS, it keeps the order of the records that go to one shard.

use serde::Serialize;

use crate::backend::local::LocalSequenceNumber;
use crate::backend::local::Placed;
use crate::kinesis::context::{Context, Stream, stop_dry_run};
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::wire::Reply;
use crate::kinesis::{puts, validate};

const MAX_RECORDS: u32 = 500;
const RESULT_BYTES: usize = 90;

input! { stream, records: Vec<puts::Entry>, dry_run: bool }

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    failed_record_count: usize,
    records: Vec<EntryResult>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "PascalCase")]
pub enum EntryResult {
    Stored { shard_id: String, sequence_number: LocalSequenceNumber },
    Failed { error_code: &'static str, error_message: String },
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Reply> {
    let entries = validate::required("records", input.records)?;
    validate::length("records", entries.len(), 1..=MAX_RECORDS)?;
    let stream = context.usable_stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let records = entries.into_iter().map(|entry| puts::check(&stream, entry)).collect::<Outcome<Vec<_>>>()?;
    if records.iter().map(puts::size).sum::<usize>() > puts::MAX_REQUEST_BYTES {
        return Err(Exception::invalid("The records of one request may total 10 MiB, with their partition keys."));
    }
    stop_dry_run(input.dry_run)?;
    let outcomes = puts::store(context, &stream, records).await?;
    let failed_record_count = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    let records: Vec<_> = outcomes.into_iter().map(|outcome| EntryResult::new(&stream, outcome)).collect();
    let size_hint = records.len() * RESULT_BYTES;
    Ok(context.encoding.reply(&Output { failed_record_count, records }, size_hint))
}

impl EntryResult {
    pub fn new(stream: &Stream, outcome: Outcome<Placed>) -> Self {
        match outcome {
            Ok(placed) => Self::Stored {
                shard_id: placed.shard.to_string(),
                sequence_number: LocalSequenceNumber::new(stream.id(), placed.shard, placed.sequence),
            },
            Err(exception) => Self::Failed { error_code: exception.kind.into(), error_message: exception.message },
        }
    }
}

//! PutRecord. Sequence numbers always rise, so SequenceNumberForOrdering asks for nothing more.

use super::put_records::EntryResult;
use crate::kinesis::context::{Context, stop_dry_run};
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::wire::{Blob, Reply};
use crate::kinesis::{puts, validate};

input! {
    stream,
    data: Blob,
    partition_key: String,
    explicit_hash_key: String,
    sequence_number_for_ordering: String,
    dry_run: bool,
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Reply> {
    let stream = context.usable_stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    input
        .sequence_number_for_ordering
        .map_or(Ok(()), |number| validate::decimal("sequenceNumberForOrdering", &number, 129).map(drop))?;
    let entry = puts::Entry {
        data: input.data,
        partition_key: input.partition_key,
        explicit_hash_key: input.explicit_hash_key,
    };
    let record = puts::check(&stream, entry)?;
    stop_dry_run(input.dry_run)?;
    let placed = puts::store(context, &stream, vec![record]).await?.remove(0)?;
    Ok(context.encoding.reply(&EntryResult::new(&stream, Ok(placed)), 0))
}

//! UpdateMaxRecordSize. It limits Kinesis producers; Kafka producers have `max.message.bytes`.

use crate::backend::local::StreamAttributes;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { stream, #[serde(rename = "MaxRecordSizeInKiB")] max_record_kib: i64 }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let kib = validate::required("maxRecordSizeInKiB", input.max_record_kib)?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    context.update(&stream, |record, _| set_max_record_size(&mut record.stream, kib)).await?;
    Ok(document! {})
}

pub fn set_max_record_size(stream: &mut StreamAttributes, kib: i64) -> Outcome<()> {
    validate::number("maxRecordSizeInKiB", kib, 1024..=10_240).map(|kib| stream.max_record_kib = kib)
}

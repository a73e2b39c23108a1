//! DescribeStreamSummary.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes;
use crate::kinesis::shapes::input;

input! { stream, }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let attributes = &stream.record.stream;
    let summary = shapes::stream_description(context, &stream).and(document! {
        "OpenShardCount": stream.record.open_shards().count(),
        "ConsumerCount": attributes.consumers.len(),
        "MaxRecordSizeInKiB": attributes.max_record_kib,
        "RecordDistributionStrategy": if attributes.ignores_hash_keys { "AUTO" } else { "USER_PARTITION_KEY" },
    });
    Ok(document! {"StreamDescriptionSummary": summary})
}

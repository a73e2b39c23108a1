//! UpdateStreamMode. The shards stay as they are.

use super::describe_limits::check_account;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::{ModeDetails, input};
use crate::kinesis::{shapes, validate};

const CALLS_PER_DAY: usize = 2;

input! {
    #[serde(rename = "StreamARN")] stream_arn: String,
    stream_mode_details: ModeDetails,
    #[serde(rename = "WarmThroughputMiBps")] warm_throughput: i64,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let is_on_demand = validate::required("streamModeDetails", input.stream_mode_details)?.is_on_demand()?;
    shapes::refuse_warm_throughput(input.warm_throughput)?;
    let stream = context.stream(None, Some(&validate::required("streamARN", input.stream_arn)?))?;
    check_account(context, 0, is_on_demand && !stream.record.stream.is_on_demand)?;
    context
        .update(&stream, |record, _| {
            if record.stream.ignores_hash_keys && !is_on_demand {
                return Err(Exception::invalid("A stream with AUTO record distribution must stay ON_DEMAND."));
            }
            if record.stream.is_on_demand != is_on_demand {
                context.limit_daily("UpdateStreamMode", &stream, CALLS_PER_DAY)?;
            }
            record.stream.is_on_demand = is_on_demand;
            Ok(document! {})
        })
        .await
}

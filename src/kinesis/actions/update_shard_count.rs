//! UpdateShardCount.

use super::describe_limits::check_account;
use super::split_shard::check_reshardable;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

const CALLS_PER_DAY: usize = 10;

input! { stream, target_shard_count: i64, scaling_type: String }

#[derive(strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
enum ScalingType {
    UniformScaling,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let target = validate::number(
        "targetShardCount",
        validate::required("targetShardCount", input.target_shard_count)?,
        1..=u32::MAX,
    )?;
    let ScalingType::UniformScaling = validate::choice("scalingType", input.scaling_type.as_deref())?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    check_account(context, target.saturating_sub(stream.record.open_shards().count() as u32), false)?;
    context
        .update(&stream, |record, at| {
            let current = record.open_shards().count() as u32;
            check_reshardable(record, &[], target as usize)?;
            if !(current.div_ceil(2)..=current * 2).contains(&target) {
                return Err(Exception::invalid(format!(
                    "TargetShardCount must be from half to double the {current} open shards."
                )));
            }
            context.limit_daily("UpdateShardCount", &stream, CALLS_PER_DAY)?;
            record.rescale(target, at);
            Ok(document! {
                "StreamName": &stream.name,
                "StreamARN": context.stream_arn(&stream),
                "CurrentShardCount": current,
                "TargetShardCount": target,
            })
        })
        .await
}

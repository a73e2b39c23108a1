//! EnableEnhancedMonitoring. The choice is kept and reported. There is no CloudWatch to send metrics to.

use strum::VariantNames;

use crate::kinesis::context::Context;
use crate::kinesis::document::{Document, document};
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { stream, shard_level_metrics: Vec<String> }

#[derive(PartialEq, Eq, strum::EnumString, strum::VariantNames)]
enum Metric {
    IncomingBytes,
    IncomingRecords,
    OutgoingBytes,
    OutgoingRecords,
    WriteProvisionedThroughputExceeded,
    ReadProvisionedThroughputExceeded,
    IteratorAgeMilliseconds,
    #[strum(serialize = "ALL")]
    All,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    set_metrics(context, input, true).await
}

pub async fn set_metrics(context: &Context, input: Input, is_enabled: bool) -> Outcome {
    let mut named = validate::required("shardLevelMetrics", input.shard_level_metrics)?;
    validate::length("shardLevelMetrics", named.len(), 1..=7)?;
    let metrics: Vec<Metric> =
        named.iter().map(|name| validate::choice("shardLevelMetrics", Some(name))).collect::<Outcome<_>>()?;
    if metrics.contains(&Metric::All) {
        named =
            Metric::VARIANTS.iter().filter(|name| name.parse() != Ok(Metric::All)).map(|&name| name.into()).collect();
    }
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    context
        .update(&stream, |record, _| {
            let (current, metrics) = (Document::list(&record.stream.shard_metrics), &mut record.stream.shard_metrics);
            metrics.retain(|name| !named.contains(name));
            metrics.extend(named.into_iter().filter(|_| is_enabled));
            Ok(document! {
                "StreamName": &stream.name,
                "StreamARN": context.stream_arn(&stream),
                "CurrentShardLevelMetrics": current,
                "DesiredShardLevelMetrics": Document::list(&*metrics),
            })
        })
        .await
}

//! UpdateStreamRecordDistributionStrategy. Under AUTO, each record goes to a random point of the hash space.

use crate::backend::local::StreamAttributes;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::{Distribution, input};
use crate::kinesis::validate;

input! { #[serde(rename = "StreamARN")] stream_arn: String, record_distribution_strategy: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let stream = context.stream(None, Some(&validate::required("streamARN", input.stream_arn)?))?;
    stream
        .topic
        .change(|record, _| set_distribution(&mut record.stream, input.record_distribution_strategy.as_deref()))
        .await?;
    Ok(document! {})
}

pub fn set_distribution(stream: &mut StreamAttributes, strategy: Option<&str>) -> Outcome<()> {
    stream.ignores_hash_keys =
        validate::choice::<Distribution>("recordDistributionStrategy", strategy)? == Distribution::Auto;
    match stream.ignores_hash_keys && !stream.is_on_demand {
        true => Err(Exception::invalid("AUTO record distribution needs an ON_DEMAND stream.")),
        false => Ok(()),
    }
}

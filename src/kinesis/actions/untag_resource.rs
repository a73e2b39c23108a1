//! UntagResource, for a stream or a consumer.

use super::tag_resource::change_tags;
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { #[serde(rename = "ResourceARN")] resource_arn: String, tag_keys: Vec<String> }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    change_tags(context, input.resource_arn, |tags| validate::remove_tags(tags, input.tag_keys)).await
}

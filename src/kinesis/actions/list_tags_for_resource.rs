//! ListTagsForResource, for a stream or a consumer.

use crate::kinesis::context::{Context, Resource};
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes;
use crate::kinesis::shapes::input;

input! { #[serde(rename = "ResourceARN")] resource_arn: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let Resource { stream, consumer } = context.resource("resourceARN", input.resource_arn.as_deref())?;
    let attributes = &stream.record.stream;
    Ok(document! {"Tags": shapes::tags(consumer.map_or(&attributes.tags, |name| &attributes.consumers[&name].tags))})
}

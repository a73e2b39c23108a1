//! TagResource, for a stream or a consumer.

use crate::backend::local::Tags;
use crate::kinesis::context::{Context, Resource};
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { #[serde(rename = "ResourceARN")] resource_arn: String, tags: Tags }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let new = validate::required("tags", input.tags)?;
    change_tags(context, input.resource_arn, |tags| validate::add_tags(tags, new)).await
}

pub async fn change_tags(
    context: &Context,
    arn: Option<String>,
    edit: impl FnOnce(&mut Tags) -> Outcome<()>,
) -> Outcome {
    let Resource { stream, consumer } = context.resource("resourceARN", arn.as_deref())?;
    stream
        .topic
        .change(|record, _| match consumer.map(|name| record.stream.consumers.get_mut(&name)) {
            None => edit(&mut record.stream.tags),
            Some(Some(consumer)) => edit(&mut consumer.tags),
            Some(None) => Err(Exception::not_found("The consumer has been deregistered.")),
        })
        .await?;
    Ok(document! {})
}

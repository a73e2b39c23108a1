//! AddTagsToStream.

use crate::backend::local::Tags;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { stream, tags: Tags }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let tags = validate::required("tags", input.tags)?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    stream.topic.change(|record, _| validate::add_tags(&mut record.stream.tags, tags)).await?;
    Ok(document! {})
}

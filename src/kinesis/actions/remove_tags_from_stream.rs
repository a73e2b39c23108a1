//! RemoveTagsFromStream.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::validate;

input! { stream, tag_keys: Vec<String> }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    stream.topic.change(|record, _| validate::remove_tags(&mut record.stream.tags, input.tag_keys)).await?;
    Ok(document! {})
}

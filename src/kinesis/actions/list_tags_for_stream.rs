//! ListTagsForStream.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::{shapes, validate};

input! { stream, exclusive_start_tag_key: String, limit: i64 }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let most = validate::MAX_TAGS as u32;
    let limit = input.limit.map_or(Ok(most), |limit| validate::number("limit", limit, 1..=most))?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let mut tags =
        stream.record.stream.tags.iter().filter(|(key, _)| Some(*key) > input.exclusive_start_tag_key.as_ref());
    Ok(document! {"Tags": shapes::tags(tags.by_ref().take(limit as usize)), "HasMoreTags": tags.next().is_some()})
}

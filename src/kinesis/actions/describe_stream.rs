//! DescribeStream.

use crate::kinesis::context::Context;
use crate::kinesis::document::{Document, document};
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::{shapes, validate};

const PAGE_SHARDS: u32 = 100;

input! { stream, limit: i64, exclusive_start_shard_id: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let limit = validate::page_size("limit", input.limit, PAGE_SHARDS)?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let mut shards =
        context.shards(&stream).filter(|shard| Some(shard.id.to_string()) > input.exclusive_start_shard_id);
    let page = Document::list(shards.by_ref().take(limit).map(|shard| shapes::shard(&stream, shard)));
    let paged = document! {"Shards": page, "HasMoreShards": shards.next().is_some()};
    Ok(document! {"StreamDescription": shapes::stream_description(context, &stream).and(paged)})
}

//! ListStreams. Every Kafka topic is a stream.

use crate::kinesis::context::Context;
use crate::kinesis::document::{Document, document};
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::{shapes, tokens, validate};

const PAGE_STREAMS: u32 = 100;

input! { limit: i64, exclusive_start_stream_name: String, next_token: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let limit = validate::page_size("limit", input.limit, PAGE_STREAMS)?;
    let from_token =
        input.next_token.map(|token| tokens::open_next_token::<String>(&token, context.now())).transpose()?;
    let after = from_token.or(input.exclusive_start_stream_name).unwrap_or_default();
    let mut streams = context.streams();
    streams.retain(|stream| stream.name > after && context.may_see(stream));
    streams.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let has_more = streams.len() > limit;
    streams.truncate(limit);
    Ok(document! {
        "StreamNames": Document::list(streams.iter().map(|stream| &stream.name)),
        "StreamSummaries": Document::list(streams.iter().map(|stream| shapes::stream_summary(context, stream))),
        "HasMoreStreams": has_more,
        "NextToken": streams.last().filter(|_| has_more).map(|last| tokens::seal(&last.name, context.now())),
    })
}

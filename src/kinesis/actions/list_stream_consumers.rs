//! ListStreamConsumers.

use crate::kinesis::context::Context;
use crate::kinesis::document::{Document, document};
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::{shapes, tokens, validate};

const PAGE_CONSUMERS: u32 = 100;

input! { #[serde(rename = "StreamARN")] stream_arn: String, next_token: String, max_results: i64 }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let limit = validate::page_size("maxResults", input.max_results, PAGE_CONSUMERS)?;
    let stream = context.stream(None, Some(&validate::required("streamARN", input.stream_arn)?))?;
    context.limit_rate("ListStreamConsumers", Some(&stream), 5)?;
    let after = input.next_token.map(|token| tokens::open_next_token::<String>(&token, context.now())).transpose()?;
    let mut consumers = stream.record.stream.consumers.iter().filter(|(name, _)| Some(*name) > after.as_ref());
    let page: Vec<_> = consumers.by_ref().take(limit).collect();
    Ok(document! {
        "Consumers": Document::list(page.iter().map(|(name, consumer)| shapes::consumer(context, &stream, name, consumer))),
        "NextToken": consumers.next().and(page.last()).map(|(last, _)| tokens::seal(last, context.now())),
    })
}

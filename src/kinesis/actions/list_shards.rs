//! ListShards.

use serde::{Deserialize, Serialize};

use crate::backend::local::Shard;
use crate::kinesis::context::Context;
use crate::kinesis::document::{Document, document};
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::wire::Time;
use crate::kinesis::{shapes, tokens, validate};
use crate::types::{Timestamp, TopicId};

const PAGE_SHARDS: u32 = 1000;

input! {
    stream,
    next_token: String,
    exclusive_start_shard_id: String,
    max_results: i64,
    stream_creation_timestamp: Time,
    shard_filter: Filter,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Filter {
    r#type: Option<String>,
    shard_id: Option<String>,
    timestamp: Option<Time>,
}

#[derive(strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
enum FilterType {
    AfterShardId,
    AtTrimHorizon,
    FromTrimHorizon,
    AtLatest,
    AtTimestamp,
    FromTimestamp,
}

/// A filter in general form, which is also what a paging token holds.
#[derive(Serialize, Deserialize)]
struct Selection {
    stream: TopicId,
    after: Option<String>,
    opened_by: Timestamp,
    open_until: Timestamp,
}

const END_OF_TIME: Timestamp = Timestamp(i64::MAX);

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let limit = validate::page_size("maxResults", input.max_results, PAGE_SHARDS)?;
    let mut selection = match &input.next_token {
        Some(_) if input.stream_name.is_some() || input.exclusive_start_shard_id.is_some() => {
            return Err(Exception::invalid(
                "NextToken cannot be given together with StreamName or ExclusiveStartShardId.",
            ));
        }
        Some(token) => tokens::open_next_token(token, context.now())?,
        None => select(context, input)?,
    };
    let stream = context.stream_by_id(selection.stream)?;
    context.limit_rate("ListShards", Some(&stream), 1000)?;
    let is_selected = |shard: &&Shard| {
        Some(shard.id.to_string()) > selection.after
            && shard.opened.time <= selection.opened_by
            && shard.closed.is_none_or(|closed| closed.time >= selection.open_until)
    };
    let mut shards: Vec<&Shard> = context.shards(&stream).filter(is_selected).take(limit + 1).collect();
    let has_more = shards.len() > limit;
    shards.truncate(limit);
    selection.after = shards.last().map(|last| last.id.to_string());
    Ok(document! {
        "Shards": Document::list(shards.iter().map(|shard| shapes::shard(&stream, shard))),
        "NextToken": has_more.then(|| tokens::seal(&selection, context.now())),
    })
}

fn select(context: &Context, input: Input) -> Outcome<Selection> {
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    if input.stream_creation_timestamp.is_some_and(|Time(created)| created.0 / 1000 != stream.record.created.0 / 1000) {
        return Err(Exception::not_found(format!("{stream} was created at another time.")));
    }
    let all = Selection {
        stream: stream.id(),
        after: input.exclusive_start_shard_id,
        opened_by: END_OF_TIME,
        open_until: Timestamp(0),
    };
    let Some(Filter { r#type, shard_id, timestamp }) = input.shard_filter else { return Ok(all) };
    let horizon = context.trim_horizon(&stream);
    Ok(match (validate::choice("shardFilter.type", r#type.as_deref())?, shard_id, timestamp) {
        (FilterType::FromTrimHorizon, ..) => all,
        (FilterType::AtTrimHorizon, ..) => Selection { opened_by: horizon, ..all },
        (FilterType::AtLatest, ..) => Selection { open_until: END_OF_TIME, ..all },
        (FilterType::AfterShardId, after @ Some(_), _) => Selection { after, ..all },
        (FilterType::AtTimestamp, _, Some(Time(time))) => {
            Selection { opened_by: time.max(horizon), open_until: time, ..all }
        }
        (FilterType::FromTimestamp, _, Some(Time(time))) => Selection { open_until: time, ..all },
        _ => {
            return Err(Exception::invalid(
                "AFTER_SHARD_ID needs a ShardId, and AT_TIMESTAMP and FROM_TIMESTAMP need a Timestamp.",
            ));
        }
    })
}

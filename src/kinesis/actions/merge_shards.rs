//! MergeShards. Both shards' partitions go on, in one shard.

use super::split_shard::check_reshardable;
use crate::backend::local::Shard;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;

input! { stream, shard_to_merge: String, adjacent_shard_to_merge: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let first = context.shard(&stream, "shardToMerge", input.shard_to_merge.as_deref())?;
    let second = context.shard(&stream, "adjacentShardToMerge", input.adjacent_shard_to_merge.as_deref())?;
    let follows = |a: &Shard, b: &Shard| a.keys.last.0.checked_add(1) == Some(b.keys.first.0);
    if !follows(first, second) && !follows(second, first) {
        return Err(Exception::invalid(format!("Shards {} and {} are not adjacent.", first.id, second.id)));
    }
    context
        .update(&stream, |record, at| {
            check_reshardable(record, &[first.id, second.id], 1)?;
            record.merge([first.keys.first, second.keys.first], at);
            Ok(document! {})
        })
        .await
}

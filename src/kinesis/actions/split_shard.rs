//! SplitShard. Kafka clients see no change until a Kinesis producer writes to a side that has no partition.

use super::describe_limits::check_account;
use crate::backend::local::TopicRecord;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::validate;
use crate::topics::MAX_PARTITIONS;
use crate::types::ShardId;

input! { stream, shard_to_split: String, new_starting_hash_key: String }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let key = validate::hash_key(
        "newStartingHashKey",
        &validate::required("newStartingHashKey", input.new_starting_hash_key)?,
    )?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let parent = context.shard(&stream, "shardToSplit", input.shard_to_split.as_deref())?;
    if parent.keys.split_at(key).is_none() {
        let (id, first, last) = (parent.id, parent.keys.first, parent.keys.last);
        return Err(Exception::invalid(format!(
            "NewStartingHashKey {key} must be above {first} and at most {last}, to split shard {id}."
        )));
    }
    check_account(context, 1, false)?;
    context
        .update(&stream, |record, at| {
            check_reshardable(record, &[parent.id], record.open_shards().count() + 1)?;
            record.split(key, at);
            Ok(document! {})
        })
        .await
}

/// Checks that `parents` may be replaced, which leaves `count` open shards.
pub fn check_reshardable(record: &TopicRecord, parents: &[ShardId], count: usize) -> Outcome<()> {
    if record.stream.is_on_demand {
        return Err(Exception::new(Kind::ValidationException, "An ON_DEMAND stream cannot be resharded by hand."));
    }
    if count > MAX_PARTITIONS as usize {
        return Err(Exception::limit(format!("A stream may have {MAX_PARTITIONS} open shards.")));
    }
    match parents.iter().find(|&&id| record.shard(id).is_none_or(|shard| shard.closed.is_some())) {
        Some(id) => Err(Exception::invalid(format!("Shard {id} has already been split or merged."))),
        None => Ok(()),
    }
}

//! GetShardIterator.

use crate::kinesis::context::{Context, stop_dry_run};
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;
use crate::kinesis::tokens::ShardIterator;
use crate::kinesis::wire::Time;
use crate::kinesis::{shapes, tokens, validate};

input! {
    stream,
    shard_id: String,
    shard_iterator_type: String,
    starting_sequence_number: String,
    timestamp: Time,
    dry_run: bool,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let kind = validate::choice("shardIteratorType", input.shard_iterator_type.as_deref())?;
    let stream = context.usable_stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let shard = context.shard(&stream, "shardId", input.shard_id.as_deref())?.id;
    let cursor =
        shapes::cursor(context, (&stream, shard), kind, input.starting_sequence_number.as_deref(), input.timestamp)
            .await?;
    stop_dry_run(input.dry_run)?;
    context.delay_data_call().await;
    if context.quotas(|quotas, now| quotas.iterator(now, (stream.id(), shard))) == Some(false) {
        return Err(stream.throttle_read(shard));
    }
    Ok(document! {"ShardIterator": tokens::seal(&ShardIterator { topic: stream.id(), shard, cursor }, context.now())})
}

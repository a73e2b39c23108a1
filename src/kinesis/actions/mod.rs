//! One file per Kinesis action.

use std::time::Instant;

use super::context::Context;
use super::document::Document;
use super::exception::{Exception, Kind, Outcome};
use super::wire::{Encoding, Reply};
use crate::access::{Resource, Right};
use crate::meters;

mod add_tags_to_stream;
mod create_stream;
mod decrease_stream_retention_period;
mod delete_stream;
mod deregister_stream_consumer;
mod describe_account_settings;
mod describe_limits;
mod describe_stream;
mod describe_stream_consumer;
mod describe_stream_summary;
mod disable_enhanced_monitoring;
mod enable_enhanced_monitoring;
mod get_records;
mod get_shard_iterator;
mod increase_stream_retention_period;
mod list_shards;
mod list_stream_consumers;
mod list_streams;
mod list_tags_for_resource;
mod list_tags_for_stream;
mod merge_shards;
mod put_record;
mod put_records;
mod register_stream_consumer;
mod remove_tags_from_stream;
mod split_shard;
pub mod subscribe_to_shard;
mod tag_resource;
mod untag_resource;
mod update_max_record_size;
mod update_shard_count;
mod update_stream_mode;
mod update_stream_record_distribution_strategy;

/// Parts of the names of AWS's actions that shardgate refuses rather than pretends.
const UNSUPPORTED: [&str; 6] =
    ["Encryption", "ResourcePolicy", "Queue", "Channel", "WarmThroughput", "UpdateAccountSettings"];

/// Each action takes a right on its stream. A number is the calls a second that AWS allows an account. Limits by stream or shard are in the handlers.
macro_rules! actions {
    ($($name:literal => $right:ident $module:ident $(at $per_second:literal)?,)*) => {
        pub const ACTIONS: &[&str] = &[$($name),*];

        pub async fn dispatch(mut context: Context, action: &str, body: &[u8]) -> Outcome<Reply> {
            match action {
                $($name => {
                    context.need = ($name, Right::$right);
                    $(context.limit_rate($name, None, $per_second)?;)?
                    let arrived = Instant::now();
                    let output = Box::pin($module::handle(&context, context.encoding.decode(body)?)).await;
                    conclude(&context, arrived, output.as_ref().err());
                    Ok(output?.into_reply(context.encoding))
                })*
                _ if UNSUPPORTED.iter().any(|part| action.contains(part)) => {
                    Err(Exception::invalid(format!("shardgate does not support {action}.")))
                }
                _ => Err(Exception::new(Kind::UnknownOperationException, format!("Kinesis has no action {action}."))),
            }
        }
    };
}

actions! {
    "AddTagsToStream" => Admin add_tags_to_stream at 5,
    "CreateStream" => Admin create_stream at 5,
    "DecreaseStreamRetentionPeriod" => Admin decrease_stream_retention_period at 5,
    "DeleteStream" => Admin delete_stream at 5,
    "DeregisterStreamConsumer" => Admin deregister_stream_consumer,
    "DescribeAccountSettings" => Describe describe_account_settings at 5,
    "DescribeLimits" => Describe describe_limits at 1,
    "DescribeStream" => Describe describe_stream at 10,
    "DescribeStreamConsumer" => Describe describe_stream_consumer,
    "DescribeStreamSummary" => Describe describe_stream_summary at 20,
    "DisableEnhancedMonitoring" => Admin disable_enhanced_monitoring at 5,
    "EnableEnhancedMonitoring" => Admin enable_enhanced_monitoring at 5,
    "GetRecords" => Read get_records,
    "GetShardIterator" => Read get_shard_iterator,
    "IncreaseStreamRetentionPeriod" => Admin increase_stream_retention_period at 5,
    "ListShards" => Describe list_shards,
    "ListStreamConsumers" => Describe list_stream_consumers,
    "ListStreams" => Describe list_streams at 5,
    "ListTagsForResource" => Describe list_tags_for_resource,
    "ListTagsForStream" => Describe list_tags_for_stream at 5,
    "MergeShards" => Admin merge_shards at 5,
    "PutRecord" => Write put_record,
    "PutRecords" => Write put_records,
    "RegisterStreamConsumer" => Read register_stream_consumer at 5,
    "RemoveTagsFromStream" => Admin remove_tags_from_stream at 5,
    "SplitShard" => Admin split_shard at 5,
    "SubscribeToShard" => Read subscribe_to_shard,
    "TagResource" => Admin tag_resource,
    "UntagResource" => Admin untag_resource,
    "UpdateMaxRecordSize" => Admin update_max_record_size,
    "UpdateShardCount" => Admin update_shard_count at 10,
    "UpdateStreamMode" => Admin update_stream_mode,
    "UpdateStreamRecordDistributionStrategy" => Admin update_stream_record_distribution_strategy,
}

pub fn conclude(context: &Context, arrived: Instant, failure: Option<&Exception>) {
    meters::count_request("kinesis", context.need.0, arrived.elapsed());
    if let Some(topic) = context.subject.get() {
        context.caller.changed(context.need.0, Resource::Topic(topic), failure.map(|failure| &*failure.message));
    }
}

trait IntoReply {
    fn into_reply(self, encoding: Encoding) -> Reply;
}

impl IntoReply for Document {
    fn into_reply(self, encoding: Encoding) -> Reply {
        encoding.reply(&self, 0)
    }
}

impl IntoReply for Reply {
    fn into_reply(self, _: Encoding) -> Reply {
        self
    }
}

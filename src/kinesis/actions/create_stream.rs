//! CreateStream. The stream is also a Kafka topic, with a partition for each shard unless its mapping says otherwise.

use super::describe_limits::check_account;
use super::increase_stream_retention_period::hours_as_millis;
use super::update_max_record_size::set_max_record_size;
use super::update_stream_record_distribution_strategy::set_distribution;
use crate::backend::local::{StreamAttributes, Tags};
use crate::kinesis::context::{Context, RETENTION_HOURS, Status};
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::{ModeDetails, input};
use crate::kinesis::{shapes, validate};
use crate::topics::MAX_PARTITIONS;
use crate::topics::settings::{Overrides, RETENTION_MS};

const ON_DEMAND_SHARDS: u32 = 4;
const MAX_CREATING: usize = 5;

input! {
    stream_name: String,
    shard_count: i64,
    stream_mode_details: ModeDetails,
    tags: Tags,
    #[serde(rename = "WarmThroughputMiBps")] warm_throughput: i64,
    #[serde(rename = "MaxRecordSizeInKiB")] max_record_kib: i64,
    record_distribution_strategy: String,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let name = validate::name("streamName", validate::required("streamName", input.stream_name.as_deref())?)?;
    let shard_count = input.shard_count.map(|count| validate::number("shardCount", count, 1..=u32::MAX)).transpose()?;
    shapes::refuse_warm_throughput(input.warm_throughput)?;
    let mut attributes = StreamAttributes {
        is_on_demand: input.stream_mode_details.map_or(Ok(shard_count.is_none()), |mode| mode.is_on_demand())?,
        ..StreamAttributes::default()
    };
    let shards = match (attributes.is_on_demand, shard_count) {
        (true, None) => ON_DEMAND_SHARDS,
        (false, Some(count)) => count,
        _ => {
            return Err(Exception::invalid(
                "ShardCount is required for a PROVISIONED stream, and not allowed for an ON_DEMAND one.",
            ));
        }
    };
    input.tags.map_or(Ok(()), |tags| validate::add_tags(&mut attributes.tags, tags))?;
    input.max_record_kib.map_or(Ok(()), |kib| set_max_record_size(&mut attributes, kib))?;
    input.record_distribution_strategy.map_or(Ok(()), |strategy| set_distribution(&mut attributes, Some(&strategy)))?;
    if shards > MAX_PARTITIONS {
        return Err(Exception::limit(format!("A stream may have {MAX_PARTITIONS} shards.")));
    }
    check_account(context, shards, attributes.is_on_demand)?;
    if context.quotas(|_, _| ()).is_some()
        && context.streams().iter().filter(|s| context.status(s) == Status::Creating).count() >= MAX_CREATING
    {
        return Err(Exception::limit(format!("At most {MAX_CREATING} streams may be CREATING at a time.")));
    }

    let in_use = || Exception::new(Kind::ResourceInUseException, format!("Stream {name} already exists."));
    let taken = || Exception::invalid(format!("The topic named {name} is mapped to another stream."));
    match context.stream(Some(name), None) {
        Ok(_) => return Err(in_use()),
        Err(refusal) if refusal.kind == Kind::AccessDeniedException => return Err(refusal),
        Err(_) => {}
    }
    let (topic, topics) = (context.topic_name(name).ok_or_else(taken)?, &context.service.broker.topics);
    let mappings = topics.policy.mappings.get();
    let mapping = mappings.find(&topic);
    let mut overrides = Overrides::from([(RETENTION_MS.into(), hours_as_millis(*RETENTION_HOURS.start()))]);
    overrides.retain(|name, _| mapping.is_none_or(|mapping| !mapping.config.contains_key(name)));
    let mut spec =
        topics.specify(&topic, Some(mapping.and_then(|mapping| mapping.partitions).unwrap_or(shards)), overrides)?;
    spec.shards = shards;
    let backend = context.service.backend.clone();
    topics.create_by(spec, async move |spec| backend.create_stream(spec, attributes).await).await?;
    Ok(document! {})
}

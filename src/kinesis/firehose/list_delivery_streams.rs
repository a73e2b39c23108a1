//! ListDeliveryStreams. The config's own deliveries are not among them.

use serde_json::{Value, json};

use crate::access::{Resource, Right};
use crate::delivery::firehose::own_topic;
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

const DEFAULT_LIMIT: usize = 10;

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Input {
    limit: Option<std::num::NonZeroUsize>,
    delivery_stream_type: Option<String>,
    exclusive_start_delivery_stream_name: Option<String>,
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Value> {
    let (mut all, limit) =
        (context.service.broker.deliveries.created(), input.limit.map_or(DEFAULT_LIMIT, usize::from));
    all.retain(|name, created| {
        Some(name) > input.exclusive_start_delivery_stream_name.as_ref()
            && input.delivery_stream_type.as_ref().is_none_or(|kind| kind == super::kind_of(name, created))
            && context.caller.may(Right::Describe, Resource::Topic(&own_topic(name)))
    });
    Ok(
        json!({"DeliveryStreamNames": Vec::from_iter(all.keys().take(limit)), "HasMoreDeliveryStreams": all.len() > limit}),
    )
}

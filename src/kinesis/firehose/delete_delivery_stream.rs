//! DeleteDeliveryStream. As at AWS, direct puts that have not been delivered go with it.

use serde_json::{Value, json};

use super::Named;
use crate::delivery::firehose::own_topic;
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

pub(super) async fn handle(context: &Context, Named { delivery_stream_name: name }: Named) -> Outcome<Value> {
    let broker = &context.service.broker;
    let created = super::find(context, &name)?;
    broker.deliveries.delete(&name).await?;
    if let Some(topic) = broker.topics.catalog.get(&created.topic).filter(|topic| topic.name == own_topic(&name)) {
        broker.delete_topic(&topic).await?;
    }
    Ok(json!({}))
}

//! DeleteStream. The Kafka topic goes too, with its commits.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::input;

input! { stream, enforce_consumer_deletion: bool }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    context.require_active(&stream)?;
    if !stream.record.stream.consumers.is_empty() && input.enforce_consumer_deletion != Some(true) {
        return Err(Exception::new(Kind::ResourceInUseException, format!("{stream} has registered consumers.")));
    }
    let broker = &context.service.broker;
    if let Some(topic) = broker.topics.catalog.get_by_id(stream.id()) {
        broker.delete_topic(&topic).await?;
    }
    context.quotas(|quotas, _| quotas.forget_stream(stream.id()));
    Ok(document! {})
}

//! DeregisterStreamConsumer. Its subscriptions end at once.

use super::describe_stream_consumer::Input;
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let (stream, name) =
        context.consumer(input.consumer_arn.as_deref(), input.stream_arn.as_deref(), input.consumer_name.as_deref())?;
    context.limit_rate("DeregisterStreamConsumer", Some(&stream), 5)?;
    stream.topic.change(|record, _| Outcome::Ok(record.stream.consumers.remove(&name))).await?;
    Ok(document! {})
}

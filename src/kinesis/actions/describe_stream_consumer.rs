//! DescribeStreamConsumer.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes;
use crate::kinesis::shapes::input;

input! {
    #[serde(rename = "StreamARN")] stream_arn: String,
    consumer_name: String,
    #[serde(rename = "ConsumerARN")] consumer_arn: String,
}

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let (stream, name) =
        context.consumer(input.consumer_arn.as_deref(), input.stream_arn.as_deref(), input.consumer_name.as_deref())?;
    context.limit_rate("DescribeStreamConsumer", Some(&stream), 20)?;
    let consumer = shapes::consumer(context, &stream, &name, &stream.record.stream.consumers[&name]);
    Ok(document! {"ConsumerDescription": consumer.and(document! {"StreamARN": context.stream_arn(&stream)})})
}

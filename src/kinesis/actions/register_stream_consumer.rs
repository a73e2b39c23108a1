//! RegisterStreamConsumer.

use crate::backend::local::{Consumer, Tags};
use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::{shapes, validate};

const MAX_CONSUMERS: usize = 20;
const MAX_CREATING: usize = 5;

input! { #[serde(rename = "StreamARN")] stream_arn: String, consumer_name: String, tags: Tags }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    let name = validate::name("consumerName", validate::required("consumerName", input.consumer_name.as_deref())?)?;
    let stream = context.stream(None, Some(&validate::required("streamARN", input.stream_arn)?))?;
    let mut consumer = Consumer { created: context.now(), tags: Tags::new() };
    input.tags.map_or(Ok(()), |tags| validate::add_tags(&mut consumer.tags, tags))?;
    let described = shapes::consumer(context, &stream, name, &consumer);
    stream
        .topic
        .change(|record, _| {
            let consumers = &mut record.stream.consumers;
            if consumers.contains_key(name) {
                return Err(Exception::new(
                    Kind::ResourceInUseException,
                    format!("Consumer {name} of {stream} already exists."),
                ));
            }
            if consumers.len() >= MAX_CONSUMERS
                || consumers.values().filter(|other| context.is_new(other.created)).count() >= MAX_CREATING
            {
                return Err(Exception::limit(format!(
                    "A stream may have {MAX_CONSUMERS} consumers, {MAX_CREATING} of them CREATING."
                )));
            }
            consumers.insert(name.into(), consumer);
            Ok(document! {"Consumer": described})
        })
        .await
}

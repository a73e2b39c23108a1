//! CreateDeliveryStream. Unlike AWS, a delivery from a stream starts at its oldest record, and roles are ignored.

use serde_json::{Value, json};

use crate::access::{Resource, Right};
use crate::delivery::Created;
use crate::delivery::firehose::own_topic;
use crate::error::Error;
use crate::kinesis::context::{Context, resource_in};
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::validate;

const MAX_REQUEST_BYTES: usize = 64 << 10;

pub async fn handle(context: &Context, input: Value) -> Outcome<Value> {
    let (name, broker) =
        (validate::required("deliveryStreamName", input["DeliveryStreamName"].as_str())?, &context.service.broker);
    context.authorise(&own_topic(name))?;
    let source = input["KinesisStreamSourceConfiguration"]["KinesisStreamARN"].as_str();
    let topic = match (input["DeliveryStreamType"].as_str().unwrap_or("DirectPut"), source) {
        ("DirectPut", None) => own_topic(name),
        ("KinesisStreamAsSource", Some(arn)) => {
            let stream = resource_in("kinesisStreamARN", arn)?;
            let topic = context.topic_name(stream).unwrap_or_else(|| stream.into());
            context.caller.require(context.need.0, Right::Read, Resource::Topic(&topic))?;
            broker.topics.get(&topic).map_err(|_| Exception::invalid(format!("Stream {stream} does not exist.")))?;
            topic
        }
        _ => {
            return Err(Exception::invalid(
                "The source is DirectPut, or KinesisStreamAsSource with a KinesisStreamARN.",
            ));
        }
    };
    let created = Created { request: input.to_string(), topic, time: context.now() };
    validate::length("request", created.request.len(), 0..=MAX_REQUEST_BYTES as u32)?;
    let make_topic = async {
        match source {
            None => broker.topics.resolve(&own_topic(name), true).await.map(drop),
            Some(_) => Ok(()),
        }
    };
    match broker.deliveries.create(created, make_topic).await {
        Err(Error::TopicExists(_)) => {
            Err(Exception::new(Kind::ResourceInUseException, format!("Firehose {name} already exists.")))
        }
        outcome => Ok(outcome.map(|()| json!({"DeliveryStreamARN": super::arn(context, name)}))?),
    }
}

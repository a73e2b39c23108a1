//! The Firehose API, one file per action. A delivery stream takes the rights of the topic `firehose.NAME`.

mod create_delivery_stream;
mod delete_delivery_stream;
mod describe_delivery_stream;
mod list_delivery_streams;
mod put_record;
mod put_record_batch;

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::actions::conclude;
use super::context::{ACCOUNT, Context};
use super::exception::{Exception, Kind, Outcome};
use super::wire::Reply;
use crate::access::Right;
use crate::delivery::Created;
use crate::delivery::firehose::own_topic;

pub const TARGET_PREFIX: &str = "Firehose_20150804.";

macro_rules! actions {
    ($($name:literal => $right:ident $module:ident,)*) => {
        pub async fn dispatch(mut context: Context, action: &str, body: &[u8]) -> Outcome<Reply> {
            let arrived = Instant::now();
            let output: Outcome<Value> = match action {
                $($name => {
                    context.need = (concat!("firehose:", $name), Right::$right);
                    Box::pin($module::handle(&context, context.encoding.decode(body)?)).await
                })*
                _ => return Err(Exception::invalid(format!("shardgate does not support Firehose's {action}."))),
            };
            conclude(&context, arrived, output.as_ref().err());
            Ok(context.encoding.reply(&output?, 0))
        }
    };
}

actions! {
    "CreateDeliveryStream" => Admin create_delivery_stream,
    "DeleteDeliveryStream" => Admin delete_delivery_stream,
    "DescribeDeliveryStream" => Describe describe_delivery_stream,
    "ListDeliveryStreams" => Describe list_delivery_streams,
    "PutRecord" => Write put_record,
    "PutRecordBatch" => Write put_record_batch,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    delivery_stream_name: String,
}

fn find(context: &Context, name: &str) -> Outcome<Arc<Created>> {
    context.authorise(&own_topic(name))?;
    let absent = || {
        Exception::new(Kind::ResourceNotFoundException, format!("Firehose {name} not found under account {ACCOUNT}."))
    };
    context.service.broker.deliveries.find(name).ok_or_else(absent)
}

fn arn(context: &Context, name: &str) -> String {
    format!(
        "arn:{}:firehose:{}:{ACCOUNT}:deliverystream/{name}",
        crate::aws::partition_of(&context.region),
        context.region
    )
}

fn kind_of(name: &str, created: &Created) -> &'static str {
    if created.topic == own_topic(name) { "DirectPut" } else { "KinesisStreamAsSource" }
}

//! DescribeDeliveryStream. The destination is told as it was given, less its secrets.

use serde_json::{Value, json};

use super::Named;
use crate::delivery::firehose::DESTINATIONS;
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

pub(super) async fn handle(context: &Context, Named { delivery_stream_name: name }: Named) -> Outcome<Value> {
    let created = super::find(context, &name)?;
    let request: Value = serde_json::from_str(&created.request).unwrap_or_default();
    let mut destination = json!({"DestinationId": "destinationId-000000000001"});
    for kind in DESTINATIONS {
        let Some(given) = request.get(format!("{kind}DestinationConfiguration")) else { continue };
        // AWS tells an S3 destination in both of its forms.
        for kind in if kind.ends_with("S3") { vec!["S3", "ExtendedS3"] } else { vec![kind] } {
            destination[format!("{kind}DestinationDescription")] = described(given);
        }
    }
    let mut description = json!({
     "DeliveryStreamName": name,
     "DeliveryStreamARN": super::arn(context, &name),
     "DeliveryStreamStatus": "ACTIVE",
     "DeliveryStreamType": super::kind_of(&name, &created),
     "VersionId": "1",
     "CreateTimestamp": created.time.0 as f64 / 1000.0,
     "Destinations": [destination],
     "HasMoreDestinations": false,
    });
    if let Some(source) = request.get("KinesisStreamSourceConfiguration") {
        description["Source"] = json!({"KinesisStreamSourceDescription": source});
    }
    Ok(json!({"DeliveryStreamDescription": description}))
}

fn described(given: &Value) -> Value {
    let Value::Object(members) = given else { return given.clone() };
    let member = |(name, value): (&String, &Value)| match name.as_str() {
        "AccessKey" | "HECToken" => None,
        "S3Configuration" => Some(("S3DestinationDescription".into(), described(value))),
        "S3BackupConfiguration" => Some(("S3BackupDescription".into(), described(value))),
        _ => Some((name.clone(), described(value))),
    };
    Value::Object(members.iter().filter_map(member).collect())
}

//! PutRecordBatch. The records are on disk before the reply, and none fails alone.

use serde_json::{Value, json};

use crate::backend::local::{NativeRecord, Placed};
use crate::delivery::firehose::own_topic;
use crate::error::Error;
use crate::kinesis::context::Context;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::validate;
use crate::kinesis::wire::Blob;
use crate::layout::HashKey;

const MAX_RECORDS: u32 = 500;
const MAX_RECORD_BYTES: u32 = 1000 << 10;
const MAX_BATCH_BYTES: usize = 4 << 20;

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Input {
    delivery_stream_name: String,
    records: Vec<Entry>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    data: Blob,
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Value> {
    let ids = store(context, &input.delivery_stream_name, input.records).await?;
    let responses: Value = ids.into_iter().map(|id| json!({"RecordId": id})).collect();
    Ok(json!({"FailedPutCount": 0, "Encrypted": false, "RequestResponses": responses}))
}

/// Returns each record's id.
pub async fn store(context: &Context, name: &str, entries: Vec<Entry>) -> Outcome<Vec<String>> {
    let created = super::find(context, name)?;
    if created.topic != own_topic(name) {
        return Err(Exception::invalid(format!("Firehose {name} reads a Kinesis stream, and takes no direct puts.")));
    }
    validate::length("records", entries.len(), 1..=MAX_RECORDS)?;
    entries.iter().try_for_each(|entry| validate::length("data", entry.data.0.len(), 0..=MAX_RECORD_BYTES))?;
    if entries.iter().map(|entry| entry.data.0.len()).sum::<usize>() > MAX_BATCH_BYTES {
        return Err(Exception::invalid("The records of one request may total 4 MiB."));
    }
    let id = context.service.broker.topics.resolve(&created.topic, true).await?.id;
    let records: Vec<_> = entries
        .into_iter()
        .map(|entry| NativeRecord { partition_key: None, hash_key: HashKey(0), data: entry.data.0 })
        .collect();
    let placed = context.service.backend.topic(id).ok_or(Error::UnknownTopic)?.put(&records).await?;
    Ok(placed.iter().map(|Placed { sequence, .. }| format!("{id}{sequence:020}")).collect())
}

//! PutRecord.

use serde_json::{Value, json};

use super::put_record_batch::{Entry, store};
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Input {
    delivery_stream_name: String,
    record: Entry,
}

pub async fn handle(context: &Context, input: Input) -> Outcome<Value> {
    let ids = store(context, &input.delivery_stream_name, vec![input.record]).await?;
    Ok(json!({"RecordId": ids[0], "Encrypted": false}))
}

//! Has a function change records, by Firehose's contract with Lambda.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use reqwest::Url;
use serde_json::{Value, json};

use super::post::{self};
use super::record::{Cause, REGION, Record, delivery_arn, runs, stream_arn};
use super::run::{Backoff, Run};
use crate::error::Result;

pub const ERROR_TYPE: &str = "processing-failed";
const BATCH_BYTES: usize = 1 << 20;
const BATCH_RECORDS: usize = 10_000;
/// Before the records that make a function fail are looked for.
const ATTEMPTS: u32 = 3;

pub enum Fate {
    /// The data, and the partition keys that the function gave.
    Kept(Bytes, Value),
    Dropped,
    Failed(Cause),
}

/// One fate for each record. A function that is down is waited for.
pub async fn apply(run: &Run, url: &Url, records: &[Record]) -> Vec<Fate> {
    let mut fates = Vec::with_capacity(records.len());
    for batch in runs(records, BATCH_RECORDS, BATCH_BYTES) {
        let (mut pending, mut backoff) = (vec![batch], Backoff::new());
        while let Some(batch) = pending.pop() {
            match run.persist(|| reach(run, url, batch)).await {
                Ok(reply) => fates.extend(read_fates(&reply, batch)),
                Err(error) if backoff.attempts < ATTEMPTS => {
                    backoff.wait(run, &error).await;
                    pending.push(batch);
                }
                Err(_) if batch.len() > 1 => {
                    let (first, second) = batch.split_at(batch.len() / 2);
                    pending.extend([second, first]);
                }
                Err(error) => fates.push(Fate::Failed(Cause {
                    attempts: ATTEMPTS,
                    ..Cause::new(ERROR_TYPE, "Lambda.FunctionError", error)
                })),
            }
        }
    }
    fates
}

/// The outer error means that the function is down, and the inner one that it has failed on these records.
async fn reach(run: &Run, url: &Url, records: &[Record]) -> Result<Result<Value>> {
    let error = match post::call_function(url, &event(run, records)).await {
        Ok(answer) if answer.status.is_success() && !answer.is_function_error() => return Ok(Ok(answer.body)),
        Ok(answer) if answer.status.is_success() || answer.blames_content() => return Ok(Err(answer.error())),
        Ok(answer) if !matches!(answer.status.as_u16(), 500 | 502 | 504) => return Err(answer.error()),
        outcome => outcome.map_or_else(|error| error, |answer| answer.error()),
    };
    // An exception can look like an outage. The function is up if it can take an event with no records.
    match post::call_function(url, &event(run, &[])).await?.status.is_success() {
        true => Ok(Err(error)),
        false => Err(error),
    }
}

fn id_of(record: &Record) -> String {
    format!("{}:{}", record.shard(), record.offset)
}

fn event(run: &Run, records: &[Record]) -> Value {
    let describe = |record: &Record| {
        json!({
         "recordId": id_of(record),
         "approximateArrivalTimestamp": record.arrival,
         "data": record.base64(),
         "kinesisRecordMetadata": {
          "shardId": record.shard(),
          "partitionKey": record.partition_key(),
          "sequenceNumber": record.offset.to_string(),
          "subsequenceNumber": 0,
          "approximateArrivalTimestamp": record.arrival,
         },
        })
    };
    let mut event = json!({
     "invocationId": uuid::Uuid::new_v4(),
     "deliveryStreamArn": delivery_arn(&run.spec.name),
     "sourceKinesisStreamArn": stream_arn(&run.spec.topic),
     "region": REGION,
    });
    event["records"] = records.iter().map(describe).collect();
    event
}

fn read_fates(reply: &Value, records: &[Record]) -> Vec<Fate> {
    let mut results: HashMap<&str, Vec<&Value>> = HashMap::new();
    for result in reply["records"].as_array().into_iter().flatten() {
        results.entry(result["recordId"].as_str().unwrap_or_default()).or_default().push(result);
    }
    let failed = |code, message: &str| Fate::Failed(Cause::new(ERROR_TYPE, code, message));
    let fate = |record| match results.get(&*id_of(record)).map(Vec::as_slice) {
        None => failed("Lambda.MissingRecordId", "the function's reply lacks the record's id"),
        Some([result]) => {
            match (result["result"].as_str(), result["data"].as_str().map(|data| BASE64_STANDARD.decode(data))) {
                (Some("Ok"), Some(Ok(data))) => Fate::Kept(data.into(), result["metadata"]["partitionKeys"].clone()),
                (Some("Dropped"), _) => Fate::Dropped,
                (Some("ProcessingFailed"), _) => {
                    failed("Lambda.ProcessingFailedStatus", "the function answered ProcessingFailed")
                }
                _ => {
                    failed("Lambda.JsonProcessingException", "the function gave no valid `result`, or no base64 `data`")
                }
            }
        }
        Some(_) => failed("Lambda.DuplicatedRecordId", "the function's reply has the record's id twice"),
    };
    records.iter().map(fate).collect()
}

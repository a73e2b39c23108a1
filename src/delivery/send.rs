//! Sends records to an HTTP endpoint, OpenSearch or Splunk. A record may arrive twice.

use std::time::Duration;

use chrono_tz::Tz;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::naming::in_zone;
use super::post::{self, Answer, DESTINATION_TIMEOUT};
use super::record::{Cause, Failure, Record, delivery_arn, runs};
use super::run::{Backoff, Run};
use super::template::Facts;
use super::{Protocol, Service};
use crate::error::{Error, Result};
use crate::types::TopicId;

const REQUEST_RECORDS: usize = 10_000;
const REQUEST_BYTES: usize = 5 << 20;
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(250);

pub struct Sender<'a> {
    pub run: &'a Run,
    pub service: &'a Service,
    pub topic: TopicId,
}

/// What became of one request.
enum Verdict {
    /// Those that are to be sent again, with why. The others are delivered, or have been failed.
    Owed(Vec<Record>, Error),
    Done,
    /// Something in it will never be accepted.
    Rejected(Error),
}

impl Sender<'_> {
    /// Returns the records that go to the error prefix.
    pub async fn send(&self, mut records: Vec<Record>) -> Vec<Failure> {
        let mut failures = Vec::new();
        records.retain(|record| {
            self.check(record).map_err(|flaw| failures.push(record.fail(self.cause("InvalidRecord", flaw, 0)))).is_ok()
        });
        let mut pending: Vec<Vec<Record>> = runs(&records, REQUEST_RECORDS, REQUEST_BYTES).map(Vec::from).collect();
        pending.reverse();
        while let Some(mut batch) = pending.pop() {
            let (id, mut backoff) = (Uuid::new_v4(), Backoff::new());
            loop {
                let attempt = self.attempt(&batch, id, &mut failures).await;
                match attempt.unwrap_or_else(|error| Verdict::Owed(batch.clone(), error)) {
                    Verdict::Done => {}
                    Verdict::Rejected(_) if batch.len() > 1 => {
                        pending.extend([batch.split_off(batch.len() / 2), batch])
                    }
                    Verdict::Rejected(error) => {
                        failures.push(batch[0].fail(self.cause("Rejected", error, backoff.attempts)))
                    }
                    Verdict::Owed(owed, error) if backoff.has_outlasted(self.service.patience) => {
                        failures.extend(
                            owed.iter()
                                .map(|record| record.fail(self.cause("RetriesExhausted", &error, backoff.attempts))),
                        );
                    }
                    Verdict::Owed(owed, error) => {
                        batch = owed;
                        backoff.wait(self.run, &error).await;
                        continue;
                    }
                }
                break;
            }
        }
        failures
    }

    fn check(&self, record: &Record) -> Result<(), String> {
        match self.service.protocol {
            Protocol::Opensearch => match serde_json::from_slice::<&RawValue>(&record.data) {
                Ok(value) if value.get().starts_with('{') => Ok(()),
                Ok(_) => Err("the record is not a JSON object".into()),
                Err(error) => Err(format!("the record is not a JSON object: {error}")),
            },
            Protocol::Splunk | Protocol::SplunkRaw if record.data.trim_ascii().is_empty() => {
                Err("Splunk takes no blank event".into())
            }
            Protocol::Splunk => {
                str::from_utf8(&record.data).map(drop).map_err(|error| format!("the record is not text: {error}"))
            }
            _ => Ok(()),
        }
    }

    async fn attempt(&self, records: &[Record], id: Uuid, failures: &mut Vec<Failure>) -> Result<Verdict> {
        let request = match self.service.protocol {
            Protocol::Http => self.firehose_request(records, id)?,
            Protocol::Opensearch => {
                self.request(&["_bulk"])?.header(CONTENT_TYPE, "application/x-ndjson").body(self.bulk(records))
            }
            Protocol::Splunk => self
                .request(&["services", "collector", "event"])?
                .body(records.iter().map(splunk_event).collect::<String>()),
            Protocol::SplunkRaw => self
                .request(&["services", "collector", "raw"])?
                .body(Vec::from_iter(records.iter().flat_map(|record| [&record.data[..], b"\n"])).concat()),
        };
        let answer = post::send(request).await?;
        match self.service.protocol {
            _ if answer.blames_content() => Ok(Verdict::Rejected(answer.error())),
            _ if answer.status != StatusCode::OK => Err(answer.error()),
            Protocol::Http if answer.body["requestId"] == id.to_string() => Ok(Verdict::Done),
            Protocol::Http => Err(Error::Unavailable("the reply is not JSON with the request's `requestId`".into())),
            Protocol::Opensearch => self.read_items(&answer, records, failures),
            Protocol::Splunk | Protocol::SplunkRaw => self.await_indexing(&answer).await.map(|()| Verdict::Done),
        }
    }

    /// The token is read each time, so that it can be replaced.
    fn request(&self, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.service.url.clone();
        if !path.is_empty() {
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        }
        let (request, token) = (
            post::request(&url, DESTINATION_TIMEOUT)?,
            self.service.token.as_ref().map(|token| token.read()).transpose()?,
        );
        let request = match self.service.protocol {
            Protocol::Splunk | Protocol::SplunkRaw => {
                request.header("x-splunk-request-channel", self.topic.0.to_string())
            }
            _ => request,
        };
        let Some(token) = token.as_ref().map(|token| token.expose()) else { return Ok(request) };
        Ok(match (self.service.protocol, &self.service.user) {
            (Protocol::Http, _) => request.header("x-amz-firehose-access-key", token),
            (Protocol::Opensearch, Some(user)) => request.basic_auth(user, Some(token)),
            (Protocol::Opensearch, None) => request.bearer_auth(token),
            _ => request.header("authorization", format!("Splunk {token}")),
        })
    }

    fn firehose_request(&self, records: &[Record], id: Uuid) -> Result<RequestBuilder> {
        let mut body = json!({"requestId": id, "timestamp": self.run.clock.now()});
        body["records"] = records.iter().map(|record| json!({"data": record.base64()})).collect();
        Ok(post::with_json(self.request(&[])?, &body)
            .header("x-amz-firehose-protocol-version", "1.0")
            .header("x-amz-firehose-request-id", id.to_string())
            .header("x-amz-firehose-source-arn", delivery_arn(&self.run.spec.name)))
    }

    /// A document's id is its record's place, so one that is sent again replaces itself.
    fn bulk(&self, records: &[Record]) -> Vec<u8> {
        let mut body = Vec::new();
        for record in records {
            let facts = Facts { time: in_zone(record.arrival, Tz::UTC), random: 0, error_type: "", values: &[] };
            let (index, id) = (
                self.service.index.as_ref().map(|index| index.fill(facts)),
                format!("{}-{}-{}", self.topic, record.partition, record.offset),
            );
            body.extend(format!("{}\n", json!({"index": {"_index": index, "_id": id}})).bytes());
            // In valid JSON a line break is only ever white space.
            body.extend(record.data.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).chain([b'\n']));
        }
        body
    }

    fn read_items(&self, answer: &Answer, records: &[Record], failures: &mut Vec<Failure>) -> Result<Verdict> {
        let items = answer.body["items"]
            .as_array()
            .filter(|items| items.len() == records.len())
            .ok_or_else(|| answer.error())?;
        let (mut owed, mut why) = (Vec::new(), &Value::Null);
        for (record, item) in records.iter().zip(items.iter().map(|item| &item["index"])) {
            match item["status"].as_u64() {
                Some(200..300) => {}
                Some(400) => failures.push(record.fail(self.cause("Rejected", &item["error"], 1))),
                _ => {
                    owed.push(record.clone());
                    why = item;
                }
            }
        }
        Ok(if owed.is_empty() {
            Verdict::Done
        } else {
            Verdict::Owed(owed, Error::Unavailable(format!("OpenSearch answered {why}")))
        })
    }

    /// A token with indexer acknowledgement answers with an id, and the events are safe only once that is confirmed.
    async fn await_indexing(&self, answer: &Answer) -> Result<()> {
        if answer.body["code"] != 0 {
            return Err(answer.error());
        }
        let (Some(id), began) = (answer.body["ackId"].as_u64(), tokio::time::Instant::now()) else { return Ok(()) };
        while began.elapsed() < DESTINATION_TIMEOUT {
            let answer =
                post::send(post::with_json(self.request(&["services", "collector", "ack"])?, &json!({"acks": [id]})))
                    .await?;
            if answer.body["acks"][id.to_string()].as_bool().ok_or_else(|| answer.error())? {
                return Ok(());
            }
            tokio::time::sleep(ACKNOWLEDGEMENT_POLL).await;
        }
        Err(Error::TimedOut("Splunk has not acknowledged the events".into()))
    }

    fn cause(&self, code: &'static str, message: impl ToString, attempts: u32) -> Cause {
        let error_type = match self.service.protocol {
            Protocol::Http => "http-endpoint-failed",
            Protocol::Opensearch => "AmazonOpenSearchService-failed",
            Protocol::Splunk | Protocol::SplunkRaw => "splunk-failed",
        };
        Cause { attempts, ..Cause::new(error_type, code, message) }
    }
}

/// A record that is already in the collector's form goes as it is.
fn splunk_event(record: &Record) -> String {
    let (text, time) = (String::from_utf8_lossy(&record.data), record.arrival.0 as f64 / 1000.0);
    match serde_json::from_str::<std::collections::HashMap<String, &RawValue>>(&text) {
        Ok(members) if members.contains_key("event") => format!("{text}\n"),
        Ok(_) => format!("{{\"time\":{time},\"event\":{text}}}\n"),
        Err(_) => format!("{}\n", json!({"time": time, "event": text})),
    }
}

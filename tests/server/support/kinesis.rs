//! A Kinesis client that sends exactly what a test says, as JSON.

use std::net::SocketAddr;

use aws_sdk_kinesis::config::{BehaviorVersion, Credentials, Region};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::node::http;
use super::wait_until;

#[derive(Clone, Copy)]
pub struct Kinesis(pub SocketAddr);

pub fn shard_id(number: usize) -> String {
    format!("shardId-{number:012}")
}

pub fn arn(stream: &str) -> String {
    format!("arn:aws:kinesis:us-east-1:000000000000:stream/{stream}")
}

pub fn entry(key: &str, data: impl AsRef<[u8]>) -> Value {
    json!({"PartitionKey": key, "Data": STANDARD.encode(data)})
}

pub fn data_of(record: &Value) -> Vec<u8> {
    STANDARD.decode(record["Data"].as_str().unwrap()).unwrap()
}

pub fn texts(records: &[Value]) -> Vec<String> {
    records.iter().map(|record| String::from_utf8(data_of(record)).unwrap()).collect()
}

pub fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap().clone()
}

/// The members of both objects.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// `encoding` is "json" or "cbor". The signature is well formed, and nothing more.
pub fn headers(action: &str, encoding: &str) -> [String; 4] {
    [
        format!("X-Amz-Target: Kinesis_20131202.{action}"),
        format!("Content-Type: application/x-amz-{encoding}-1.1"),
        "X-Amz-Date: 20270101T000000Z".into(),
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20270101/us-east-1/kinesis/aws4_request, SignedHeaders=host, Signature=0".into(),
    ]
}

impl Kinesis {
    pub fn sdk(&self) -> aws_sdk_kinesis::Client {
        let config = (aws_sdk_kinesis::Config::builder().behavior_version(BehaviorVersion::latest()))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"))
            .region(Region::new("eu-north-1"))
            .endpoint_url(format!("http://{}", self.0));
        aws_sdk_kinesis::Client::from_conf(config.build())
    }

    pub fn send(&self, action: &str, encoding: &str, body: &[u8]) -> (u16, Vec<u8>) {
        http(self.0, "POST /", &headers(action, encoding), body)
    }

    /// The error is the exception's name.
    pub fn try_call(&self, action: &str, input: Value) -> Result<Value, String> {
        let (status, body) = self.send(action, "json", input.to_string().as_bytes());
        let output: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status == 200 { Ok(output) } else { Err(output["__type"].as_str().unwrap().into()) }
    }

    #[track_caller]
    pub fn call(&self, action: &str, input: Value) -> Value {
        self.try_call(action, input).unwrap_or_else(|error| panic!("{action}: {error}"))
    }

    /// An action on a stream, by name.
    pub fn try_on(&self, stream: &str, action: &str, input: Value) -> Result<Value, String> {
        self.try_call(action, with(input, json!({"StreamName": stream})))
    }

    #[track_caller]
    pub fn on(&self, stream: &str, action: &str, input: Value) -> Value {
        self.call(action, with(input, json!({"StreamName": stream})))
    }

    pub fn create(&self, stream: &str, shards: u32) {
        self.on(stream, "CreateStream", json!({"ShardCount": shards}));
        self.await_active(stream);
    }

    pub fn await_active(&self, stream: &str) {
        let summary = || self.try_on(stream, "DescribeStreamSummary", json!({}));
        wait_until("the stream", || {
            summary().is_ok_and(|summary| summary["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE")
        });
    }

    pub fn summary(&self, stream: &str) -> Value {
        self.on(stream, "DescribeStreamSummary", json!({}))["StreamDescriptionSummary"].take()
    }

    pub fn put(&self, stream: &str, key: &str, data: impl AsRef<[u8]>) -> Value {
        self.on(stream, "PutRecord", entry(key, data))
    }

    pub fn shards(&self, stream: &str) -> Vec<Value> {
        list(&self.on(stream, "ListShards", json!({}))["Shards"])
    }

    /// In order of hash key.
    pub fn open_shards(&self, stream: &str) -> Vec<(String, u128, u128)> {
        let key = |shard: &Value, end: &str| shard["HashKeyRange"][end].as_str().unwrap().parse().unwrap();
        let listed = list(&self.on(stream, "ListShards", json!({"ShardFilter": {"Type": "AT_LATEST"}}))["Shards"]);
        let read = |shard: &Value| {
            (shard["ShardId"].as_str().unwrap().into(), key(shard, "StartingHashKey"), key(shard, "EndingHashKey"))
        };
        let mut shards: Vec<(String, u128, u128)> = listed.iter().map(read).collect();
        shards.sort_by_key(|shard| shard.1);
        shards
    }

    pub fn split(&self, stream: &str, shard: &str, at: u128) {
        self.on(stream, "SplitShard", json!({"ShardToSplit": shard, "NewStartingHashKey": at.to_string()}));
    }

    pub fn merge(&self, stream: &str, shard: &str, adjacent: &str) {
        self.on(stream, "MergeShards", json!({"ShardToMerge": shard, "AdjacentShardToMerge": adjacent}));
    }

    pub fn rescale(&self, stream: &str, count: usize) {
        self.on(stream, "UpdateShardCount", json!({"TargetShardCount": count, "ScalingType": "UNIFORM_SCALING"}));
    }

    /// From the oldest record, unless `position` says otherwise.
    pub fn iterator(&self, stream: &str, shard: usize, position: Value) -> Value {
        let input = with(json!({"ShardId": shard_id(shard), "ShardIteratorType": "TRIM_HORIZON"}), position);
        self.on(stream, "GetShardIterator", input)["ShardIterator"].take()
    }

    /// Follows an iterator to the tip or the shard's end, `limit` records at a time.
    pub fn drain(&self, mut iterator: Value, limit: usize) -> Vec<Value> {
        let mut records = Vec::new();
        loop {
            let mut page = self.call("GetRecords", json!({"ShardIterator": iterator, "Limit": limit}));
            assert!(list(&page["Records"]).len() <= limit);
            records.extend(list(&page["Records"]));
            if page["MillisBehindLatest"] == 0 {
                return records;
            }
            iterator = page["NextShardIterator"].take();
        }
    }

    pub fn read(&self, stream: &str, shard: usize) -> Vec<Value> {
        self.drain(self.iterator(stream, shard, json!({})), 10_000)
    }

    pub fn consumers(&self, stream: &str) -> Vec<Value> {
        list(&self.call("ListStreamConsumers", json!({"StreamARN": arn(stream)}))["Consumers"])
    }
}

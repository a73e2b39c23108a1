//! Tries permissions with calls that cannot change anything: reads, and writes that AWS is bound to refuse.
//!
//! A refusal for any other cause than access counts as the permission being there.

use aws_config::retry::RetryConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{EncryptionType, PutRecordsRequestEntry, ShardIteratorType, StartingPosition};

use super::error::conclude;
use super::table::Table;
use super::{AwsError, Kind};

const NO_SHARD: &str = "shardId-999999999999";
const NO_CONSUMER: &str = "shardgate-check";
/// One past the highest hash key.
const NO_HASH_KEY: &str = "340282366920938463463374607431768211456";
const IMPOSSIBLE: &str = "attribute_exists(ver) AND attribute_not_exists(ver)";
/// No account may have as many.
const TOO_MANY_SHARDS: i32 = i32::MAX;

pub struct Probes {
    config: SdkConfig,
    kinesis: aws_sdk_kinesis::Client,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Denied(String),
    /// No call tries it without the risk of a change, or the service did not answer.
    Untested,
}

impl Probes {
    pub fn new(config: &SdkConfig, endpoint: Option<&str>) -> Self {
        let mut builder = aws_sdk_kinesis::config::Builder::from(config).retry_config(RetryConfig::disabled());
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        Self { config: config.clone(), kinesis: aws_sdk_kinesis::Client::from_conf(builder.build()) }
    }

    /// `arn` is the stream's, if it exists.
    pub async fn stream(&self, action: &str, name: &str, arn: Option<&str>) -> Verdict {
        let client = &self.kinesis;
        macro_rules! send {
            ($request:expr) => {
                conclude(action, name, $request.send().await).map(drop)
            };
        }
        let entry =
            PutRecordsRequestEntry::builder().partition_key("check").explicit_hash_key(NO_HASH_KEY).data(Blob::new([]));
        let latest = StartingPosition::builder().r#type(ShardIteratorType::Latest).build().expect("complete");
        verdict(match (action.trim_start_matches("kinesis:"), arn) {
            ("ListStreams", _) => send!(client.list_streams().limit(1)),
            ("DescribeStreamSummary", _) => send!(client.describe_stream_summary().stream_name(name)),
            ("ListShards", _) => send!(client.list_shards().stream_name(name).max_results(1)),
            ("GetShardIterator", _) => send!(
                client
                    .get_shard_iterator()
                    .stream_name(name)
                    .shard_id(NO_SHARD)
                    .shard_iterator_type(ShardIteratorType::Latest)
            ),
            ("GetRecords", Some(_)) => match self.any_iterator(name).await {
                Some(iterator) => send!(client.get_records().shard_iterator(iterator).limit(1)),
                None => return Verdict::Untested,
            },
            ("PutRecords", _) => {
                send!(client.put_records().stream_name(name).records(entry.build().expect("complete")).dry_run(true))
            }
            ("CreateStream", _) => send!(client.create_stream().stream_name(name).shard_count(TOO_MANY_SHARDS)),
            ("SplitShard", _) => {
                send!(client.split_shard().stream_name(name).shard_to_split(NO_SHARD).new_starting_hash_key("1"))
            }
            ("IncreaseStreamRetentionPeriod", _) => {
                send!(client.increase_stream_retention_period().stream_name(name).retention_period_hours(1))
            }
            ("DecreaseStreamRetentionPeriod", _) => {
                send!(client.decrease_stream_retention_period().stream_name(name).retention_period_hours(9000))
            }
            ("StartStreamEncryption", None) => send!(
                client.start_stream_encryption().stream_name(name).encryption_type(EncryptionType::None).key_id("none")
            ),
            ("DescribeStreamConsumer", Some(arn)) => {
                send!(client.describe_stream_consumer().stream_arn(arn).consumer_name(NO_CONSUMER))
            }
            ("SubscribeToShard", Some(arn)) => {
                send!(
                    client
                        .subscribe_to_shard()
                        .consumer_arn(format!("{arn}/consumer/{NO_CONSUMER}:1"))
                        .shard_id(NO_SHARD)
                        .starting_position(latest)
                )
            }
            _ => return Verdict::Untested,
        })
    }

    pub async fn table(&self, action: &str, name: &str, region: Option<&str>, endpoint: Option<&str>) -> Verdict {
        let region = region.map(|region| Region::new(region.to_owned())).or(self.config.region().cloned());
        let config = self.config.to_builder().region(region).build();
        let (client, text) =
            (Table::new(&config, name, endpoint).client, || AttributeValue::S("shardgate-check".into()));
        let key = || Some(["pk", "sk"].map(|name| (name.into(), text())).into());
        macro_rules! send {
            ($request:expr) => {
                conclude(action, name, $request.table_name(name).send().await).map(drop)
            };
        }
        verdict(match action.trim_start_matches("dynamodb:") {
            "DescribeTable" => send!(client.describe_table()),
            "GetItem" => send!(client.get_item().set_key(key())),
            "Query" => send!(
                client.query().key_condition_expression("pk = :space").expression_attribute_values(":space", text())
            ),
            "Scan" => send!(client.scan().limit(1)),
            "PutItem" => send!(client.put_item().set_item(key()).condition_expression(IMPOSSIBLE)),
            "DeleteItem" => send!(client.delete_item().set_key(key()).condition_expression(IMPOSSIBLE)),
            _ => return Verdict::Untested,
        })
    }

    async fn any_iterator(&self, name: &str) -> Option<String> {
        let shard = self.kinesis.list_shards().stream_name(name).max_results(1).send().await.ok()?.shards?.pop()?;
        let request = self.kinesis.get_shard_iterator().stream_name(name).shard_id(shard.shard_id);
        request.shard_iterator_type(ShardIteratorType::Latest).send().await.ok()?.shard_iterator
    }
}

fn verdict(outcome: Result<(), AwsError>) -> Verdict {
    match outcome {
        Err(AwsError { kind: Kind::Denied, message }) => Verdict::Denied(message),
        Err(AwsError { kind: Kind::Unknown, .. }) => Verdict::Untested,
        Err(error) if error.is_rate_limit() => Verdict::Untested,
        _ => Verdict::Allowed,
    }
}

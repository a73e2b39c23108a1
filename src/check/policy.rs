//! The least that a config needs AWS to allow. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::backend::kinesis::ReadMode;
use crate::config::{Config, KinesisConfig, StateConfig};
use crate::objects::Location;
use crate::topics::{Mapping, Mappings};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Account,
    /// The name may hold `*`.
    Stream(String),
    /// With its region, if that is not the backend's.
    Table(String, Option<String>),
    Bucket(String),
    /// A bucket and a prefix.
    Objects(String, String),
}

pub type Needs = BTreeMap<Target, BTreeSet<&'static str>>;

const READING: [&str; 4] =
    ["kinesis:DescribeStreamSummary", "kinesis:ListShards", "kinesis:GetShardIterator", "kinesis:GetRecords"];
const FAN_OUT: [&str; 3] =
    ["kinesis:DescribeStreamConsumer", "kinesis:RegisterStreamConsumer", "kinesis:SubscribeToShard"];
const OWNING: [&str; 3] =
    ["kinesis:DeleteStream", "kinesis:IncreaseStreamRetentionPeriod", "kinesis:DecreaseStreamRetentionPeriod"];
const STATE: [&str; 5] =
    ["dynamodb:DescribeTable", "dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:Query"];

/// Whose a mapping's stream is, or will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Adopted,
    Owned,
    ToBeCreated,
}

pub fn of_stream(mapping: &Mapping, ownership: Ownership, backend: &KinesisConfig) -> BTreeSet<&'static str> {
    let (is_own, mut actions) = (ownership != Ownership::Adopted, BTreeSet::from(READING));
    let is_writable = is_own || mapping.format.is_some();
    actions.extend(["kinesis:PutRecords", "kinesis:SplitShard"].iter().filter(|_| is_writable));
    actions.extend(
        FAN_OUT.iter().filter(|_| {
            backend.options.read == ReadMode::FanOut || backend.options.read == ReadMode::Auto && is_writable
        }),
    );
    actions.extend(OWNING.iter().filter(|_| is_own));
    if ownership == Ownership::ToBeCreated {
        actions.extend(
            ["kinesis:CreateStream"]
                .into_iter()
                .chain(mapping.kms_key.as_ref().map(|_| "kinesis:StartStreamEncryption")),
        );
    }
    actions
}

/// All but what the streams need.
pub fn of_the_rest(config: &Config, backend: &KinesisConfig, has_table: bool) -> Needs {
    let mut needs = Needs::new();
    let mut need = |target, actions: &[&'static str]| needs.entry(target).or_default().extend(actions);
    if Mappings(config.mappings.clone()).patterns().next().is_some() {
        need(Target::Account, &["kinesis:ListStreams"]);
    }
    if let StateConfig::DynamoDb { table, .. } = &backend.state {
        need(Target::Table(table.clone(), None), &STATE);
        need(Target::Table(table.clone(), None), if has_table { &[] } else { &["dynamodb:CreateTable"] });
    }
    config.kcl.iter().for_each(|kcl| need(Target::Table(kcl.table.clone(), kcl.region.clone()), &["dynamodb:Scan"]));
    for objects in config.object_stores() {
        if let Location::S3 { bucket, prefix } = &objects.location {
            need(Target::Bucket(bucket.clone()), &["s3:ListBucket"]);
            need(
                Target::Objects(bucket.clone(), prefix.to_string()),
                &["s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
            );
        }
    }
    needs
}

/// Resources that need the same actions share a statement, because a policy's size is limited.
pub fn document(needs: &Needs, region: &str, account: &str, kms_keys: &BTreeSet<&str>) -> Value {
    let (partition, mut statements) = (crate::aws::partition_of(region), BTreeMap::<_, Vec<String>>::new());
    for (target, actions) in needs {
        let arn = match target {
            Target::Account => "*".into(),
            Target::Stream(name) => format!("arn:{partition}:kinesis:{region}:{account}:stream/{name}"),
            Target::Table(name, own) => {
                format!("arn:{partition}:dynamodb:{}:{account}:table/{name}", own.as_deref().unwrap_or(region))
            }
            Target::Bucket(bucket) => format!("arn:{partition}:s3:::{bucket}"),
            Target::Objects(bucket, prefix) => {
                format!("arn:{partition}:s3:::{}/*", [&**bucket, prefix].join("/").trim_end_matches('/'))
            }
        };
        let consumers = actions.contains(FAN_OUT[0]).then(|| format!("{arn}/consumer/shardgate-*"));
        statements.entry(actions.clone()).or_default().extend([arn].into_iter().chain(consumers));
    }
    let mut statements: Vec<Value> = statements
        .into_iter()
        .map(|(actions, arns)| json!({"Effect": "Allow", "Action": actions, "Resource": arns}))
        .collect();
    if !kms_keys.is_empty() {
        // A policy cannot name a key by its alias.
        let arn = |key: &&str| {
            if key.contains(":key/") {
                key.to_string()
            } else {
                format!("arn:{partition}:kms:{region}:{account}:key/{}", if key.contains("alias/") { "*" } else { key })
            }
        };
        let through_kinesis = json!({"StringEquals": {"kms:ViaService": format!("kinesis.{region}.amazonaws.com")}});
        let arns: BTreeSet<String> = kms_keys.iter().map(arn).collect();
        statements.push(json!({"Effect": "Allow", "Action": ["kms:Decrypt", "kms:GenerateDataKey"], "Resource": arns, "Condition": through_kinesis}));
    }
    json!({"Version": "2012-10-17", "Statement": statements})
}

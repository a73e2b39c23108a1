//! A DynamoDB table with string keys: reaching it, and creating it if it is absent.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, GlobalSecondaryIndex, KeySchemaElement, KeyType,
    ScalarAttributeType, TableStatus,
};

use super::error::conclude;
use super::{AwsError, Kind};
use crate::error::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const POLLS: u32 = 600;

pub(super) type Attributes = HashMap<String, AttributeValue>;

pub(super) struct Table {
    pub(super) client: Client,
    pub(super) name: String,
}

impl Table {
    pub(super) fn new(config: &SdkConfig, name: &str, endpoint: Option<&str>) -> Self {
        let mut builder = aws_sdk_dynamodb::config::Builder::from(config);
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        Self { client: Client::from_conf(builder.build()), name: name.into() }
    }

    /// Waits until the table can be used. `keys` are its hash key and then its range key, if any.
    pub(super) async fn ensure(&self, keys: &[&str], index: Option<GlobalSecondaryIndex>) -> Result<()> {
        for _ in 0..POLLS {
            match self.status(keys).await? {
                Some(TableStatus::Active | TableStatus::Updating) => return Ok(()),
                Some(_) => {}
                None => self.create(key_schema(keys), index.clone()).await?,
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(Error::TimedOut(format!("DynamoDB table '{}' has not become active", self.name)))
    }

    /// None if the table does not exist. One with other keys is an error.
    pub(super) async fn status(&self, keys: &[&str]) -> Result<Option<TableStatus>> {
        let table = match self.name("DescribeTable", self.client.describe_table().table_name(&self.name).send().await) {
            Err(error) if error.kind == Kind::NotFound => None,
            reply => reply?.table,
        };
        match table {
            Some(table) if !key_schema(keys).iter().all(|key| table.key_schema().contains(key)) => Err(Error::Failed(
                format!("DynamoDB table '{}' must have the string key {}", self.name, keys.join(" and ")),
            )),
            table => Ok(table.map(|table| table.table_status.unwrap_or(TableStatus::Creating))),
        }
    }

    pub(super) fn name<T, E>(&self, action: &str, result: Result<T, SdkError<E>>) -> Result<T, AwsError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        conclude(&format!("dynamodb:{action}"), &self.name, result)
    }

    async fn create(&self, schema: Vec<KeySchemaElement>, index: Option<GlobalSecondaryIndex>) -> Result<()> {
        let keys: BTreeSet<&str> = schema
            .iter()
            .chain(index.iter().flat_map(|index| index.key_schema()))
            .map(|key| key.attribute_name())
            .collect();
        let define = |name| {
            AttributeDefinition::builder()
                .attribute_name(name)
                .attribute_type(ScalarAttributeType::S)
                .build()
                .expect("complete")
        };
        let request = (self.client.create_table().table_name(&self.name).billing_mode(BillingMode::PayPerRequest))
            .set_attribute_definitions(Some(keys.into_iter().map(define).collect()))
            .set_key_schema(Some(schema))
            .set_global_secondary_indexes(index.map(|index| vec![index]));
        match self.name("CreateTable", request.send().await) {
            Err(error) if error.kind != Kind::InUse => Err(error.into()),
            _ => Ok(()),
        }
    }
}

pub(super) fn key_schema(keys: &[&str]) -> Vec<KeySchemaElement> {
    let key = |(name, kind): (&&str, _)| {
        KeySchemaElement::builder().attribute_name(*name).key_type(kind).build().expect("complete")
    };
    keys.iter().zip([KeyType::Hash, KeyType::Range]).map(key).collect()
}

pub(super) fn number(value: i64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

pub(super) fn read_number(attributes: &Attributes, name: &str) -> Option<i64> {
    attributes.get(name)?.as_n().ok()?.parse().ok()
}

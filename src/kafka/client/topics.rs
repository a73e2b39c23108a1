//! Finding, creating and growing topics.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{Client, Result, Route};
use crate::kafka::wire::{text, topic_name};
use crate::topics::settings::{Definition, Overrides};

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_TOPIC: i8 = 1;
const CHANGE_TIMEOUT_MS: i32 = 25_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    /// Nil before Kafka 2.8.
    pub id: Uuid,
    pub partitions: i32,
}

pub struct Configs {
    pub all: Overrides,
    pub set_on_topic: Overrides,
}

impl Client {
    pub async fn cluster_id(&self) -> Result<String> {
        Ok(self.metadata(Some(&[])).await?.cluster_id.as_deref().unwrap_or_default().into())
    }

    /// In order of name, without those that a broker keeps for itself.
    pub async fn topics(&self) -> Result<Vec<Listed>> {
        let topics =
            self.metadata(None).await?.topics.into_iter().filter(|topic| topic.error_code == 0 && !topic.is_internal);
        let mut topics: Vec<_> = topics.map(listed).filter(|topic| !topic.name.starts_with("__")).collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    pub async fn topic(&self, name: &str) -> Result<Option<Listed>> {
        let Some(topic) = self.metadata(Some(&[name])).await?.topics.pop() else { return Ok(None) };
        match topic.error_code == Code::UnknownTopicOrPartition.code() {
            true => Ok(None),
            false => self.check(&Route::Leader(name.into(), 0), topic.error_code, None).map(|()| Some(listed(topic))),
        }
    }

    pub async fn configs(&self, topic: &str) -> Result<Configs> {
        let resource =
            DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(text(topic));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
        let described = self.call(&Route::Any, &request, 4).await?.results.pop().unwrap_or_default();
        self.check(&Route::Any, described.error_code, described.error_message.as_ref())?;
        let those = |is_wanted: fn(i8) -> bool| {
            let wanted = described.configs.iter().filter(|config| is_wanted(config.config_source));
            wanted.filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string()))).collect()
        };
        Ok(Configs { all: those(|_| true), set_on_topic: those(|source| source == SET_ON_TOPIC) })
    }

    /// With the broker's default number of replicas. It succeeds if the topic exists.
    pub async fn create(&self, name: &str, partitions: i32, configs: &Overrides) -> Result<()> {
        let configs = configs
            .iter()
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(-1);
        let request = CreateTopicsRequest::default()
            .with_timeout_ms(CHANGE_TIMEOUT_MS)
            .with_topics(vec![topic.with_configs(configs.collect())]);
        let mut told = self.call(&Route::Controller, &request, 7).await?.topics;
        told.retain(|told| told.error_code != Code::TopicAlreadyExists.code());
        told.iter().try_for_each(|told| self.check(&Route::Controller, told.error_code, told.error_message.as_ref()))
    }

    pub async fn grow(&self, name: &str, partitions: i32) -> Result<()> {
        let topic =
            CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(partitions).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_timeout_ms(CHANGE_TIMEOUT_MS).with_topics(vec![topic]);
        let told = self.call(&Route::Controller, &request, 3).await?.results;
        told.iter().try_for_each(|told| self.check(&Route::Controller, told.error_code, told.error_message.as_ref()))
    }
}

impl Configs {
    /// What a copy of the topic should be given: what decides which records it keeps, and whatever else was set on it
    /// that shardgate honours. Timestamps and replicas are left to the copy's own cluster.
    pub fn portable(&self) -> Overrides {
        let decides =
            |name: &str| ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"].contains(&name);
        let is_own = |name: &str| {
            name.starts_with("message.timestamp") || name.contains("replicas") || name.starts_with("unclean")
        };
        let is_wanted = |(name, value): &(&String, &String)| {
            let is_news = |definition: &Definition| {
                definition.check(value).is_ok()
                    && (self.set_on_topic.contains_key(*name) || decides(name) && definition.default != *value)
            };
            !is_own(name) && Definition::named(name).is_ok_and(is_news)
        };
        self.all.iter().filter(is_wanted).map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

fn listed(topic: metadata_response::MetadataResponseTopic) -> Listed {
    Listed {
        name: topic.name.map(|name| name.to_string()).unwrap_or_default(),
        id: topic.topic_id,
        partitions: topic.partitions.len() as i32,
    }
}

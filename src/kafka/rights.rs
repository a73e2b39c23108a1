//! What a request may see and do.

use kafka_protocol::ResponseError as Code;
use uuid::Uuid;

use super::Arc;
use super::codes::{Outcome, Refusal};
use super::wire::Context;
use crate::access::{Resource, Right};
use crate::topics::Topic;
use crate::types::TopicId;

/// Kafka's ACL operations, as bits.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const DESCRIBE: i32 = 1 << 8 | 1 << 10;
const OF_TOPICS: i32 = 0b1101_1111_1000;
const OF_GROUPS: i32 = 0b1101_0100_1000;
const OF_THE_CLUSTER: i32 = 0b1_1111_1010_0000;

impl Context {
    pub fn may(&self, right: Right, resource: Resource<'_>) -> bool {
        self.session.caller.read().may(right, resource)
    }

    pub fn require(&self, right: Right, resource: Resource<'_>) -> Outcome {
        let code = match resource {
            Resource::Topic(_) => Code::TopicAuthorizationFailed,
            Resource::Group(_) => Code::GroupAuthorizationFailed,
            Resource::Transaction(_) => Code::TransactionalIdAuthorizationFailed,
            Resource::Server => Code::ClusterAuthorizationFailed,
        };
        self.session.caller.read().require(self.api_name(), right, resource).map_err(|error| Refusal::new(code, error))
    }

    /// The refusal is the same whether or not the topic exists.
    pub fn named(&self, right: Right, name: &str) -> Outcome<Arc<Topic>> {
        self.require(right, Resource::Topic(name))?;
        Ok(self.broker().topics.get(name)?)
    }

    pub fn by_id(&self, right: Right, id: Uuid) -> Outcome<Arc<Topic>> {
        let topic = self.broker().topics.catalog.get_by_id(TopicId(id)).ok_or(Code::UnknownTopicId)?;
        self.require(right, Resource::Topic(&topic.name)).map(|()| topic)
    }

    /// Finds a topic by name, or by id from the version on that has ids in place of names.
    pub fn topic(&self, right: Right, name: &str, id: Uuid, first_version_with_ids: i16) -> Outcome<Arc<Topic>> {
        if self.version >= first_version_with_ids { self.by_id(right, id) } else { self.named(right, name) }
    }

    pub fn sees(&self, topic: &Topic) -> bool {
        self.may(Right::Describe, Resource::Topic(&topic.name))
    }

    pub fn visible(&self, topics: Vec<Arc<Topic>>) -> impl Iterator<Item = Arc<Topic>> {
        topics.into_iter().filter(|topic| self.sees(topic))
    }

    /// Refuses unless the caller has the right on the group, and this gateway coordinates it.
    pub fn group(&self, right: Right, id: &str) -> Outcome {
        self.require(right, Resource::Group(id))?;
        Ok(self.broker().groups.check_coordinator(id)?)
    }

    /// Runs a change if the caller is the resource's admin, and records it.
    pub async fn change<T>(&self, resource: Resource<'_>, change: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        self.require(Right::Admin, resource)?;
        let outcome = change.await;
        self.session.caller.read().changed(
            self.api_name(),
            resource,
            outcome.as_ref().err().map(|refusal| &*refusal.message),
        );
        outcome
    }

    /// Like [`Self::change`], but a request that only asks whether it would succeed is not recorded.
    pub async fn change_or_check<T>(
        &self,
        topic: &str,
        check_only: bool,
        change: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        if !check_only {
            return self.change(Resource::Topic(topic), change).await;
        }
        self.require(Right::Admin, Resource::Topic(topic))?;
        change.await
    }

    /// The caller's rights as a bit set of ACL operations, if it asked to be told.
    pub fn operations(&self, is_asked: bool, resource: Resource<'_>) -> i32 {
        let all = match resource {
            Resource::Topic(_) => OF_TOPICS,
            Resource::Server => OF_THE_CLUSTER,
            _ => OF_GROUPS,
        };
        let rights = [(Right::Admin, all), (Right::Read, READ), (Right::Write, WRITE), (Right::Describe, DESCRIBE)];
        let held = || {
            rights.into_iter().filter(|&(right, _)| self.may(right, resource)).fold(0, |held, (_, bits)| held | bits)
        };
        if is_asked { held() & all } else { i32::MIN }
    }
}

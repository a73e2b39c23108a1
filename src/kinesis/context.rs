//! One request's view of the service: finding streams, shards and consumers by name or ARN.
//!
//! There is one account and one set of streams. An ARN is written with the region that the request was
//! signed for, and is understood whatever its region and account.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::exception::{Exception, Kind, Outcome};
use super::wire::Encoding;
use super::{Service, validate};
use crate::access;
use crate::access::{Caller, Right};
use crate::backend::local::{Consumer, Edit, LocalTopic, Shard, TopicRecord};
use crate::rehearsal::{Quotas, Rehearsal, TRANSITION};
use crate::topics::{MAX_STREAM_NAME_CHARS, TopicStore};
use crate::types::{ShardId, Timestamp, TopicId};

pub const ACCOUNT: &str = "000000000000";
pub const RETENTION_HOURS: std::ops::RangeInclusive<u32> = 24..=8760;

#[derive(Clone)]
pub struct Context {
    pub service: Arc<Service>,
    pub encoding: Encoding,
    pub region: String,
    /// The only name that a poller has.
    pub access_key: String,
    pub caller: Caller,
    /// The action, and the right that it takes on every stream that it looks up.
    pub need: (&'static str, Right),
    /// The topic that it has been allowed on, for the audit log.
    pub subject: OnceLock<String>,
}

/// A stream, with its record as it was when it was looked up.
#[derive(Clone)]
pub struct Stream {
    pub name: String,
    pub topic: Arc<LocalTopic>,
    pub record: Arc<TopicRecord>,
}

/// What an ARN names.
pub struct Resource {
    pub stream: Stream,
    pub consumer: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Creating,
    Updating,
    Active,
}

impl Context {
    pub fn now(&self) -> Timestamp {
        self.service.broker.clock.now()
    }

    pub fn rehearsal(&self) -> Option<&Rehearsal> {
        self.service.rehearsal.as_deref()
    }

    /// None if AWS's limits are not enforced.
    pub fn quotas<T>(&self, act: impl FnOnce(&mut Quotas, Timestamp) -> T) -> Option<T> {
        self.rehearsal()?.with_quotas(act)
    }

    /// Enforces a control call's rate, which is the account's unless a stream is given.
    pub fn limit_rate(&self, action: &'static str, stream: Option<&Stream>, per_second: u32) -> Outcome<()> {
        match self.quotas(|quotas, now| quotas.call(now, action, stream.map(Stream::id), per_second)) {
            Some(false) => Err(Exception::limit(format!("Rate exceeded for {action} under account {ACCOUNT}."))),
            _ => Ok(()),
        }
    }

    pub fn limit_daily(&self, action: &'static str, stream: &Stream, per_day: usize) -> Outcome<()> {
        match self.quotas(|quotas, now| quotas.daily(now, action, stream.id(), per_day)) {
            Some(false) => {
                Err(Exception::limit(format!("{action} is allowed {per_day} times in 24 hours for {stream}.")))
            }
            _ => Ok(()),
        }
    }

    pub async fn delay_data_call(&self) {
        if let Some(latency) = self.rehearsal().map(Rehearsal::latency).filter(|latency| !latency.is_zero()) {
            tokio::time::sleep(latency).await;
        }
    }

    /// Refuses unless the caller has the action's right on the topic.
    pub fn authorise(&self, topic: &str) -> Outcome<()> {
        self.caller.require(self.need.0, self.need.1, access::Resource::Topic(topic))?;
        if self.need.1 == Right::Admin {
            self.subject.get_or_init(|| topic.into());
        }
        Ok(())
    }

    pub fn may_see(&self, stream: &Stream) -> bool {
        self.caller.may(Right::Describe, access::Resource::Topic(&stream.record.name))
    }

    pub fn streams(&self) -> Vec<Stream> {
        self.service.backend.topics().into_iter().map(|topic| self.wrap(topic)).collect()
    }

    pub fn stream(&self, name: Option<&str>, arn: Option<&str>) -> Outcome<Stream> {
        let name = name.map(|name| validate::name("streamName", name)).transpose()?;
        let in_arn = arn.map(|arn| resource_in("streamARN", arn)).transpose()?;
        match (name, in_arn) {
            (Some(name), Some(other)) if name != other => {
                Err(Exception::invalid("StreamName and StreamARN name different streams."))
            }
            (Some(name), _) | (None, Some(name)) => self.stream_named(name),
            (None, None) => Err(Exception::invalid("Either StreamName or StreamARN must be given.")),
        }
    }

    /// Data calls do not find a stream that is still being created.
    pub fn usable_stream(&self, name: Option<&str>, arn: Option<&str>) -> Outcome<Stream> {
        let stream = self.stream(name, arn)?;
        if self.is_new(stream.record.created) { Err(stream_not_found(&stream.name)) } else { Ok(stream) }
    }

    pub fn stream_by_id(&self, id: TopicId) -> Outcome<Stream> {
        let topic =
            self.service.backend.topic(id).ok_or_else(|| Exception::not_found("The stream has been deleted."))?;
        let stream = self.wrap(topic);
        self.authorise(&stream.record.name).map(|()| stream)
    }

    pub fn resource(&self, member: &str, arn: Option<&str>) -> Outcome<Resource> {
        let arn = validate::required(member, arn)?;
        let path = resource_in(member, arn)?;
        let Some((stream, consumer)) = path.split_once("/consumer/") else {
            return Ok(Resource { stream: self.stream_named(path)?, consumer: None });
        };
        let (stream, (name, seconds)) = (self.stream_named(stream)?, consumer.rsplit_once(':').unwrap_or_default());
        match stream.record.stream.consumers.get(name) {
            Some(consumer) if seconds.parse() == Ok(consumer.created.0 / 1000) => {
                Ok(Resource { stream, consumer: Some(name.into()) })
            }
            _ => Err(Exception::not_found(format!("Consumer {arn} not found."))),
        }
    }

    /// Finds a consumer by its own ARN, or by its stream's and its name.
    pub fn consumer(
        &self,
        arn: Option<&str>,
        stream_arn: Option<&str>,
        name: Option<&str>,
    ) -> Outcome<(Stream, String)> {
        match (arn, stream_arn, name) {
            (Some(arn), ..) => match self.resource("consumerARN", Some(arn))? {
                Resource { consumer: Some(found), .. } if name.is_some_and(|name| name != found) => {
                    Err(Exception::invalid("ConsumerName and ConsumerARN name different consumers."))
                }
                Resource { stream, consumer: Some(found) } => Ok((stream, found)),
                _ => Err(validate::pattern(
                    "consumerARN",
                    arn,
                    "arn:aws.*:kinesis:.*:\\d{12}:stream/.+/consumer/.+:[0-9]+",
                )),
            },
            (None, Some(_), Some(name)) => {
                let (name, stream) = (validate::name("consumerName", name)?, self.stream(None, stream_arn)?);
                match stream.record.stream.consumers.contains_key(name) {
                    true => Ok((stream, name.into())),
                    false => Err(Exception::not_found(format!("Consumer {name} of {stream} not found."))),
                }
            }
            _ => Err(Exception::invalid("Either ConsumerARN, or StreamARN and ConsumerName, must be given.")),
        }
    }

    pub fn stream_arn(&self, stream: &Stream) -> String {
        let partition = crate::aws::partition_of(&self.region);
        format!("arn:{partition}:kinesis:{}:{ACCOUNT}:stream/{}", self.region, stream.name)
    }

    pub fn consumer_arn(&self, stream: &Stream, name: &str, consumer: &Consumer) -> String {
        format!("{}/consumer/{name}:{}", self.stream_arn(stream), consumer.created.0 / 1000)
    }

    /// Changes take effect at once. Only under AWS's limits do they also appear to take time.
    pub fn status(&self, stream: &Stream) -> Status {
        match self.quotas(|quotas, now| quotas.is_updating(now, stream.id())) {
            _ if self.is_new(stream.record.created) => Status::Creating,
            Some(true) => Status::Updating,
            _ => Status::Active,
        }
    }

    pub fn is_new(&self, created: Timestamp) -> bool {
        self.quotas(|_, now| now.since(created) < TRANSITION) == Some(true)
    }

    pub fn require_active(&self, stream: &Stream) -> Outcome<()> {
        match self.status(stream) {
            Status::Active => Ok(()),
            other => Err(Exception::new(
                Kind::ResourceInUseException,
                format!("{stream} is {}, not ACTIVE.", <&str>::from(other)),
            )),
        }
    }

    /// A change that needs the stream ACTIVE, and leaves it UPDATING.
    pub async fn update<T>(
        &self,
        stream: &Stream,
        edit: impl FnOnce(&mut TopicRecord, &Edit<'_>) -> Outcome<T>,
    ) -> Outcome<T> {
        stream
            .topic
            .change(|record, at| {
                self.require_active(stream)?;
                edit(record, at).inspect(|_| _ = self.quotas(|quotas, now| quotas.note_update(now, record.id)))
            })
            .await
    }

    /// The time before which the stream's records have expired.
    pub fn trim_horizon(&self, stream: &Stream) -> Timestamp {
        stream.record.created.max(self.now() - stream.topic.retention().unwrap_or(Duration::MAX))
    }

    /// The shards that are open or may still hold records, in order of id.
    pub fn shards<'a>(&self, stream: &'a Stream) -> impl Iterator<Item = &'a Shard> + use<'a> {
        let horizon = self.trim_horizon(stream);
        stream.record.shards.iter().filter(move |shard| is_listed(shard, horizon))
    }

    pub fn shard<'a>(&self, stream: &'a Stream, member: &str, id: Option<&str>) -> Outcome<&'a Shard> {
        let id = validate::name(member, validate::required(member, id)?)?;
        let shard = ShardId::parse(id)
            .and_then(|id| stream.record.shard(id))
            .filter(|shard| is_listed(shard, self.trim_horizon(stream)));
        shard.ok_or_else(|| Exception::not_found(format!("Shard {id} of {stream} does not exist.")))
    }

    /// The topic that a stream of this name is, or would be.
    pub fn topic_name(&self, stream: &str) -> Option<String> {
        let mappings = self.service.broker.topics.policy.mappings.get();
        mappings.topic_for(stream).or_else(|| (mappings.stream_for(stream) == stream).then(|| stream.into()))
    }

    fn stream_named(&self, name: &str) -> Outcome<Stream> {
        let topic_name = self.topic_name(name);
        let topic = topic_name.as_ref().and_then(|topic| self.service.broker.topics.catalog.get(topic));
        let stream = topic.and_then(|topic| self.service.backend.topic(topic.id)).map(|topic| Stream {
            name: name.into(),
            record: topic.record(),
            topic,
        });
        // A name that was shortened to fit cannot be turned back into its topic's.
        let shortened = || self.streams().into_iter().find(|stream| stream.name == name);
        let stream = stream.or_else(|| (name.len() == MAX_STREAM_NAME_CHARS).then(shortened)?);
        // The refusal is the same whether or not the stream exists.
        self.authorise(stream.as_ref().map(|stream| &*stream.record.name).or(topic_name.as_deref()).unwrap_or(name))?;
        stream.ok_or_else(|| stream_not_found(name))
    }

    fn wrap(&self, topic: Arc<LocalTopic>) -> Stream {
        let record = topic.record();
        Stream { name: self.service.broker.topics.policy.mappings.get().stream_for(&record.name), topic, record }
    }
}

impl Stream {
    pub fn id(&self) -> TopicId {
        self.record.id
    }

    /// Kafka's `retention.ms`, as near as Kinesis can say it.
    pub fn retention_hours(&self) -> u32 {
        let hours = self.topic.retention().map_or(u128::MAX, |retention| retention.as_millis().div_ceil(3_600_000));
        hours.clamp((*RETENTION_HOURS.start()).into(), (*RETENTION_HOURS.end()).into()) as u32
    }

    pub fn throttle_read(&self, shard: ShardId) -> Exception {
        self.topic.meter(shard).read_throttles.add(1);
        self.throttled(shard)
    }

    pub fn throttle_write(&self, shard: ShardId) -> Exception {
        self.topic.meter(shard).write_throttles.add(1);
        self.throttled(shard)
    }

    fn throttled(&self, shard: ShardId) -> Exception {
        let message = format!("Rate exceeded for shard {shard} in stream {} under account {ACCOUNT}.", self.name);
        Exception::new(Kind::ProvisionedThroughputExceededException, message)
    }
}

impl std::fmt::Display for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream {} under account {ACCOUNT}", self.name)
    }
}

/// Stops a call that has passed every check, if it only asked whether it would.
pub fn stop_dry_run(dry_run: Option<bool>) -> Outcome<()> {
    match dry_run {
        Some(true) => {
            Err(Exception::new(Kind::DryRunOperationException, "The request would have succeeded, but DryRun is set."))
        }
        _ => Ok(()),
    }
}

fn is_listed(shard: &Shard, horizon: Timestamp) -> bool {
    shard.closed.is_none_or(|closed| closed.time >= horizon)
}

fn stream_not_found(name: &str) -> Exception {
    Exception::not_found(format!("Stream {name} under account {ACCOUNT} not found."))
}

/// What follows `stream/` in an ARN.
pub fn resource_in<'a>(member: &str, arn: &'a str) -> Outcome<&'a str> {
    let is_account = |account: &str| account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    let resource = match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", partition, "kinesis", _, account, resource] if partition.starts_with("aws") && is_account(account) => {
            resource.strip_prefix("stream/")
        }
        _ => None,
    };
    resource.ok_or_else(|| validate::pattern(member, arn, "arn:aws.*:kinesis:.*:\\d{12}:stream/\\S+"))
}

//! The config file's keys.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::access::{Tls, User};
use super::delivery::{Delivery, Firehose};
use super::values::{Count, Endpoint, Flag, Interval};
use super::yaml::{Checked, Choice, Names, OneOrMore, Parsed, Section};
use super::{BackendConfig, Config, DEFAULT_STATE_TABLE, KafkaListener, KinesisConfig, StateConfig};
use crate::access::AccessConfig;
use crate::backend::kinesis::ReadMode;
use crate::delivery::DeliveriesConfig;
use crate::format::plain::Plain;
use crate::format::{Format, Packing};
use crate::lag::kcl::KclConfig;
use crate::net::HostPort;
use crate::objects::{Location, ObjectsConfig};
use crate::rehearsal::{Faults, RehearsalConfig};
use crate::topics::settings::Settings;
use crate::topics::{Mapping, Start, check_name};

const DEFAULT_KCL_INTERVAL: Duration = Duration::from_secs(10);
const MIN_KCL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    listen: Option<Checked<Listen>>,
    advertise: Option<Parsed<HostPort>>,
    allow_anonymous: Option<Flag>,
    data_dir: Option<PathBuf>,
    fsync: Option<Flag>,
    auto_create: Option<Flag>,
    default_partitions: Option<Parsed<Count>>,
    max_hold: Option<Parsed<Interval>>,
    tls: Option<Checked<Tls>>,
    #[serde(default, deserialize_with = "even_if_empty")]
    users: Option<Vec<Checked<User>>>,
    audit_log: Option<PathBuf>,
    allowed_hosts: Option<Names>,
    backend: Option<Checked<Backend>>,
    archive: Option<Checked<Archive>>,
    rehearsal: Option<Checked<Rehearsal>>,
    topics: Option<Vec<Checked<Topic>>>,
    kcl: Option<Vec<Checked<Kcl>>>,
    metrics: Option<Checked<Metrics>>,
    deliveries: Option<Vec<Checked<Delivery>>>,
    firehose: Option<Checked<Firehose>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kcl {
    table: String,
    topic: String,
    region: Option<String>,
    endpoint: Option<Parsed<Endpoint>>,
    interval: Option<Parsed<Interval>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Metrics {
    max_series: NonZeroU32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listen {
    kafka: Option<OneOrMore<Listener>>,
    kinesis: Option<Parsed<HostPort>>,
    http: Option<Parsed<HostPort>>,
    peer: Option<Checked<Listener>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Archive {
    to: Parsed<Location>,
    region: Option<String>,
    endpoint: Option<Parsed<Endpoint>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rehearsal {
    aws_limits: Option<Flag>,
    faults: Option<Checked<Faults>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listener {
    address: Parsed<HostPort>,
    advertise: Option<Parsed<HostPort>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Backend {
    r#type: Option<Choice<BackendType>>,
    region: Option<String>,
    endpoint: Option<Parsed<Endpoint>>,
    read: Option<Choice<ReadMode>>,
    polls_per_second: Option<Parsed<Count>>,
    cache_mib: Option<NonZeroU32>,
    follow_clock: Option<Flag>,
    state: Option<Checked<State>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    r#type: Option<Choice<StateType>>,
    table: Option<String>,
    endpoint: Option<Parsed<Endpoint>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Topic {
    topic: String,
    stream: Option<String>,
    partitions: Option<Parsed<Count>>,
    shards: Option<Parsed<Count>>,
    format: Option<Choice<FormatName>>,
    ordered: Option<Flag>,
    lossy: Option<Flag>,
    transactions: Option<Flag>,
    start: Option<Parsed<Start>>,
    config: Option<Checked<TopicConfig>>,
    kms_key: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
struct TopicConfig(BTreeMap<String, String>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum BackendType {
    Local,
    Kinesis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum StateType {
    Dynamodb,
    Local,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum FormatName {
    Kpl,
    Kafka,
    Plain,
}

impl File {
    pub(super) fn into_config(self) -> Config {
        let (defaults, listen) = (Config::default(), self.listen.unwrap_or_default().0);
        let listener = |listener: Listener| KafkaListener {
            address: listener.address.0,
            advertise: listener.advertise.map(|a| a.0),
        };
        let region = self.backend.as_ref().and_then(|backend| backend.0.region.as_deref());
        let declared = self
            .deliveries
            .into_iter()
            .flatten()
            .map(|delivery| delivery.0.into_spec(region).expect("it has been checked"));
        let deliveries = DeliveriesConfig {
            declared: declared.collect(),
            firehose: self.firehose.unwrap_or_default().0.into_allowance(),
        };
        Config {
            kafka: listen.kafka.map_or(defaults.kafka, |listeners| listeners.0.into_iter().map(listener).collect()),
            http: listen.http.map_or(defaults.http, |address| address.0),
            kinesis: listen.kinesis.map(|address| address.0),
            peer: listen.peer.map(|peer| listener(peer.0)),
            access: AccessConfig {
                tls: self.tls.map(|tls| tls.0.into_config()),
                users: self.users.into_iter().flatten().map(|user| user.0.into_config()).collect(),
                audit_log: self.audit_log,
                allowed_hosts: self.allowed_hosts.unwrap_or_default().0,
            },
            max_hold: self.max_hold.map_or(defaults.max_hold, |interval| interval.0.0),
            rehearsal: self.rehearsal.map(|Checked(rehearsal)| RehearsalConfig {
                aws_limits: rehearsal.aws_limits.is_some_and(|flag| flag.0.0),
                faults: rehearsal.faults.unwrap_or_default().0,
            }),
            kcl: self
                .kcl
                .into_iter()
                .flatten()
                .map(|Checked(kcl)| KclConfig {
                    table: kcl.table,
                    topic: kcl.topic,
                    region: kcl.region,
                    endpoint: kcl.endpoint.map(|endpoint| endpoint.0.0),
                    interval: kcl.interval.map_or(DEFAULT_KCL_INTERVAL, |interval| interval.0.0),
                })
                .collect(),
            max_series: self.metrics.map_or(defaults.max_series, |metrics| metrics.0.max_series.get() as usize),
            advertise: self.advertise.map(|address| address.0),
            allow_anonymous: self.allow_anonymous.map_or(defaults.allow_anonymous, |flag| flag.0.0),
            data_dir: self.data_dir.or(defaults.data_dir),
            fsync: self.fsync.map_or(defaults.fsync, |flag| flag.0.0),
            auto_create: self.auto_create.map(|flag| flag.0.0),
            default_partitions: self.default_partitions.map_or(defaults.default_partitions, |count| count.0.0),
            backend: self.backend.unwrap_or_default().0.into_config(),
            archive: self.archive.map(|archive| archive.0.into()),
            deliveries,
            mappings: self.topics.iter().flatten().map(|topic| topic.0.to_mapping()).collect(),
        }
    }
}

impl Section for File {
    const EXPECTED: &str = "keys such as `listen`, `backend` and `topics`";

    fn check(&self) -> Result<(), String> {
        let (mut topics, mut streams, mut tables) = (HashSet::new(), HashSet::new(), HashSet::new());
        if let Some(Checked(kcl)) = self.kcl.iter().flatten().find(|kcl| !tables.insert(&kcl.0.table)) {
            return Err(format!("kcl: table '{}' is named twice", kcl.table));
        }
        let is_local = self.backend.as_ref().is_none_or(|backend| !backend.0.is_kinesis());
        if is_local && self.topics.iter().flatten().any(|topic| topic.0.kms_key.is_some()) {
            return Err("`kms_key` needs `backend: {type: kinesis}`: the local store does not encrypt".into());
        }
        if !is_local && self.firehose.is_some() {
            return Err("`firehose` needs the local backend, which alone serves that API".into());
        }
        let mut names = HashSet::new();
        if let Some(Checked(twice)) = self.deliveries.iter().flatten().find(|delivery| !names.insert(&delivery.0.name))
        {
            return Err(format!("deliveries: '{}' is named twice", twice.name));
        }
        User::check_all(self.users.as_deref(), self.tls.as_ref().map(|tls| &tls.0))?;
        for (index, Checked(Topic { topic, stream, .. })) in self.topics.iter().flatten().enumerate() {
            if !topics.insert(topic) {
                return Err(format!("topics[{index}]: topic '{topic}' is mapped twice"));
            }
            let stream = stream.as_ref().map_or_else(|| topic.clone(), |stream| stream.replace("{topic}", topic));
            if let Some(stream) = streams.replace(stream) {
                return Err(format!("topics[{index}]: stream '{stream}' is mapped to two topics"));
            }
        }
        Ok(())
    }
}

impl Section for Listen {
    const EXPECTED: &str = "addresses under the keys `kafka`, `kinesis` and `http`";

    fn check(&self) -> Result<(), String> {
        match &self.kafka {
            Some(OneOrMore(listeners)) if listeners.is_empty() => Err("`kafka` needs at least one address".into()),
            _ => Ok(()),
        }
    }
}

impl Section for Listener {
    const EXPECTED: &str = "HOST:PORT, or the keys `address` and `advertise`";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(text.parse().map(|address| Self { address: Parsed(address), advertise: None }))
    }
}

impl From<Archive> for ObjectsConfig {
    fn from(Archive { to, region, endpoint }: Archive) -> Self {
        Self { location: to.0, region, endpoint: endpoint.map(|endpoint| endpoint.0.0) }
    }
}

impl Section for Archive {
    const EXPECTED: &str = "s3://BUCKET/PREFIX or a folder, or the keys `to`, `region` and `endpoint`";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(text.parse().map(|to| Self { to: Parsed(to), region: None, endpoint: None }))
    }
}

impl Section for Kcl {
    const EXPECTED: &str = "keys such as `table` and `topic`";

    fn check(&self) -> Result<(), String> {
        match self.interval.as_ref().is_some_and(|interval| interval.0.0 < MIN_KCL_INTERVAL) {
            true => Err("`interval` must be at least 1s".into()),
            false => check_name(&self.topic).map_err(|error| error.to_string()),
        }
    }
}

impl Section for Metrics {
    const EXPECTED: &str = "the key `max_series`";
}

impl Section for Rehearsal {
    const EXPECTED: &str = "the keys `aws_limits` and `faults`";
}

impl Section for Faults {
    const EXPECTED: &str = "keys such as `seed` and `throttle`";

    fn check(&self) -> Result<(), String> {
        Self::check(self)
    }
}

impl Backend {
    fn is_kinesis(&self) -> bool {
        self.r#type.is_some_and(|kind| kind.0 == BackendType::Kinesis)
    }

    fn into_config(self) -> BackendConfig {
        if !self.is_kinesis() {
            return BackendConfig::Local;
        }
        let (mut config, state) = (KinesisConfig::default(), self.state.unwrap_or_default().0);
        (config.region, config.endpoint) = (self.region, self.endpoint.map(|endpoint| endpoint.0.0));
        config.options.polls_per_second =
            self.polls_per_second.map_or(config.options.polls_per_second, |count| count.0.0);
        config.options.cache_bytes =
            self.cache_mib.map_or(config.options.cache_bytes, |mib| u64::from(mib.get()) << 20);
        config.options.read = self.read.map_or(config.options.read, |mode| mode.0);
        config.follows_clock = self.follow_clock.is_some_and(|flag| flag.0.0);
        config.state = match state.is_local() {
            true => StateConfig::Local,
            false => StateConfig::DynamoDb {
                table: state.table.unwrap_or_else(|| DEFAULT_STATE_TABLE.into()),
                endpoint: state.endpoint.map(|endpoint| endpoint.0.0),
            },
        };
        BackendConfig::Kinesis(config)
    }
}

impl Section for Backend {
    const EXPECTED: &str = "keys such as `type: kinesis`";

    /// A forgotten `type` must not quietly send a gateway's records to local disk.
    fn check(&self) -> Result<(), String> {
        let keys = [
            ("region", self.region.is_some()),
            ("endpoint", self.endpoint.is_some()),
            ("read", self.read.is_some()),
            ("polls_per_second", self.polls_per_second.is_some()),
            ("cache_mib", self.cache_mib.is_some()),
            ("follow_clock", self.follow_clock.is_some()),
            ("state", self.state.is_some()),
        ];
        match keys.iter().find(|(_, is_set)| *is_set && !self.is_kinesis()) {
            Some((key, _)) => Err(format!("`{key}` needs `type: kinesis`")),
            None => Ok(()),
        }
    }
}

impl State {
    fn is_local(&self) -> bool {
        self.r#type.is_some_and(|kind| kind.0 == StateType::Local)
    }
}

impl Section for State {
    const EXPECTED: &str = "keys such as `type: dynamodb` and `table`";

    fn check(&self) -> Result<(), String> {
        match self.is_local() && (self.table.is_some() || self.endpoint.is_some()) {
            true => Err("`table` and `endpoint` need `type: dynamodb`".into()),
            false => Ok(()),
        }
    }
}

impl Topic {
    fn to_mapping(&self) -> Mapping {
        Mapping {
            topic: self.topic.clone(),
            stream: self.stream.clone(),
            partitions: self.partitions.as_ref().map(|count| count.0.0),
            shards: self.shards.as_ref().map(|count| count.0.0),
            format: self.format.map(|Choice(name)| match name {
                FormatName::Kpl => Format::Packed(Packing::Kpl),
                FormatName::Kafka => Format::Packed(Packing::Kafka),
                FormatName::Plain => Format::Plain(Plain {
                    is_ordered: self.ordered.as_ref().is_none_or(|flag| flag.0.0),
                    is_lossy: self.lossy.as_ref().is_some_and(|flag| flag.0.0),
                }),
            }),
            transactions: self.transactions.as_ref().is_some_and(|flag| flag.0.0),
            start: self.start.as_ref().map(|start| start.0).unwrap_or_default(),
            kms_key: self.kms_key.clone(),
            config: self.config.as_ref().map(|config| config.0.0.clone()).unwrap_or_default(),
        }
    }
}

impl Section for Topic {
    const EXPECTED: &str = "keys such as `topic`, `stream` and `partitions`";

    fn check(&self) -> Result<(), String> {
        if (self.ordered.is_some() || self.lossy.is_some())
            && self.format.is_none_or(|name| name.0 != FormatName::Plain)
        {
            return Err("`ordered` and `lossy` need `format: plain`".into());
        }
        let mapping = self.to_mapping();
        if let Some(format) = mapping.format.filter(|_| mapping.transactions) {
            format.check_transactions(true).map_err(|error| error.to_string())?;
        }
        mapping.check()
    }
}

impl Section for TopicConfig {
    const EXPECTED: &str = "Kafka topic configs, such as `retention.ms: 86400000`";

    fn check(&self) -> Result<(), String> {
        Settings::new(self.0.clone()).map(drop).map_err(|error| error.to_string())
    }
}

/// A key with nothing under it still counts as given.
fn even_if_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<Vec<T>>, D::Error> {
    Option::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

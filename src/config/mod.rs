//! What a server is started with, from a file or built in code.

mod access;
mod delivery;
mod file;
mod values;
mod yaml;

use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_config::SdkConfig;
use serde::de::DeserializeOwned;

use self::file::File;
use self::yaml::{Checked, Section};
use crate::access::AccessConfig;
use crate::aws::kinesis::{Kinesis, Sdk};
use crate::backend::kinesis::{Options, ReadMode};
use crate::clock::Clock;
use crate::delivery::{DeliveriesConfig, Spec};
use crate::dial::LoginConfig;
use crate::error::{AtPath, Error, Result};
use crate::lag::kcl::KclConfig;
use crate::net::HostPort;
use crate::objects::ObjectsConfig;
use crate::plan::Prices;
use crate::rehearsal::RehearsalConfig;
use crate::topics::Mapping;

pub const DEFAULT_KINESIS_PORT: u16 = 4567;
const DEFAULT_STATE_TABLE: &str = "shardgate";

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub kafka: Vec<KafkaListener>,
    /// Only the local backend serves the Kinesis API. None is the default address.
    pub kinesis: Option<HostPort>,
    pub http: HostPort,
    /// Where other gateways call this one. By default a free port beside the first Kafka listener.
    pub peer: Option<KafkaListener>,
    pub access: AccessConfig,
    /// For the Kafka listeners that have no address of their own to advertise.
    pub advertise: Option<HostPort>,
    pub allow_anonymous: bool,
    /// None is a temporary folder.
    pub data_dir: Option<PathBuf>,
    pub fsync: bool,
    /// By default on for the local backend, and off on Kinesis, where streams cost money.
    pub auto_create: Option<bool>,
    pub default_partitions: u32,
    /// How long a group may make no progress before it is given a partition that was held back.
    pub max_hold: Duration,
    pub backend: BackendConfig,
    /// Where topics on Kinesis outlast their streams. The local backend needs none.
    pub archive: Option<ObjectsConfig>,
    pub rehearsal: Option<RehearsalConfig>,
    pub mappings: Vec<Mapping>,
    pub deliveries: DeliveriesConfig,
    pub kcl: Vec<KclConfig>,
    pub max_series: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KafkaListener {
    pub address: HostPort,
    pub advertise: Option<HostPort>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BackendConfig {
    Local,
    Kinesis(KinesisConfig),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KinesisConfig {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub follows_clock: bool,
    pub state: StateConfig,
    pub options: Options,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StateConfig {
    DynamoDb { table: String, endpoint: Option<String> },
    Local,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            kafka: vec![KafkaListener { address: loopback(9092), advertise: None }],
            kinesis: None,
            http: loopback(9308),
            peer: None,
            access: AccessConfig::default(),
            advertise: None,
            allow_anonymous: false,
            data_dir: Some("data".into()),
            fsync: true,
            auto_create: None,
            default_partitions: 1,
            max_hold: Duration::from_mins(5),
            backend: BackendConfig::Local,
            archive: None,
            rehearsal: None,
            mappings: Vec::new(),
            deliveries: DeliveriesConfig::default(),
            kcl: Vec::new(),
            max_series: 200_000,
        }
    }
}

impl Default for KinesisConfig {
    fn default() -> Self {
        Self {
            region: None,
            endpoint: None,
            follows_clock: false,
            state: StateConfig::DynamoDb { table: DEFAULT_STATE_TABLE.into(), endpoint: None },
            // Of a shard's five reads a second, two are left to native readers.
            options: Options { read: ReadMode::Auto, polls_per_second: 3, cache_bytes: 1 << 30 },
        }
    }
}

impl KinesisConfig {
    pub fn client(&self, aws: &SdkConfig, clock: &Clock) -> Kinesis {
        Sdk::connect(aws, self.endpoint.as_deref(), self.follows_clock.then(|| clock.clone()))
    }
}

impl StateConfig {
    pub fn endpoint(&self) -> Option<&str> {
        match self {
            Self::DynamoDb { endpoint, .. } => endpoint.as_deref(),
            Self::Local => None,
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        load::<File>(path).map(File::into_config)
    }

    /// An error starts with `source` and the line.
    pub fn parse(text: &str, source: &str) -> Result<Self> {
        parse::<File>(text, source).map(File::into_config)
    }

    /// The archive, and where each delivery writes.
    pub fn object_stores(&self) -> impl Iterator<Item = &ObjectsConfig> {
        self.archive.iter().chain(self.deliveries.declared.iter().filter_map(Spec::objects))
    }

    pub fn check_rehearsal(&self) -> Result<()> {
        match self.rehearsal.is_some() && self.backend != BackendConfig::Local {
            true => Err(Error::InvalidSetting(
                "a rehearsal concerns the Kinesis API, which only the local backend serves".into(),
            )),
            false => Ok(()),
        }
    }

    /// Whether a listener may be beyond loopback.
    pub fn may_be_public(&self) -> bool {
        self.allow_anonymous || self.access.authenticates_all()
    }
}

impl LoginConfig {
    /// Without a file, the command connects with no TLS and no password.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), |path| load::<access::Login>(path).map(access::Login::into_config))
    }
}

impl Prices {
    /// Without a file, the built-in list.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), load)
    }
}

impl Section for Prices {
    const EXPECTED: &str = "keys such as `shard_hour`";

    fn check(&self) -> Result<(), String> {
        self.are_sound().then_some(()).ok_or_else(|| "a price is negative, or not a number".into())
    }
}

fn load<T: Section + DeserializeOwned + Default>(path: &Path) -> Result<T> {
    parse(&std::fs::read_to_string(path).at(path)?, &path.display().to_string())
}

fn parse<T: Section + DeserializeOwned + Default>(text: &str, source: &str) -> Result<T> {
    let file: Option<Checked<T>> = yaml_serde::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        Error::InvalidSetting(format!("{source}:{line}: {error}"))
    })?;
    Ok(file.unwrap_or_default().0)
}

pub fn loopback(port: u16) -> HostPort {
    HostPort { host: "127.0.0.1".into(), port }
}

#[cfg(test)]
mod tests;

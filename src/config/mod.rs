//! What a server is started with, from a file or built in code.

mod file;
mod yaml;

use std::path::{Path, PathBuf};

use self::file::File;
use self::yaml::Checked;
use crate::backend::kinesis::Options;
use crate::error::{AtPath, Error, Result};
use crate::net::HostPort;
use crate::topics::Mapping;

pub const DEFAULT_STATE_TABLE: &str = "shardgate";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub kafka: Vec<KafkaListener>,
    pub http: HostPort,
    /// For the Kafka listeners that have no address of their own to advertise.
    pub advertise: Option<HostPort>,
    pub allow_anonymous: bool,
    /// None is a temporary folder.
    pub data_dir: Option<PathBuf>,
    pub fsync: bool,
    /// By default on for the local backend, and off on Kinesis, where streams cost money.
    pub auto_create: Option<bool>,
    pub default_partitions: u32,
    pub backend: BackendConfig,
    pub mappings: Vec<Mapping>,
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
    pub state: StateConfig,
    pub options: Options,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StateConfig {
    DynamoDb { table: Option<String>, endpoint: Option<String> },
    Local,
}

impl Default for Config {
    fn default() -> Self {
        let loopback = |port| HostPort { host: "127.0.0.1".into(), port };
        Self {
            kafka: vec![KafkaListener { address: loopback(9092), advertise: None }],
            http: loopback(9308),
            advertise: None,
            allow_anonymous: false,
            data_dir: Some("data".into()),
            fsync: true,
            auto_create: None,
            default_partitions: 1,
            backend: BackendConfig::Local,
            mappings: Vec::new(),
        }
    }
}

impl Default for KinesisConfig {
    fn default() -> Self {
        Self {
            region: None,
            endpoint: None,
            state: StateConfig::DynamoDb { table: None, endpoint: None },
            // Of a shard's five reads a second, two are left to native readers.
            options: Options { polls_per_second: 3, cache_bytes: 1 << 30 },
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&std::fs::read_to_string(path).at(path)?, &path.display().to_string())
    }

    /// An error starts with `source` and the line.
    pub fn parse(text: &str, source: &str) -> Result<Self> {
        let file: Option<Checked<File>> =
            yaml_serde::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
                let line = error.location().map_or(1, |location| location.line());
                Error::InvalidSetting(format!("{source}:{line}: {error}"))
            })?;
        Ok(file.unwrap_or_default().0.into_config())
    }
}

#[cfg(test)]
mod tests;

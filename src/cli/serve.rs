//! `shardgate serve`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::SignalKind;

use super::{announce, stop_signal};
use crate::clock::Clock;
use crate::config::{BackendConfig, Config, KafkaListener, KinesisConfig, StateConfig};
use crate::error::{Error, Result};
use crate::net::HostPort;
use crate::server::Server;
use crate::topics::{Mapping, Mappings, check_name};

/// Flags override SHARDGATE_* variables, which override the config file.
#[derive(Debug, Clone, Args)]
pub struct Serve {
    /// A YAML file with the backend and the topic mappings
    #[arg(long, env = "SHARDGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where records, or on Kinesis the cache, are kept [default: ./data]
    #[arg(long, env = "SHARDGATE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where Kafka clients connect; may be repeated; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, env = "SHARDGATE_KAFKA", value_name = "ADDR", value_delimiter = ',')]
    kafka: Vec<HostPort>,
    /// Where Kinesis clients connect, on the local backend [default: 127.0.0.1:4567]
    #[arg(long, env = "SHARDGATE_KINESIS", value_name = "ADDR")]
    kinesis: Option<HostPort>,
    /// Where the status page, /metrics and health checks are served [default: 127.0.0.1:9308]
    #[arg(long, env = "SHARDGATE_HTTP", value_name = "ADDR")]
    http: Option<HostPort>,
    /// A topic to create before becoming ready; may be repeated
    #[arg(long, env = "SHARDGATE_TOPIC", value_name = "NAME:PARTITIONS", value_delimiter = ',', value_parser = parse_topic)]
    topic: Vec<Mapping>,
    /// Do not flush to disk, for throwaway data
    #[arg(long, env = "SHARDGATE_NO_FSYNC", value_parser = BoolishValueParser::new())]
    no_fsync: bool,
    /// Use a temporary folder and do not flush
    #[arg(long, env = "SHARDGATE_EPHEMERAL", value_parser = BoolishValueParser::new())]
    ephemeral: bool,
    /// The address that Kafka clients are told [default: the one they reached]
    #[arg(long, env = "SHARDGATE_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<HostPort>,
    /// Allow listening beyond loopback, although clients need not log in
    #[arg(long, env = "SHARDGATE_ALLOW_ANONYMOUS", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    allow_anonymous: Option<bool>,
    /// Enforce AWS's quotas on the Kinesis API, to rehearse production
    #[arg(long, env = "SHARDGATE_AWS_LIMITS", value_parser = BoolishValueParser::new())]
    aws_limits: bool,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let config = self.clone().into_config()?;
        // Many systems start processes with room for only 1,024 connections, and let them ask for more.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let (mut stop, mut hangup) = (std::pin::pin!(stop_signal()?), super::listen_for(SignalKind::hangup())?);
        let server = tokio::select! {
            server = Server::start(config, Clock::default()) => server?,
            () = &mut stop => return Ok(()),
        };
        server.kafka.iter().for_each(|&address| announce("kafka", address));
        server.kinesis.inspect(|&address| announce("kinesis", address));
        announce("http", server.http);
        loop {
            tokio::select! {
            () = &mut stop => return server.stop().await,
            _ = hangup.recv() => server.reload(self.clone().into_config()),
            }
        }
    }

    fn into_config(self) -> Result<Config> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        if !self.kafka.is_empty() {
            config.kafka = self.kafka.into_iter().map(|address| KafkaListener { address, advertise: None }).collect();
        }
        if self.advertise.is_some() {
            config.advertise = self.advertise;
            config.kafka.iter_mut().for_each(|listener| listener.advertise = None);
        }
        if self.aws_limits {
            config.rehearsal.get_or_insert_default().aws_limits = true;
        }
        config.kinesis = self.kinesis.or(config.kinesis);
        config.http = self.http.unwrap_or(config.http);
        config.allow_anonymous = self.allow_anonymous.unwrap_or(config.allow_anonymous);
        config.fsync &= !self.no_fsync && !self.ephemeral;
        if self.ephemeral && self.data_dir.is_some() {
            return Err(Error::InvalidSetting(
                "--ephemeral uses a temporary folder, so it cannot have --data-dir".into(),
            ));
        }
        if self.ephemeral
            && matches!(config.backend, BackendConfig::Kinesis(KinesisConfig { state: StateConfig::Local, .. }))
        {
            tracing::warn!("with --ephemeral and local state, offsets and commits are lost when shardgate stops");
        }
        config.data_dir = self.data_dir.or(config.data_dir).filter(|_| !self.ephemeral);
        for declared in self.topic {
            declare(&mut config.mappings, declared);
        }
        Ok(config)
    }
}

/// A topic from the command line keeps what the file's mappings say about it, except its partition count.
fn declare(mappings: &mut Vec<Mapping>, declared: Mapping) {
    let mapped = Mappings(mappings.clone()).find(&declared.topic).cloned().unwrap_or_default();
    mappings.retain(|mapping| mapping.topic != declared.topic);
    mappings.push(Mapping { topic: declared.topic, partitions: declared.partitions, ..mapped });
}

fn parse_topic(text: &str) -> Result<Mapping, String> {
    let (topic, partitions) = text.trim().split_once(':').unwrap_or((text.trim(), "1"));
    let partitions = partitions.parse().map_err(|_| format!("'{partitions}' is not a number of partitions"))?;
    check_name(topic).map_err(|error| error.to_string())?;
    let mapping = Mapping { topic: topic.into(), partitions: Some(partitions), ..Mapping::default() };
    mapping.check().map(|()| mapping)
}

//! What a delivery is to do, whether the config file or the Firehose API said it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use reqwest::Url;

use super::{Conversion, KeyPath, Naming, Template};
use crate::objects::ObjectsConfig;
use crate::secret::SecretSource;
use crate::topics::{Start, check_name};

pub const MAX_NAME_CHARS: usize = 64;
const BUFFER_MIB: RangeInclusive<usize> = 1..=128;
const MAX_INTERVAL: Duration = Duration::from_secs(900);
const BATCH_SIZES: RangeInclusive<usize> = 1..=10_000;
const PARALLELISM: RangeInclusive<usize> = 1..=10;
const MAX_WINDOW: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeliveriesConfig {
    pub declared: Vec<Spec>,
    pub firehose: Allowance,
}

/// Where the destinations that are made through the Firehose API may be.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Allowance {
    pub buckets: BTreeMap<String, ObjectsConfig>,
    /// Any other bucket is a folder in this one.
    pub folder: Option<std::path::PathBuf>,
    /// Each is HOST:PORT, or a host whose port is the scheme's.
    pub hosts: Vec<String>,
    /// Stand-ins for Lambda functions, by name.
    pub functions: BTreeMap<String, Url>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub name: String,
    pub topic: String,
    pub start: Start,
    /// Whether it was made through the Firehose API.
    pub is_created: bool,
    pub work: Work,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    Buffered(Box<Pipeline>),
    Function(Function),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pipeline {
    /// Takes the records, or with `send` only the errors and the backup.
    pub to: ObjectsConfig,
    pub interval: Duration,
    pub buffer_mib: usize,
    pub naming: Naming,
    pub is_gzipped: bool,
    pub ends_lines: bool,
    pub partition_keys: BTreeMap<String, KeyPath>,
    pub transform: Option<Url>,
    pub convert: Option<Conversion>,
    pub has_manifest: bool,
    pub send: Option<Service>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    pub protocol: Protocol,
    pub url: Url,
    pub user: Option<String>,
    pub token: Option<SecretSource>,
    pub index: Option<Template>,
    /// After this long, records go to the error prefix. None is for ever.
    pub patience: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Protocol {
    Http,
    Opensearch,
    Splunk,
    SplunkRaw,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Function {
    pub url: Url,
    pub batch_size: usize,
    pub window: Duration,
    pub parallel: usize,
}

impl Spec {
    pub fn check(&self) -> Result<(), String> {
        if self.name.len() > MAX_NAME_CHARS || check_name(&self.name).is_err() {
            return Err(format!("a delivery's name has 1 to {MAX_NAME_CHARS} letters, digits, '.', '_' or '-'"));
        }
        check_name(&self.topic).map_err(|error| error.to_string())?;
        match &self.work {
            Work::Buffered(pipeline) => pipeline.check(),
            Work::Function(function) => first_flaw([
                (!BATCH_SIZES.contains(&function.batch_size), "a batch has 1 to 10,000 records"),
                (!PARALLELISM.contains(&function.parallel), "1 to 10 batches may be in flight for a partition"),
                (function.window > MAX_WINDOW, "the window is at most 300 seconds"),
            ]),
        }
    }

    pub fn objects(&self) -> Option<&ObjectsConfig> {
        match &self.work {
            Work::Buffered(pipeline) => Some(&pipeline.to),
            Work::Function(_) => None,
        }
    }
}

impl Pipeline {
    /// With Firehose's defaults.
    pub fn new(to: ObjectsConfig) -> Self {
        let (naming, is_gzipped, ends_lines, partition_keys, transform, convert, has_manifest, send) =
            Default::default();
        Self {
            to,
            interval: Duration::from_secs(300),
            buffer_mib: 5,
            naming,
            is_gzipped,
            ends_lines,
            partition_keys,
            transform,
            convert,
            has_manifest,
            send,
        }
    }

    fn check(&self) -> Result<(), String> {
        let (prefix, index) = (&self.naming.prefix, self.send.as_ref().and_then(|service| service.index.as_ref()));
        let is_opensearch = self.send.as_ref().is_some_and(|service| service.protocol == Protocol::Opensearch);
        if let Some(name) =
            prefix.keys().find(|key| !key.is_from_function && !self.partition_keys.contains_key(&key.name))
        {
            return Err(format!("the prefix names the partition key '{}', which is not defined", name.name));
        }
        first_flaw([
            (!BUFFER_MIB.contains(&self.buffer_mib), "the buffer has 1 to 128 MiB"),
            (self.interval > MAX_INTERVAL, "the buffer waits 0 to 900 seconds"),
            (
                self.send.is_none() && self.naming.backup_prefix.as_ref() == Some(prefix),
                "the backup needs a prefix of its own",
            ),
            (
                prefix.keys().any(|key| key.is_from_function) && self.transform.is_none(),
                "partitionKeyFromLambda needs a transformation",
            ),
            (
                self.convert.is_some() && (self.is_gzipped || self.ends_lines),
                "Parquet and ORC take neither compression nor line ends from outside",
            ),
            (
                self.send.is_some() && (self.convert.is_some() || self.has_manifest || *prefix != Template::default()),
                "records that are sent have no prefix, conversion or manifest",
            ),
            (is_opensearch != index.is_some(), "OpenSearch, and nothing else, takes an index"),
            (index.is_some_and(|index| !index.is_only_dated()), "an index may hold only timestamp expressions"),
            (
                !is_opensearch && self.send.as_ref().is_some_and(|service| service.user.is_some()),
                "only OpenSearch takes a user",
            ),
        ])?;
        self.naming.check()
    }
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|url| url.username().is_empty() && url.password().is_none())
        .ok_or_else(|| "expected an http or https URL, with no user or password in it".into())
}

pub(super) fn first_flaw<const N: usize>(flaws: [(bool, &str); N]) -> Result<(), String> {
    flaws.into_iter().find(|(is_there, _)| *is_there).map_or(Ok(()), |(_, flaw)| Err(flaw.into()))
}

//! The keys under `deliveries` and `firehose`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use chrono_tz::Tz;
use serde::Deserialize;

use super::access::Source;
use super::file::Archive;
use super::values::{Endpoint, Flag, Interval};
use super::yaml::{Checked, Choice, Names, Parsed, Section};
use crate::delivery::{
    self, Allowance, Columnar, Conversion, KeyPath, Naming, Pipeline, Protocol, Service, Spec, Template, Work,
};
use crate::objects::{Location, ObjectsConfig};
use crate::topics::Start;

const DEFAULT_BATCH_SIZE: usize = 100;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Delivery {
    pub(super) name: String,
    topic: String,
    start: Option<Parsed<Start>>,
    function: Option<Checked<Function>>,
    to: Option<Parsed<Location>>,
    region: Option<String>,
    endpoint: Option<Parsed<Endpoint>>,
    buffer: Option<Checked<Buffer>>,
    prefix: Option<Parsed<Template>>,
    error_prefix: Option<Parsed<Template>>,
    backup_prefix: Option<Parsed<Template>>,
    time_zone: Option<Parsed<Zone>>,
    extension: Option<String>,
    compression: Option<Choice<Compression>>,
    newline: Option<Flag>,
    partition_keys: Option<BTreeMap<String, Parsed<KeyPath>>>,
    transform: Option<Checked<Address>>,
    convert: Option<Checked<Convert>>,
    manifest: Option<Flag>,
    send: Option<Checked<Send>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Buffer {
    seconds: Option<u64>,
    mib: Option<usize>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Convert {
    format: Choice<Columnar>,
    columns: yaml_serde::Mapping,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Send {
    r#type: Choice<Protocol>,
    url: Parsed<Url>,
    user: Option<String>,
    token: Option<Checked<Source>>,
    index: Option<Parsed<Template>>,
    retry: Option<Parsed<Interval>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Function {
    url: Parsed<Url>,
    batch_size: Option<usize>,
    window: Option<Parsed<Interval>>,
    parallel: Option<usize>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Address {
    url: Parsed<Url>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Firehose {
    buckets: BTreeMap<String, Checked<Archive>>,
    folder: Option<PathBuf>,
    hosts: Names,
    functions: BTreeMap<String, Parsed<Url>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum Compression {
    None,
    Gzip,
}

#[derive(Debug, Clone)]
struct Url(reqwest::Url);

#[derive(Debug, Clone)]
struct Zone(Tz);

impl Delivery {
    /// A bucket is in the backend's region unless the delivery says otherwise.
    pub(super) fn into_spec(self, default_region: Option<&str>) -> Result<Spec, String> {
        let (name, topic, start) =
            (self.name.clone(), self.topic.clone(), self.start.as_ref().map(|start| start.0).unwrap_or_default());
        let work = match (self.function.clone(), self.to.clone()) {
            (None, Some(Parsed(location))) => Work::Buffered(Box::new(self.into_pipeline(location, default_region)?)),
            (Some(Checked(function)), None) => {
                let nowhere = || Location::Folder(PathBuf::new());
                if self.into_pipeline(nowhere(), None)?
                    != Pipeline::new(ObjectsConfig { location: nowhere(), region: None, endpoint: None })
                {
                    return Err("`function` goes only with `name`, `topic` and `start`".into());
                }
                Work::Function(delivery::Function {
                    url: function.url.0.0,
                    batch_size: function.batch_size.unwrap_or(DEFAULT_BATCH_SIZE),
                    window: function.window.map(|window| window.0.0).unwrap_or_default(),
                    parallel: function.parallel.unwrap_or(1),
                })
            }
            _ => {
                return Err(
                    "a delivery needs either `function` or `to`; with `send`, `to` takes the records that fail".into(),
                );
            }
        };
        let spec = Spec { name, topic, start, is_created: false, work };
        spec.check().map(|()| spec)
    }

    fn into_pipeline(self, location: Location, default_region: Option<&str>) -> Result<Pipeline, String> {
        let to = ObjectsConfig {
            location,
            region: self.region.or(default_region.map(String::from)),
            endpoint: self.endpoint.map(|endpoint| endpoint.0.0),
        };
        let (defaults, buffer) = (Pipeline::new(to), self.buffer.unwrap_or_default().0);
        let [prefix, error_prefix, backup_prefix] =
            [self.prefix, self.error_prefix, self.backup_prefix].map(|prefix| prefix.map(|prefix| prefix.0));
        let service = |Checked(send): Checked<Send>| Service {
            protocol: send.r#type.0,
            url: send.url.0.0,
            user: send.user,
            token: send.token.map(|token| token.0.into()),
            index: send.index.map(|index| index.0),
            patience: send.retry.map(|retry| retry.0.0),
        };
        Ok(Pipeline {
            interval: buffer.seconds.map_or(defaults.interval, Duration::from_secs),
            buffer_mib: buffer.mib.unwrap_or(defaults.buffer_mib),
            naming: Naming {
                prefix: prefix.unwrap_or_default(),
                error_prefix: error_prefix.unwrap_or_default(),
                backup_prefix,
                time_zone: self.time_zone.map(|zone| zone.0.0).unwrap_or_default(),
                extension: self.extension,
            },
            is_gzipped: self.compression.is_some_and(|compression| compression.0 == Compression::Gzip),
            ends_lines: self.newline.is_some_and(|flag| flag.0.0),
            partition_keys: self.partition_keys.into_iter().flatten().map(|(name, path)| (name, path.0)).collect(),
            transform: self.transform.map(|address| address.0.url.0.0),
            convert: self.convert.map(|convert| convert.0.to_conversion()).transpose()?,
            has_manifest: self.manifest.is_some_and(|flag| flag.0.0),
            send: self.send.map(service),
            to: defaults.to,
        })
    }
}

impl Section for Delivery {
    const EXPECTED: &str = "keys such as `name`, `topic` and `to`";

    fn check(&self) -> Result<(), String> {
        self.clone().into_spec(None).map(drop)
    }
}

impl Section for Buffer {
    const EXPECTED: &str = "the keys `seconds` and `mib`";
}

impl Convert {
    fn to_conversion(&self) -> Result<Conversion, String> {
        let columns = self.columns.iter().map(|(name, kind)| name.as_str().zip(kind.as_str()));
        Conversion::new(
            self.format.0,
            columns.collect::<Option<Vec<_>>>().ok_or("each column is a name and a type, both as text")?,
        )
    }
}

impl Section for Convert {
    const EXPECTED: &str = "the keys `format` and `columns`";

    fn check(&self) -> Result<(), String> {
        self.to_conversion().map(drop)
    }
}

impl Section for Send {
    const EXPECTED: &str = "keys such as `type` and `url`";
}

impl Section for Function {
    const EXPECTED: &str = "a URL, or keys such as `url` and `batch_size`";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(text.parse().map(|url| Self { url: Parsed(url), batch_size: None, window: None, parallel: None }))
    }
}

impl Section for Address {
    const EXPECTED: &str = "a URL";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(text.parse().map(|url| Self { url: Parsed(url) }))
    }
}

impl Firehose {
    pub(super) fn into_allowance(self) -> Allowance {
        Allowance {
            buckets: self.buckets.into_iter().map(|(name, place)| (name, place.0.into())).collect(),
            folder: self.folder,
            hosts: self.hosts.0,
            functions: self.functions.into_iter().map(|(name, url)| (name, url.0.0)).collect(),
        }
    }
}

impl Section for Firehose {
    const EXPECTED: &str = "keys such as `folder`, `buckets` and `hosts`";
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        delivery::parse_url(text).map(Self)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(text.trim()));
        found.map(Self).ok_or_else(|| format!("expected a time zone such as Europe/Paris, not '{text}'"))
    }
}

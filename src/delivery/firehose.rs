//! Turns a CreateDeliveryStream request into a delivery, within what the config allows. No I/O.
//!
//! The request is what is saved, and it is read again at each start. So a destination that the config no longer
//! allows is no longer written to.

use std::str::FromStr;
use std::time::Duration;

use reqwest::Url;
use serde_json::Value;

use super::{Allowance, Pipeline, Protocol, Service, Spec, Work, parse_url};
use crate::objects::{Location, ObjectsConfig};
use crate::secret::{Secret, SecretSource};
use crate::topics::Start;

/// Each is the member `<kind>DestinationConfiguration` of a request.
pub const DESTINATIONS: [&str; 5] = ["ExtendedS3", "S3", "HttpEndpoint", "Amazonopensearchservice", "Splunk"];

type Outcome<T = ()> = Result<T, String>;

/// The topic that holds direct puts. Rights on it are also the rights on the delivery stream.
pub fn own_topic(name: &str) -> String {
    format!("firehose.{name}")
}

impl Allowance {
    pub fn translate(&self, request: &Value, topic: &str) -> Outcome<Spec> {
        let members = request.as_object().into_iter().flatten();
        let destinations: Vec<_> =
            members.filter_map(|(name, value)| Some((name.strip_suffix("DestinationConfiguration")?, value))).collect();
        let (kind, destination) = match destinations[..] {
            [(kind, destination)] if DESTINATIONS.contains(&kind) => (kind, destination),
            _ => return Err(format!("exactly one destination is needed, of the kinds {}", DESTINATIONS.join(", "))),
        };
        refuse_unsupported(request, destination)?;

        let s3 = if kind.ends_with("S3") { destination } else { &destination["S3Configuration"] };
        let mut pipeline = Pipeline::new(self.bucket(required(s3, "BucketARN")?)?);
        let hints = &destination["BufferingHints"];
        pipeline.interval = hints["IntervalInSeconds"].as_u64().map_or(pipeline.interval, Duration::from_secs);
        pipeline.buffer_mib = hints["SizeInMBs"].as_u64().map_or(pipeline.buffer_mib, |mib| mib as usize);
        pipeline.is_gzipped = match s3["CompressionFormat"].as_str() {
            None | Some("UNCOMPRESSED") => false,
            Some("GZIP") => true,
            Some(other) => {
                return Err(format!("CompressionFormat {other} is not supported: expected UNCOMPRESSED or GZIP"));
            }
        };
        pipeline.naming.error_prefix = parsed(s3, "ErrorOutputPrefix")?.unwrap_or_default();
        pipeline.naming.time_zone = parsed(s3, "CustomTimeZone")?.unwrap_or_default();
        pipeline.naming.extension = parsed(s3, "FileExtension")?.filter(|extension: &String| !extension.is_empty());
        if kind.ends_with("S3") {
            pipeline.naming.prefix = parsed(s3, "Prefix")?.unwrap_or_default();
            if destination["S3BackupMode"] == "Enabled" {
                let backup = &destination["S3BackupConfiguration"];
                if backup["BucketARN"] != s3["BucketARN"] {
                    return Err("the backup must be in the destination's bucket".into());
                }
                pipeline.naming.backup_prefix = Some(parsed(backup, "Prefix")?.unwrap_or_default());
            }
        } else {
            let keeps_all = destination["S3BackupMode"].as_str().is_some_and(|mode| mode.starts_with("All"));
            pipeline.naming.backup_prefix = keeps_all.then_some(parsed(s3, "Prefix")?.unwrap_or_default());
            pipeline.send = Some(self.service(kind, destination)?);
        }
        self.add_processors(&mut pipeline, &destination["ProcessingConfiguration"])?;

        let name = required(request, "DeliveryStreamName")?.into();
        let spec = Spec {
            name,
            topic: topic.into(),
            start: Start::Earliest,
            is_created: true,
            work: Work::Buffered(Box::new(pipeline)),
        };
        spec.check().map(|()| spec)
    }

    fn bucket(&self, arn: &str) -> Outcome<ObjectsConfig> {
        let is_name = |name: &&str| {
            name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
                && name.len() <= 63
                && crate::topics::check_name(name).is_ok()
        };
        let name = arn
            .split_once(":s3:::")
            .map(|(_, name)| name)
            .filter(is_name)
            .ok_or("BucketARN is not of the form arn:aws:s3:::BUCKET")?;
        let in_folder = || {
            Some(ObjectsConfig {
                location: Location::Folder(self.folder.as_ref()?.join(name)),
                region: None,
                endpoint: None,
            })
        };
        self.buckets.get(name).cloned().or_else(in_folder).ok_or_else(|| {
            format!("the config does not allow bucket '{name}': name it under firehose.buckets, or set firehose.folder")
        })
    }

    fn url(&self, text: &str) -> Outcome<Url> {
        let url = parse_url(text)?;
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        match self.hosts.iter().any(|allowed| {
            allowed.eq_ignore_ascii_case(&with_port) || url.port().is_none() && allowed.eq_ignore_ascii_case(host)
        }) {
            true => Ok(url),
            false => Err(format!("the config does not allow {with_port}: name it under firehose.hosts")),
        }
    }

    fn service(&self, kind: &str, destination: &Value) -> Outcome<Service> {
        let endpoint = &destination["EndpointConfiguration"];
        let (protocol, url, token) = match kind {
            "HttpEndpoint" => (Protocol::Http, required(endpoint, "Url")?, endpoint["AccessKey"].as_str()),
            "Splunk" => {
                let protocol =
                    if destination["HECEndpointType"] == "Raw" { Protocol::SplunkRaw } else { Protocol::Splunk };
                (protocol, required(destination, "HECEndpoint")?, destination["HECToken"].as_str())
            }
            _ => (Protocol::Opensearch, required(destination, "ClusterEndpoint")?, None),
        };
        let rotation = match destination["IndexRotationPeriod"].as_str().unwrap_or("OneDay") {
            "NoRotation" => "",
            "OneHour" => "-!{timestamp:yyyy-MM-dd-HH}",
            "OneDay" => "-!{timestamp:yyyy-MM-dd}",
            "OneWeek" => "-!{timestamp:YYYY-'w'ww}",
            "OneMonth" => "-!{timestamp:yyyy-MM}",
            other => return Err(format!("IndexRotationPeriod {other} is unknown")),
        };
        Ok(Service {
            protocol,
            url: self.url(url)?,
            user: None,
            token: token.map(|token| SecretSource::Given(Secret::new(token))),
            index: destination["IndexName"].as_str().map(|index| [index, rotation].concat().parse()).transpose()?,
            patience: destination["RetryOptions"]["DurationInSeconds"].as_u64().map(Duration::from_secs),
        })
    }

    fn add_processors(&self, pipeline: &mut Pipeline, processing: &Value) -> Outcome {
        for processor in
            processing["Processors"].as_array().into_iter().flatten().filter(|_| processing["Enabled"] == true)
        {
            let parameter = |name: &str| {
                let found = processor["Parameters"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|parameter| parameter["ParameterName"] == name);
                found
                    .and_then(|parameter| parameter["ParameterValue"].as_str())
                    .ok_or_else(|| format!("the parameter {name} is missing"))
            };
            match required(processor, "Type")? {
                "AppendDelimiterToRecord" => pipeline.ends_lines = true,
                "Lambda" => {
                    let name = parameter("LambdaArn")?.split(':').nth(6).unwrap_or_default();
                    let unknown = || {
                        format!("the config does not allow function '{name}': give its URL under firehose.functions")
                    };
                    pipeline.transform = Some(self.functions.get(name).ok_or_else(unknown)?.clone());
                }
                "MetadataExtraction" => {
                    for member in parameter("MetadataExtractionQuery")?.trim().trim_matches(['{', '}']).split(',') {
                        let (name, path) = member
                            .split_once(':')
                            .ok_or("MetadataExtractionQuery is not of the form {name: .path, ...}")?;
                        pipeline.partition_keys.insert(name.trim().trim_matches('"').into(), path.parse()?);
                    }
                }
                other => return Err(format!("the processor {other} is not supported")),
            }
        }
        Ok(())
    }
}

/// Settings that would change what is delivered, or who can read it, are never just ignored.
fn refuse_unsupported(request: &Value, destination: &Value) -> Outcome {
    let is_on = |setting: &Value| setting.is_object() && setting["Enabled"] != false;
    let is_encrypted = [destination, &destination["S3Configuration"], &destination["S3BackupConfiguration"]]
        .iter()
        .any(|s3| s3["EncryptionConfiguration"]["KMSEncryptionConfig"].is_object());
    let attributes = destination["RequestConfiguration"]["CommonAttributes"].as_array();
    super::spec::first_flaw([
        (
            is_on(&destination["DataFormatConversionConfiguration"]),
            "there is no Glue to take a schema from: declare the delivery in the config, with `convert`",
        ),
        (
            is_encrypted || request["DeliveryStreamEncryptionConfigurationInput"].is_object(),
            "encryption is not supported",
        ),
        (is_on(&destination["SecretsManagerConfiguration"]), "Secrets Manager is not supported"),
        (attributes.is_some_and(|attributes| !attributes.is_empty()), "CommonAttributes are not supported"),
    ])
}

fn required<'a>(object: &'a Value, member: &str) -> Outcome<&'a str> {
    object[member].as_str().ok_or_else(|| format!("{member} is missing"))
}

fn parsed<T: FromStr<Err: std::fmt::Display>>(object: &Value, member: &str) -> Outcome<Option<T>> {
    object[member].as_str().map(str::parse).transpose().map_err(|error| format!("{member}: {error}"))
}

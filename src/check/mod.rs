//! Finds out what a config would do, and what would stop it, without changing anything.

mod catch_up;
mod policy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;

use self::policy::{Needs, Ownership, Target};
use crate::aws::dynamodb::DynamoDb;
use crate::aws::kinesis::{Facts, Kinesis};
use crate::aws::probes::{Probes, Verdict};
use crate::aws::{self};
use crate::backend::kinesis::{Saved, inspect, is_archived};
use crate::clock::Clock;
use crate::config::{BackendConfig, Config, KinesisConfig, StateConfig};
use crate::error::{Error, Result};
use crate::format::{Format, Packing};
use crate::net::Listener;
use crate::objects::Objects;
use crate::state::State;
use crate::topics::settings::Settings;
use crate::topics::{Mapping, Mappings, Start};
use crate::types::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Grade {
    #[strum(serialize = "ok")]
    Fine,
    #[strum(serialize = "untested")]
    Untested,
    #[strum(serialize = "PROBLEM")]
    Problem,
}

#[derive(Default)]
pub struct Report {
    pub findings: Vec<(Grade, String)>,
    pub policy: Option<serde_json::Value>,
}

struct Inspection<'a> {
    config: &'a Config,
    backend: &'a KinesisConfig,
    mappings: Mappings,
    kinesis: Kinesis,
    clock: Clock,
    /// None if there is no table yet, or the state is local.
    state: Option<State>,
    needs: Needs,
    /// Of the streams that exist.
    arns: BTreeMap<String, String>,
    report: &'a mut Report,
}

impl Report {
    fn note<T>(&mut self, outcome: Result<T, impl ToString>, success: impl FnOnce(&T) -> Option<String>) -> Option<T> {
        match &outcome {
            Ok(value) => self.findings.extend(success(value).map(|text| (Grade::Fine, text))),
            Err(error) => self.findings.push((Grade::Problem, error.to_string())),
        }
        outcome.ok()
    }
}

pub async fn check(config: &Config) -> Report {
    let mut report = Report::default();
    report.note(config.access.check(), |()| {
        (!config.access.users.is_empty()).then(|| "every password can be read".into())
    });
    report.note(config.check_rehearsal(), |()| None);
    let addresses = config.kafka.iter().map(|listener| &listener.address).chain(&config.kinesis).chain([&config.http]);
    for address in addresses {
        report.note(Listener::resolve(address, config.may_be_public()).await, |_| None);
    }
    let region = match &config.backend {
        BackendConfig::Kinesis(backend) => {
            let Some(aws) = report
                .note(aws::load_config(backend.region.as_deref()).await, |_| Some("AWS credentials were found".into()))
            else {
                return report;
            };
            check_aws(config, backend, &aws, &mut report).await;
            backend.region.as_deref()
        }
        BackendConfig::Local => {
            report.findings.extend(
                config
                    .mappings
                    .iter()
                    .map(|mapping| (Grade::Fine, format!("topic '{}' is kept on local disk", mapping.topic))),
            );
            None
        }
    };
    for objects in config.object_stores() {
        report.note(Objects::check(objects, region).await, |()| Some(format!("{} can be reached", objects.location)));
    }
    report
}

async fn check_aws(config: &Config, backend: &KinesisConfig, aws: &SdkConfig, report: &mut Report) {
    let clock = Clock::default();
    let kinesis = backend.client(aws, &clock);
    if report.note(kinesis.check_reachable().await, |()| None).is_none() {
        return;
    }
    let (mut state, mut has_table) = (None, true);
    if let StateConfig::DynamoDb { table, endpoint } = &backend.state {
        let (store, says) =
            (
                DynamoDb::new(aws, table, endpoint.as_deref()),
                |exists| if exists { "exists" } else { "would be created" },
            );
        let exists =
            report.note(store.exists().await, |&exists| Some(format!("the state table '{table}' {}", says(exists))));
        (state, has_table) = ((exists == Some(true)).then(|| State::new(Arc::new(store))), exists != Some(false));
    }
    let (mappings, needs) = (Mappings(config.mappings.clone()), policy::of_the_rest(config, backend, has_table));
    let mut inspection =
        Inspection { config, backend, mappings, kinesis, clock, state, needs, arns: BTreeMap::new(), report };
    for mapping in &config.mappings {
        inspection.look_at_mapping(mapping).await;
    }
    inspection.try_permissions(&Probes::new(aws, backend.endpoint.as_deref())).await;
    let account = inspection.arns.values().find_map(|arn| arn.split(':').nth(4)).unwrap_or("*");
    let kms_keys = config.mappings.iter().filter_map(|mapping| mapping.kms_key.as_deref()).collect();
    let policy =
        policy::document(&inspection.needs, aws.region().map_or("*", |region| region.as_ref()), account, &kms_keys);
    report.policy = Some(policy);
}

impl Inspection<'_> {
    async fn look_at_mapping(&mut self, mapping: &Mapping) {
        let (mut topics, stream) = (vec![mapping.topic.clone()], self.mappings.stream_for(&mapping.topic));
        if mapping.is_pattern() {
            let streams = self.report.note(self.kinesis.list_streams().await, |_| None).unwrap_or_default();
            topics = streams.iter().filter_map(|stream| self.mappings.topic_for(stream)).collect();
            topics.retain(|topic| self.mappings.find(topic) == Some(mapping));
            self.report.findings.push((
                Grade::Fine,
                format!(
                    "pattern '{}' matches {} streams now, and clients may create more",
                    mapping.topic,
                    topics.len()
                ),
            ));
        }
        let mut ownership = if mapping.is_pattern() { Ownership::ToBeCreated } else { Ownership::Adopted };
        for topic in topics {
            let outcome =
                self.look_at_topic(&topic, mapping).await.map_err(|error| format!("topic '{topic}': {error}"));
            let found = self.report.note(outcome, |(_, fate)| Some(format!("topic '{topic}' {fate}")));
            ownership = found.filter(|_| !mapping.is_pattern()).map_or(ownership, |(ownership, _)| ownership);
        }
        self.needs.entry(Target::Stream(stream)).or_default().extend(policy::of_stream(
            mapping,
            ownership,
            self.backend,
        ));
    }

    async fn look_at_topic(&mut self, topic: &str, mapping: &Mapping) -> Result<(Ownership, String)> {
        let (stream, problem) =
            (self.kinesis.stream(&self.mappings.stream_for(topic)), |text: String| Err(Error::Failed(text)));
        let name = &stream.name;
        if is_archived(&Settings::new(mapping.config.clone())?) && self.config.archive.is_none() {
            return problem("it is compacted or kept over 365 days, which needs `archive`".into());
        }
        let saved = match &self.state {
            Some(state) => inspect(state, topic).await?,
            None => None,
        };
        let facts = stream.describe().await?;
        self.arns.extend(facts.as_ref().map(|facts| (name.clone(), facts.identity.arn.clone())));
        let format = match mapping.format {
            None if saved.as_ref().map_or(facts.is_some(), |saved| !saved.is_owned) => "read-only",
            None | Some(Format::Packed(Packing::Kpl)) => "in format kpl",
            Some(Format::Packed(Packing::Kafka)) => "in format kafka",
            Some(Format::Plain(_)) => "in format plain",
        };
        match (saved, facts) {
            (Some(saved), _) if saved.stream != *name => {
                problem(format!("its offsets belong to stream '{}', and the mapping names '{name}'", saved.stream))
            }
            (Some(saved), facts) if facts.as_ref().is_none_or(|facts| facts.identity != saved.identity) => {
                problem(format!("stream '{name}' has been deleted since it was numbered: delete the topic to reset it"))
            }
            (_, Some(facts)) if facts.ignores_hash_keys && format != "read-only" => {
                problem(format!("stream '{name}' has AUTO record distribution, and cannot be written"))
            }
            (saved, Some(facts)) => {
                let (shards, now) = (stream.list_shards().await?, self.clock.now());
                let open = shards.iter().filter(|shard| shard.is_open).count();
                let from = unread_since(saved.as_ref(), mapping.start, &facts, now).map_err(Error::Failed)?;
                let time = humantime::format_duration(Duration::from_secs(
                    catch_up::estimate(&stream, &shards, from, now).await?.as_secs() + 1,
                ));
                let (verb, partitions) =
                    saved.as_ref().map_or(("would adopt", mapping.partitions.unwrap_or(open as u32)), |saved| {
                        ("goes on with", saved.partitions)
                    });
                let ownership =
                    if saved.is_some_and(|saved| saved.is_owned) { Ownership::Owned } else { Ownership::Adopted };
                Ok((
                    ownership,
                    format!(
                        "{verb} stream '{name}', {format}: {partitions} partitions on {open} shards, caught up in about {time}"
                    ),
                ))
            }
            (_, None) => match mapping.partitions.or(mapping.shards) {
                Some(partitions) => Ok((
                    Ownership::ToBeCreated,
                    format!(
                        "would create stream '{name}', {format}: {partitions} partitions on {} shards",
                        mapping.shards.unwrap_or(partitions)
                    ),
                )),
                None => problem(format!("stream '{name}' does not exist: create it, or give the mapping `partitions`")),
            },
        }
    }

    async fn try_permissions(&mut self, probes: &Probes) {
        for (target, actions) in &self.needs {
            let (mut allowed, mut untested, mut subject) = (Vec::new(), Vec::new(), String::new());
            for &action in actions {
                let verdict;
                (subject, verdict) = match target {
                    Target::Account => ("the account".into(), probes.stream(action, "*", None).await),
                    Target::Stream(name) => {
                        let example = name.replace('*', "shardgate-check");
                        (
                            format!("stream '{name}'"),
                            probes.stream(action, &example, self.arns.get(name).map(String::as_str)).await,
                        )
                    }
                    Target::Table(name, region) => {
                        let own = self
                            .config
                            .kcl
                            .iter()
                            .find(|kcl| kcl.table == *name)
                            .and_then(|kcl| kcl.endpoint.as_deref());
                        (
                            format!("table '{name}'"),
                            probes.table(action, name, region.as_deref(), own.or(self.backend.state.endpoint())).await,
                        )
                    }
                    // Listing is tried when the store is opened.
                    Target::Bucket(_) => continue,
                    Target::Objects(bucket, prefix) => (format!("s3://{bucket}/{prefix}"), Verdict::Untested),
                };
                match verdict {
                    Verdict::Allowed => allowed.push(action),
                    Verdict::Untested => untested.push(action),
                    Verdict::Denied(cause) => self.report.findings.push((Grade::Problem, cause)),
                }
            }
            for (grade, actions) in [(Grade::Fine, allowed), (Grade::Untested, untested)]
                .into_iter()
                .filter(|(_, actions)| !actions.is_empty())
            {
                self.report.findings.push((grade, format!("{subject}: {}", actions.join(", "))));
            }
        }
    }
}

fn unread_since(saved: Option<&Saved>, start: Start, facts: &Facts, now: Timestamp) -> Result<Timestamp, String> {
    let oldest = now - facts.retention;
    match (saved.and_then(|saved| saved.read_up_to), start) {
        (Some(read_up_to), _) if read_up_to < oldest => {
            Err("the stream has gone unread for longer than its retention, so offsets will jump".into())
        }
        (Some(read_up_to), _) => Ok(read_up_to.min(now)),
        (None, Start::Earliest) => Ok(oldest),
        (None, Start::Latest) => Ok(now),
        (None, Start::At(time)) => Ok(time.clamp(oldest, now)),
    }
}

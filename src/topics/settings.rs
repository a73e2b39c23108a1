//! Topic configs, under Kafka's names. Only those that shardgate honours are accepted.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::log::Rolling;

/// The configs that were set on a topic, by name.
pub type Overrides = BTreeMap<String, String>;

pub const RETENTION_MS: &str = "retention.ms";

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    /// The broker config that reports the default.
    pub broker_name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Int { min: i32 },
    Long { min: i64 },
    Ratio,
    Boolean,
    Choice(&'static [&'static str]),
    List(&'static [&'static str]),
}

const UNLIMITED: &str = "9223372036854775807";

const fn define(name: &'static str, broker_name: &'static str, default: &'static str, kind: Kind) -> Definition {
    Definition { name, broker_name, default, kind }
}

#[rustfmt::skip]
pub const DEFINITIONS: &[Definition] = &[
    define("cleanup.policy", "log.cleanup.policy", "delete", Kind::List(&["compact", "delete"])),
    define("compression.type", "compression.type", "producer", Kind::Choice(&["producer"])),
    define("max.message.bytes", "message.max.bytes", "1048588", Kind::Int { min: 0 }),
    define("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", UNLIMITED, Kind::Long { min: 0 }),
    define("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", UNLIMITED, Kind::Long { min: 0 }),
    define("message.timestamp.type", "log.message.timestamp.type", "CreateTime", Kind::Choice(&["CreateTime", "LogAppendTime"])),
    define("retention.bytes", "log.retention.bytes", "-1", Kind::Long { min: i64::MIN }),
    define(RETENTION_MS, "log.retention.ms", "604800000", Kind::Long { min: -1 }),
    define("segment.bytes", "log.segment.bytes", "134217728", Kind::Int { min: 1 << 20 }),
    define("segment.ms", "log.roll.ms", "604800000", Kind::Long { min: 1 }),
    // These concern replicas. Any replication factor is accepted, so they are too.
    define("min.insync.replicas", "min.insync.replicas", "1", Kind::Int { min: 1 }),
    define("unclean.leader.election.enable", "unclean.leader.election.enable", "false", Kind::Boolean),
    define("delete.retention.ms", "log.cleaner.delete.retention.ms", "86400000", Kind::Long { min: 0 }),
    define("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", UNLIMITED, Kind::Long { min: 1 }),
    define("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", "0.5", Kind::Ratio),
    define("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", "0", Kind::Long { min: 0 }),
];

/// A topic's configs, checked and with the defaults filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub overrides: Overrides,
    pub retention: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub rolling: Rolling,
    pub max_message_bytes: usize,
    pub stamps_log_append_time: bool,
    pub max_timestamp_lag: Duration,
    pub max_timestamp_lead: Duration,
    pub compaction: Option<Compaction>,
    /// The cleanup policy includes `delete`. Without that there is no retention, and no DeleteRecords.
    pub deletes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Compaction {
    pub tombstone_retention: Duration,
    pub min_lag: Duration,
    pub max_lag: Duration,
    pub min_dirty_ratio: f64,
}

impl Settings {
    pub fn new(mut overrides: Overrides) -> Result<Self> {
        for (name, value) in &mut overrides {
            *value = Definition::named(name)?.check(value)?;
        }
        let text = |name: &str| Definition::named(name).map_or("", |definition| definition.value_in(&overrides));
        // Every number has been checked, so one that is not unsigned is the -1 that means "no limit".
        let number = |name: &str| text(name).parse::<u64>().ok();
        let duration = |name: &str| number(name).map(Duration::from_millis);
        let has_policy = |policy: &str| text("cleanup.policy").split(',').any(|named| named == policy);
        let compaction = Compaction {
            tombstone_retention: duration("delete.retention.ms").unwrap_or_default(),
            min_lag: duration("min.compaction.lag.ms").unwrap_or_default(),
            max_lag: duration("max.compaction.lag.ms").unwrap_or_default(),
            min_dirty_ratio: text("min.cleanable.dirty.ratio").parse().unwrap_or_default(),
        };
        let deletes = has_policy("delete");
        Ok(Self {
            compaction: has_policy("compact").then_some(compaction),
            deletes,
            retention: duration(RETENTION_MS).filter(|_| deletes),
            retention_bytes: number("retention.bytes").filter(|_| deletes),
            rolling: Rolling {
                bytes: number("segment.bytes").unwrap_or_default() as u32,
                age: duration("segment.ms").unwrap_or_default(),
            },
            max_message_bytes: number("max.message.bytes").unwrap_or_default() as usize,
            stamps_log_append_time: text("message.timestamp.type") == "LogAppendTime",
            max_timestamp_lag: duration("message.timestamp.before.max.ms").unwrap_or_default(),
            max_timestamp_lead: duration("message.timestamp.after.max.ms").unwrap_or_default(),
            overrides,
        })
    }

    /// How long a record may wait in a segment that still takes writes.
    pub fn max_open_time(&self) -> Duration {
        self.compaction.map_or(self.rolling.age, |compaction| compaction.max_lag.min(self.rolling.age))
    }
}

impl Definition {
    pub fn named(name: &str) -> Result<&'static Self> {
        let unknown =
            || Error::InvalidSetting(format!("topic config '{name}' is unknown, or not supported by shardgate"));
        DEFINITIONS.iter().find(|definition| definition.name == name).ok_or_else(unknown)
    }

    pub fn value_in<'a>(&self, overrides: &'a Overrides) -> &'a str {
        overrides.get(self.name).map_or(self.default, String::as_str)
    }

    /// Returns the value in its usual spelling.
    pub fn check(&self, value: &str) -> Result<String> {
        let text = value.trim();
        let choose = |choices: &[&'static str], text: &str| {
            choices.iter().copied().find(|c| c.eq_ignore_ascii_case(text.trim()))
        };
        let (checked, expected) = match self.kind {
            Kind::Int { min } => (
                text.parse::<i32>().ok().filter(|&number| number >= min).map(|number| number.to_string()),
                format!("a whole number from {min} to {}", i32::MAX),
            ),
            Kind::Long { min } => (
                text.parse::<i64>().ok().filter(|&number| number >= min).map(|number| number.to_string()),
                format!("a whole number from {}", min.max(-1)),
            ),
            Kind::Ratio => (
                text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).map(|_| text.to_owned()),
                "a number from 0 to 1".into(),
            ),
            Kind::Boolean => (choose(&["true", "false"], text).map(String::from), "true or false".into()),
            Kind::Choice(choices) => (choose(choices, text).map(String::from), choices.join(" or ")),
            Kind::List(choices) => (
                text.split(',').map(|item| choose(choices, item)).collect::<Option<Vec<_>>>().map(|all| all.join(",")),
                choices.join(" or "),
            ),
        };
        checked.ok_or_else(|| {
            Error::InvalidSetting(format!("'{value}' is not supported for {}: expected {expected}", self.name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(name: &str, value: &str) -> Result<Settings> {
        Settings::new(Overrides::from([(name.into(), value.into())]))
    }

    #[test]
    fn every_default_passes_its_own_check() {
        for definition in DEFINITIONS {
            assert_eq!(definition.check(definition.default).unwrap(), definition.default);
        }
    }

    #[test]
    fn minus_one_lifts_retention() {
        assert_eq!(settings(RETENTION_MS, "-1").unwrap().retention, None);
        assert_eq!(settings(RETENTION_MS, " 500 ").unwrap().retention, Some(Duration::from_millis(500)));
    }

    #[test]
    fn what_is_not_honoured_is_refused_by_name() {
        for (name, value) in [("preallocate", "true"), ("compression.type", "gzip"), (RETENTION_MS, "soon")] {
            assert!(settings(name, value).unwrap_err().to_string().contains(name));
        }
    }
}

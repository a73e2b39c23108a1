//! Which stream a topic maps to, and how records are written there.

use wildmatch::WildMatch;

use super::settings::Overrides;
use super::{MAX_PARTITIONS, check_name};
use crate::format::Format;
use crate::layout::HashKey;
use crate::types::Timestamp;

const PLACEHOLDER: &str = "{topic}";
pub const MAX_STREAM_NAME_CHARS: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mapping {
    /// A topic name, in which `*` matches any run of characters.
    pub topic: String,
    /// A stream name, in which `{topic}` stands for the topic's. By default they are the same.
    pub stream: Option<String>,
    pub partitions: Option<u32>,
    pub shards: Option<u32>,
    pub format: Option<Format>,
    /// Transactions are allowed although Kinesis readers will see aborted records.
    pub transactions: bool,
    /// Where the numbering of an adopted stream begins.
    pub start: Start,
    pub config: Overrides,
    /// Encrypts a stream that shardgate creates.
    pub kms_key: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    At(Timestamp),
}

impl Mapping {
    pub fn is_pattern(&self) -> bool {
        self.topic.contains('*')
    }

    /// Whether the topic is to be created at start-up if it is missing.
    pub fn gives_size(&self) -> bool {
        self.partitions.is_some() || self.shards.is_some()
    }

    pub fn check(&self) -> Result<(), String> {
        let example = self.topic.replace('*', "x");
        check_name(&example).map_err(|error| error.to_string().replace(&example, &self.topic))?;
        if let Some(stream) = &self.stream {
            let placeholders = stream.matches(PLACEHOLDER).count();
            if placeholders > 1 || self.is_pattern() && placeholders == 0 {
                return Err(format!("stream '{stream}' must hold {PLACEHOLDER} once, so that each topic has its own"));
            }
            check_stream_name(&self.stream_for(&example))?;
        }
        for (key, count) in [("partitions", self.partitions), ("shards", self.shards)] {
            if count.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
                return Err(format!("{key} must be from 1 to {MAX_PARTITIONS}"));
            }
        }
        Ok(())
    }

    fn stream_for(&self, topic: &str) -> String {
        match &self.stream {
            Some(stream) if !stream.contains(PLACEHOLDER) => stream.clone(),
            stream => shortened(stream.as_deref().unwrap_or(PLACEHOLDER).replace(PLACEHOLDER, topic)),
        }
    }

    /// The only topic that this mapping could send to `stream`.
    fn topic_for<'a>(&'a self, stream: &'a str) -> Option<&'a str> {
        match self.stream.as_deref().unwrap_or(PLACEHOLDER).split_once(PLACEHOLDER) {
            Some((prefix, suffix)) => stream.strip_prefix(prefix)?.strip_suffix(suffix),
            None => Some(&self.topic),
        }
    }
}

/// A topic takes the mapping that names it exactly, or else the first pattern that matches.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mappings(pub Vec<Mapping>);

impl Mappings {
    pub fn exact(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter().filter(|mapping| !mapping.is_pattern())
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter().filter(|mapping| mapping.is_pattern())
    }

    pub fn find(&self, topic: &str) -> Option<&Mapping> {
        let exact = self.exact().find(|mapping| mapping.topic == topic);
        exact.or_else(|| self.patterns().find(|mapping| WildMatch::new(&mapping.topic).matches(topic)))
    }

    pub fn stream_for(&self, topic: &str) -> String {
        self.find(topic).map_or_else(|| shortened(topic.into()), |mapping| mapping.stream_for(topic))
    }

    /// The topic that a mapping gives to `stream`, if any does.
    pub fn topic_for(&self, stream: &str) -> Option<String> {
        let mut candidates = self.exact().chain(self.patterns()).filter_map(|mapping| mapping.topic_for(stream));
        let leads_back = |topic: &&str| {
            check_name(topic).is_ok() && self.find(topic).is_some_and(|mapping| mapping.stream_for(topic) == stream)
        };
        candidates.find(leads_back).map(String::from)
    }
}

/// A name that is too long for a stream keeps its beginning, and ends in the MD5 of the whole.
fn shortened(name: String) -> String {
    match name.get(..MAX_STREAM_NAME_CHARS - 33).filter(|_| name.len() > MAX_STREAM_NAME_CHARS) {
        Some(beginning) => format!("{beginning}-{:032x}", HashKey::of(name.as_bytes()).0),
        None => name,
    }
}

pub fn check_stream_name(name: &str) -> Result<(), String> {
    if (1..=MAX_STREAM_NAME_CHARS).contains(&name.len()) && name.bytes().all(super::is_name_byte) {
        return Ok(());
    }
    Err(format!(
        "'{name}' is not a stream name: those have 1 to {MAX_STREAM_NAME_CHARS} letters, digits, '.', '_' or '-'"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mappings(pairs: &[(&str, Option<&str>)]) -> Mappings {
        let mapping = |&(topic, stream): &(&str, Option<&str>)| Mapping {
            topic: topic.into(),
            stream: stream.map(String::from),
            ..Mapping::default()
        };
        Mappings(pairs.iter().map(mapping).collect())
    }

    #[test]
    fn an_exact_name_wins_over_an_earlier_pattern_in_both_directions() {
        let mappings = mappings(&[("logs.*", Some("prod-{topic}")), ("logs.audit", Some("vault")), ("raw*", None)]);
        assert_eq!(
            ["logs.web", "logs.audit", "other"].map(|t| mappings.stream_for(t)),
            ["prod-logs.web", "vault", "other"]
        );
        let topics = ["prod-logs.web", "vault", "raw-1", "prod-logs.audit", "prod-logsX", "other"]
            .map(|s| mappings.topic_for(s));
        let expected = [Some("logs.web"), Some("logs.audit"), Some("raw-1"), None, None, None];
        assert_eq!(topics.each_ref().map(Option::as_deref), expected);
    }
}

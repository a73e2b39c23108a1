//! Gathers records until they are written or sent together. No I/O and no clock.

use std::collections::BTreeMap;

use serde_json::Value;

use super::naming::Role;
use super::record::{Cause, Failure, Record};
use super::transform::{ERROR_TYPE, Fate};
use super::{Pipeline, keys};
use crate::types::Timestamp;

/// Firehose's limit of active partitions. The next one begins another buffer.
const MAX_PREFIXES: usize = 500;

#[derive(Default)]
pub struct Buffer {
    /// By the values of the prefix's partition keys.
    pub data: BTreeMap<Vec<String>, Vec<Record>>,
    pub failures: Vec<Failure>,
    pub backup: Vec<Record>,
    pub dropped: usize,
    pub oldest: Option<Timestamp>,
    weight: usize,
}

impl Buffer {
    pub fn is_full(&self, pipeline: &Pipeline) -> bool {
        self.weight >= pipeline.buffer_mib << 20 || self.data.len() >= MAX_PREFIXES
    }

    /// `fate` is what the transformation made of the record, if there is one.
    pub fn push(&mut self, pipeline: &Pipeline, mut record: Record, fate: Option<Fate>) {
        self.oldest = Some(self.oldest.map_or(record.arrival, |oldest| oldest.min(record.arrival)));
        self.weight += record.weight;
        self.backup.extend(pipeline.naming.backup_prefix.as_ref().map(|_| record.clone()));
        let given = match fate {
            None => Value::Null,
            Some(Fate::Kept(data, given)) => {
                self.weight += data.len().saturating_sub(record.weight);
                record.data = data;
                given
            }
            Some(Fate::Dropped) => return self.dropped += 1,
            Some(Fate::Failed(cause)) => return self.failures.push(Failure { record, cause }),
        };
        let is_usable = |values: Vec<String>| match values.is_empty() || self.data.contains_key(&values) {
            true => Ok(values),
            false => pipeline.naming.check_role(&Role::Data(values.clone())).map(|()| values),
        };
        match keys::values(pipeline.naming.prefix.keys(), &pipeline.partition_keys, &record.data, &given)
            .and_then(is_usable)
        {
            Ok(values) => self.data.entry(values).or_default().push(record),
            Err(why) => self.failures.push(Failure {
                record,
                cause: Cause::new(ERROR_TYPE, "DynamicPartitioning.MetadataExtractionFailed", why),
            }),
        }
    }
}

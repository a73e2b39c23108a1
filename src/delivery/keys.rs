//! Partition keys that are picked out of a JSON record.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;

use super::template::KeyName;

/// A path as jq writes one, such as `.customer.id` or `.items[0].kind`, held as a JSON pointer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyPath(String);

impl FromStr for KeyPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pointer = text.trim().replace(['.', '['], "/").replace(']', "");
        let is_step = |step: &str| {
            !step.is_empty() && step.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
        };
        match !text.contains('/') && pointer.strip_prefix('/').is_some_and(|steps| steps.split('/').all(is_step)) {
            true => Ok(Self(pointer)),
            false => {
                Err(format!("expected a path such as .customer.id, not '{text}': the rest of jq is not supported"))
            }
        }
    }
}

/// The value of each key in `wanted`. `given` is what the transformation said of the record.
pub(super) fn values<'a>(
    wanted: impl Iterator<Item = &'a KeyName>,
    paths: &BTreeMap<String, KeyPath>,
    data: &[u8],
    given: &Value,
) -> Result<Vec<String>, String> {
    let mut document = None;
    let value_of = |KeyName { name, is_from_function }: &KeyName| {
        let found = match is_from_function {
            true => given.get(name),
            false => document
                .get_or_insert_with(|| serde_json::from_slice::<Value>(data))
                .as_ref()
                .map_err(|error| format!("the record is not JSON: {error}"))?
                .pointer(&paths[name].0),
        };
        match found {
            Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => Ok(value.to_string()),
            _ => Err(format!("the partition key '{name}' is missing, empty, or not a single value")),
        }
    };
    wanted.map(value_of).collect()
}

//! The strings that clients hand back: shard iterators and paging tokens.

use std::time::Duration;

use base64::Engine;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::exception::{Exception, Kind, Outcome};
use super::validate;
use super::wire::BASE64;
use crate::backend::local::Cursor;
use crate::stored;
use crate::types::{ShardId, Timestamp, TopicId};

/// Iterators and paging tokens both last this long.
pub const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ShardIterator {
    pub topic: TopicId,
    pub shard: ShardId,
    pub cursor: Cursor,
}

pub fn seal(contents: &impl Serialize, now: Timestamp) -> String {
    BASE64.encode(stored::encode(&(now, contents)))
}

pub fn open_iterator(text: &str, now: Timestamp) -> Outcome<ShardIterator> {
    validate::length("shardIterator", text.len(), 1..=512)?;
    open(text, now, "ShardIterator", Kind::ExpiredIteratorException)
}

pub fn open_next_token<T: DeserializeOwned>(text: &str, now: Timestamp) -> Outcome<T> {
    open(text, now, "NextToken", Kind::ExpiredNextTokenException)
}

fn open<T: DeserializeOwned>(text: &str, now: Timestamp, member: &str, expired: Kind) -> Outcome<T> {
    let opened = BASE64.decode(text).ok().and_then(|bytes| stored::decode::<(Timestamp, T)>(&bytes).ok());
    let (issued, contents) = opened.ok_or_else(|| Exception::invalid(format!("Invalid {member}.")))?;
    match now.since(issued) > LIFETIME {
        true => Err(Exception::new(
            expired,
            format!("The {member} has expired: it is valid for {} seconds.", LIFETIME.as_secs()),
        )),
        false => Ok(contents),
    }
}

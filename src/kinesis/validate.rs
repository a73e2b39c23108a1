//! The constraints of AWS's service model. The first that fails is reported, in AWS's form.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::exception::{Exception, Kind, Outcome};
use crate::backend::local::Tags;
use crate::layout::HashKey;
use crate::topics::check_stream_name;

pub const MAX_TAGS: usize = 50;

pub fn violation(member: &str, value: impl Display, constraint: impl Display) -> Exception {
    let value: String = value.to_string().chars().take(300).collect();
    let message = format!(
        "1 validation error detected: Value {value} at '{member}' failed to satisfy constraint: Member must {constraint}"
    );
    Exception::new(Kind::ValidationException, message)
}

pub fn required<T>(member: &str, value: Option<T>) -> Outcome<T> {
    value.ok_or_else(|| violation(member, "null", "not be null"))
}

pub fn number(member: &str, value: i64, allowed: RangeInclusive<u32>) -> Outcome<u32> {
    bounded(member, value, allowed, "value", format_args!("'{value}'"))
}

pub fn length(member: &str, length: usize, allowed: RangeInclusive<u32>) -> Outcome<()> {
    bounded(member, length as i64, allowed, "length", format_args!("of length {length}")).map(drop)
}

/// A limit on a page. More than `page` may be asked for, and is not given.
pub fn page_size(member: &str, value: Option<i64>, page: u32) -> Outcome<usize> {
    Ok(value.map_or(Ok(page), |value| number(member, value, 1..=10_000))?.min(page) as usize)
}

/// The name of a stream, a consumer or a shard.
pub fn name<'a>(member: &str, value: &'a str) -> Outcome<&'a str> {
    length(member, value.chars().count(), 1..=128)?;
    check_stream_name(value).map(|()| value).map_err(|_| pattern(member, value, "[a-zA-Z0-9_.-]+"))
}

pub fn choice<T: FromStr + strum::VariantNames>(member: &str, value: Option<&str>) -> Outcome<T> {
    let value = required(member, value)?;
    value.parse().map_err(|_| {
        violation(
            member,
            format_args!("'{value}'"),
            format_args!("satisfy enum value set: [{}]", T::VARIANTS.join(", ")),
        )
    })
}

pub fn decimal<'a>(member: &str, value: &'a str, max_digits: usize) -> Outcome<&'a str> {
    let is_canonical = value == "0" || !value.starts_with('0');
    match (1..=max_digits).contains(&value.len()) && is_canonical && value.bytes().all(|byte| byte.is_ascii_digit()) {
        true => Ok(value),
        false => Err(pattern(member, value, &format!("0|([1-9]\\d{{0,{}}})", max_digits - 1))),
    }
}

pub fn hash_key(member: &str, value: &str) -> Outcome<HashKey> {
    let too_large =
        |_| Exception::invalid(format!("Invalid {member}. It must be in the range [0, 2^128-1], and was {value}."));
    decimal(member, value, 39)?.parse().map(HashKey).map_err(too_large)
}

/// Adds `new` to `tags`, or leaves them alone if that would break a rule.
pub fn add_tags(tags: &mut Tags, new: Tags) -> Outcome<()> {
    length("tags", new.len(), 1..=200)?;
    for (key, value) in &new {
        length("tags.key", key.chars().count(), 1..=128)?;
        length("tags.value", value.chars().count(), 0..=256)?;
        let is_allowed = |c: char| c.is_alphanumeric() || c.is_whitespace() || "_./=+-%@:".contains(c);
        if key.to_lowercase().starts_with("aws:") || !key.chars().chain(value.chars()).all(is_allowed) {
            return Err(Exception::invalid(format!(
                "Tag {key} is invalid: tags may hold letters, digits, white space and _ . / = + - % @ : and keys may not start with aws:"
            )));
        }
    }
    if tags.len() + new.keys().filter(|key| !tags.contains_key(*key)).count() > MAX_TAGS {
        return Err(Exception::invalid(format!("A resource may have at most {MAX_TAGS} tags.")));
    }
    tags.extend(new);
    Ok(())
}

pub fn remove_tags(tags: &mut Tags, keys: Option<Vec<String>>) -> Outcome<()> {
    let keys = required("tagKeys", keys)?;
    length("tagKeys", keys.len(), 1..=MAX_TAGS as u32)?;
    tags.retain(|key, _| !keys.contains(key));
    Ok(())
}

pub fn pattern(member: &str, value: &str, pattern: &str) -> Exception {
    violation(member, format_args!("'{value}'"), format_args!("satisfy regular expression pattern: {pattern}"))
}

fn bounded(member: &str, value: i64, allowed: RangeInclusive<u32>, what: &str, shown: impl Display) -> Outcome<u32> {
    match u32::try_from(value) {
        Ok(value) if allowed.contains(&value) => Ok(value),
        _ if value < i64::from(*allowed.start()) => {
            Err(violation(member, shown, format_args!("have {what} greater than or equal to {}", allowed.start())))
        }
        _ => Err(violation(member, shown, format_args!("have {what} less than or equal to {}", allowed.end()))),
    }
}

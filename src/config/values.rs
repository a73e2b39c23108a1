//! The single values of the config file, each with an error that says what was expected.

use std::str::FromStr;
use std::time::Duration;

use aws_smithy_types::date_time::{DateTime, Format};

use super::yaml::Parsed;
use crate::topics::{MAX_PARTITIONS, Start};
use crate::types::Timestamp;

#[derive(Debug, Clone, Copy)]
pub(super) struct Count(pub(super) u32);

#[derive(Debug, Clone)]
pub(super) struct Endpoint(pub(super) String);

#[derive(Debug, Clone, Copy)]
pub(super) struct Boolean(pub(super) bool);

#[derive(Debug, Clone, Copy)]
pub(super) struct Interval(pub(super) Duration);

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
        count.map(Self).ok_or_else(|| format!("expected a whole number from 1 to {MAX_PARTITIONS}, not '{text}'"))
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri =
            text.trim().parse::<hyper::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        uri.map(|uri| Self(uri.to_string()))
            .ok_or_else(|| format!("expected a URL such as http://127.0.0.1:4567, not '{text}'"))
    }
}

impl FromStr for Boolean {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("expected true or false, not '{text}'")),
        }
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let interval = humantime::parse_duration(&text.trim().to_lowercase());
        interval.map(Self).map_err(|_| format!("expected a time with its unit, such as 30s or 5m, not '{text}'"))
    }
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_uppercase().as_str() {
            "EARLIEST" => Ok(Self::Earliest),
            "LATEST" => Ok(Self::Latest),
            time => {
                let time =
                    DateTime::from_str(time, Format::DateTimeWithOffset).ok().and_then(|time| time.to_millis().ok());
                let expected =
                    || format!("expected earliest, latest or a time such as 2027-01-31T09:00:00Z, not '{text}'");
                time.map(|time| Self::At(Timestamp(time))).ok_or_else(expected)
            }
        }
    }
}

pub(super) type Flag = Parsed<Boolean>;

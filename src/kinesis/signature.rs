//! Signature version 4. The access key is a user's name, and the secret key that user's password.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;

use crate::access::Caller;
use crate::error::Result;
use crate::secret::Secret;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// As at AWS. It bounds how long a request that was overheard can be repeated.
const MAX_SKEW: Duration = Duration::from_mins(5);
/// Over HTTP/2, the JavaScript SDK signs the second in place of the first.
const HOST_NAMES: [&str; 2] = ["host", ":authority"];

pub struct Signature<'a> {
    pub access_key: &'a str,
    pub region: &'a str,
    service: &'a str,
    /// The date, the region, the service and a fixed word.
    scope: &'a str,
    signed_headers: &'a str,
    value: &'a str,
}

impl<'a> Signature<'a> {
    pub fn of(headers: &'a HeaderMap) -> Option<Self> {
        let fields = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(ALGORITHM)?;
        let field = |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let credential = field("Credential=")?;
        let mut parts = credential.rsplitn(5, '/');
        let (service, region, access_key) = (parts.nth(1)?, parts.next()?, parts.nth(1)?);
        let is_region =
            (1..=32).contains(&region.len()) && region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        let (signed_headers, value) =
            (field("SignedHeaders=").unwrap_or_default(), field("Signature=").unwrap_or_default());
        is_region.then(|| Self {
            access_key,
            region,
            service,
            scope: &credential[access_key.len() + 1..],
            signed_headers,
            value,
        })
    }

    /// Logs the caller in as the user who signed.
    pub fn verify(&self, head: &Parts, body: &[u8], caller: &mut Caller) -> Result<()> {
        let stamp = head.headers.get("x-amz-date").and_then(|stamp| stamp.to_str().ok()).unwrap_or_default();
        let is_recent = |time: &SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) <= MAX_SKEW;
        let Some(time) = parse_stamp(stamp).filter(is_recent) else {
            return Err(caller
                .refuse("log in", "Signature expired: X-Amz-Date is over 5 minutes from the server's time".into()));
        };
        let is_signed = |name: &str| self.signed_headers.split(';').any(|signed| signed == name);
        if !is_signed("x-amz-target") || !HOST_NAMES.into_iter().any(is_signed) {
            return Err(caller.refuse("log in", "the signature must cover Host and X-Amz-Target".into()));
        }
        let to_sign = format!("{ALGORITHM}\n{stamp}\n{}\n{}", self.scope, hashed(&self.canonical_request(head, body)));
        caller.log_in(self.access_key, |password| {
            let key = generate_signing_key(password.expose(), time, self.region, self.service);
            (Secret::new(&calculate_signature(key, to_sign.as_bytes())) == Secret::new(self.value)).then_some(())
        })
    }

    /// Every action is a POST with no query, so the path needs no normalising.
    fn canonical_request(&self, head: &Parts, body: &[u8]) -> Vec<u8> {
        let mut request =
            format!("{}\n{}\n{}\n", head.method, head.uri.path(), head.uri.query().unwrap_or_default()).into_bytes();
        let mut seen = HashSet::new();
        for name in self.signed_headers.split(';').filter(|&name| seen.insert(name)) {
            let words = |value: &HeaderValue| {
                value
                    .as_bytes()
                    .split(u8::is_ascii_whitespace)
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .join(&b' ')
            };
            let mut values: Vec<Vec<u8>> = head.headers.get_all(name).iter().map(words).collect();
            // HTTP/2 carries the host outside the headers.
            if values.is_empty() && HOST_NAMES.contains(&name) {
                values.extend(head.uri.authority().map(|host| host.as_str().into()));
            }
            request.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
        }
        request.extend(format!("\n{}\n{}", self.signed_headers, hashed(body)).bytes());
        request
    }
}

fn hashed(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Reads the form `20270131T090000Z`.
pub fn parse_stamp(stamp: &str) -> Option<SystemTime> {
    let [year, month, day_and_hour, minute, rest] = [0..4, 4..6, 6..11, 11..13, 13..16].map(|range| stamp.get(range));
    humantime::parse_rfc3339(&format!("{}-{}-{}:{}:{}", year?, month?, day_and_hour?, minute?, rest?)).ok()
}

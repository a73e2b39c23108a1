//! The audit log: one line of JSON for each change and each refusal.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use crate::error::{AtPath, Result};

/// Anyone can cause a refusal, so past this many in a second they are only counted.
const REFUSALS_PER_SECOND: u32 = 200;
const MAX_TEXT_CHARS: usize = 1000;

#[derive(Default)]
pub(super) struct Audit(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    file: Option<File>,
    /// The second in which refusals are being counted, and their count.
    refusals: (u64, u32),
    left_out: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Done,
    Failed,
    Refused,
}

pub(super) struct Event<'a> {
    pub(super) protocol: &'static str,
    pub(super) peer: Option<SocketAddr>,
    pub(super) user: &'a str,
    pub(super) action: &'a str,
    pub(super) outcome: Outcome,
    pub(super) detail: String,
}

impl Audit {
    pub(super) fn open(path: Option<&Path>) -> Result<Option<File>> {
        path.map(|path| File::options().append(true).create(true).mode(0o600).open(path).at(path)).transpose()
    }

    /// Without a file, the lines go to the log.
    pub(super) fn write_to(&self, file: Option<File>) {
        self.0.lock().file = file;
    }

    pub(super) fn record(&self, Event { protocol, peer, user, action, outcome, detail }: Event<'_>) {
        let (mut inner, now) = (self.0.lock(), SystemTime::now());
        if outcome == Outcome::Refused {
            let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            inner.refusals = (second, if inner.refusals.0 == second { inner.refusals.1 + 1 } else { 1 });
            if inner.refusals.1 > REFUSALS_PER_SECOND {
                return inner.left_out += 1;
            }
        }
        let [user, action, detail] =
            [user, action, &detail].map(|text| text.chars().take(MAX_TEXT_CHARS).collect::<String>());
        let time = humantime::format_rfc3339_millis(now).to_string();
        let mut line = json!({"time": time, "protocol": protocol, "peer": peer, "user": user, "action": action, "outcome": outcome, "detail": detail});
        if inner.left_out > 0 {
            line["refusals_left_out"] = std::mem::take(&mut inner.left_out).into();
        }
        match inner.file.as_mut().map(|file| file.write_all(format!("{line}\n").as_bytes())) {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::error!("cannot write to the audit log ({error}): {line}"),
            None => tracing::info!("audit: {line}"),
        }
    }
}

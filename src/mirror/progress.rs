//! How far a mirror has come, and how long it will take.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::{Mirror, Standing};

/// The time left is worked out from about this much of the past.
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize)]
pub struct Progress {
    pub topics: BTreeMap<String, TopicProgress>,
    pub groups: BTreeMap<String, Standing>,
    pub bytes_per_second: f64,
    /// None while the source grows as fast as it is copied.
    pub seconds_left: Option<f64>,
    pub expired_offsets: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct TopicProgress {
    /// Since this process started.
    pub copied_records: u64,
    pub copied_bytes: u64,
    pub remaining_offsets: i64,
    pub error: Option<String>,
}

/// Recent samples of the offsets that remain and the bytes that have been copied.
#[derive(Default)]
pub(super) struct Pace(VecDeque<(Instant, i64, u64)>);

impl Mirror {
    pub fn progress(&self) -> Progress {
        let topics = self.topic_progress();
        let (remaining, bytes) = totals(&topics);
        let (at, remained, earlier_bytes) =
            self.pace.lock().0.front().copied().unwrap_or((Instant::now(), remaining, bytes));
        let seconds = at.elapsed().as_secs_f64().max(0.001);
        Progress {
            topics,
            groups: self.standings.lock().clone(),
            bytes_per_second: bytes.saturating_sub(earlier_bytes) as f64 / seconds,
            seconds_left: (remaining == 0 || remained > remaining)
                .then(|| seconds * remaining as f64 / (remained - remaining).max(1) as f64),
            expired_offsets: self.expired_offsets.get(),
        }
    }

    pub(super) fn note_pace(&self) {
        let ((remaining, bytes), samples) = (totals(&self.topic_progress()), &mut self.pace.lock().0);
        // A sample from before a backlog was found would say that it is growing.
        samples.retain(|&(at, remained, _)| at.elapsed() < WINDOW && remained * 2 >= remaining);
        samples.push_back((Instant::now(), remaining, bytes));
    }

    fn topic_progress(&self) -> BTreeMap<String, TopicProgress> {
        let mut all = BTreeMap::new();
        for (name, topic) in self.topics.read().iter() {
            let lanes = topic.lanes.read();
            let progress = TopicProgress {
                copied_records: topic.copied_records.get(),
                copied_bytes: topic.copied_bytes.get(),
                remaining_offsets: lanes.iter().map(|lane| lane.remaining()).sum(),
                error: lanes
                    .iter()
                    .find_map(|lane| lane.trouble.get())
                    .or_else(|| topic.trouble.get())
                    .or_else(|| self.trouble.get())
                    .map(|error| error.to_string()),
            };
            all.insert(name.clone(), progress);
        }
        for (name, trouble) in self.obstacles.lock().iter() {
            all.entry(name.clone()).or_default().error = trouble.get().map(|error| error.to_string());
        }
        all
    }
}

fn totals(topics: &BTreeMap<String, TopicProgress>) -> (i64, u64) {
    (topics.values().map(|topic| topic.remaining_offsets).sum(), topics.values().map(|topic| topic.copied_bytes).sum())
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let records: u64 = self.topics.values().map(|topic| topic.copied_records).sum();
        write!(f, "{} topics, {records} records copied, {:.1} MB/s, ", self.topics.len(), self.bytes_per_second / 1e6)?;
        match (totals(&self.topics).0, self.seconds_left) {
            (0, _) => write!(f, "caught up")?,
            (remaining, None) => write!(f, "{remaining} offsets to go")?,
            (remaining, Some(seconds)) => write!(
                f,
                "{remaining} offsets to go, about {}",
                humantime::format_duration(Duration::from_secs(seconds.ceil() as u64))
            )?,
        }
        match self.topics.values().filter(|topic| topic.error.is_some()).count() {
            0 => Ok(()),
            failing => write!(f, ", {failing} topics failing"),
        }
    }
}

//! One consumer's lag on one partition, and the sums over several. No I/O and no clock.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checkpoints::ConsumerKind;
use crate::topics::Bounds;
use crate::types::{Offset, Timestamp};

/// The partition of a row that sums up several.
pub const ALL_PARTITIONS: &str = "all";

/// A value that is not known is None, and `unknown` says why. It is never shown as 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub consumer: Arc<str>,
    pub kind: ConsumerKind,
    pub topic: Arc<str>,
    /// A number, or without a gateway a shard id.
    pub partition: String,
    pub offset: Option<Offset>,
    pub lag_records: Option<i64>,
    /// Now minus the arrival time of the oldest unread record.
    pub age_seconds: Option<f64>,
    /// The time until that record expires. None if it never does.
    pub headroom_seconds: Option<f64>,
    pub expired_records: Option<i64>,
    pub unknown: Option<Unknown>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Unknown {
    NoCommit,
    /// The gateway has not reached the shard's tip.
    CatchingUp,
    /// The oldest unread record, or the lease table, has yet to be read.
    Reading,
    Unreachable,
}

impl Row {
    pub fn unknown(consumer: Arc<str>, kind: ConsumerKind, topic: Arc<str>, partition: String, why: Unknown) -> Self {
        let (offset, lag_records, age_seconds, headroom_seconds, expired_records) = Default::default();
        Self {
            consumer,
            kind,
            topic,
            partition,
            offset,
            lag_records,
            age_seconds,
            headroom_seconds,
            expired_records,
            unknown: Some(why),
        }
    }

    /// `passed_over` offsets ahead of the consumer hold no record for it. An open transaction is not lag yet.
    pub fn count(&mut self, position: Offset, bounds: Bounds, passed_over: i64) {
        let next = position.max(bounds.start);
        self.lag_records = Some((bounds.stable.0 - next.0 - passed_over).max(0));
        (self.expired_records, self.unknown) = (Some(next.0 - position.0), Some(Unknown::Reading));
    }

    /// `oldest_unread` is None for a consumer that has caught up.
    pub fn date(&mut self, oldest_unread: Option<Timestamp>, now: Timestamp, retention: Option<Duration>) {
        let age = oldest_unread.map_or(Duration::ZERO, |arrival| now.since(arrival));
        self.headroom_seconds = retention.map(|retention| retention.saturating_sub(age).as_secs_f64());
        (self.age_seconds, self.unknown) = (Some(age.as_secs_f64()), None);
    }

    pub fn is_of_same_consumer_and_topic(&self, other: &Self) -> bool {
        (&self.consumer, self.kind, &self.topic) == (&other.consumer, other.kind, &other.topic)
    }
}

/// One row for each consumer and topic: records add up, the worst time counts, and unknown values stay out.
pub fn roll_up(rows: &[Row]) -> Vec<Row> {
    let roll = |rows: &[Row]| Row {
        partition: ALL_PARTITIONS.into(),
        offset: None,
        lag_records: rows.iter().filter_map(|row| row.lag_records).reduce(i64::saturating_add),
        age_seconds: rows.iter().filter_map(|row| row.age_seconds).reduce(f64::max),
        headroom_seconds: rows.iter().filter_map(|row| row.headroom_seconds).reduce(f64::min),
        expired_records: rows.iter().filter_map(|row| row.expired_records).reduce(i64::saturating_add),
        unknown: rows.iter().find_map(|row| row.unknown),
        ..rows[0].clone()
    };
    rows.chunk_by(Row::is_of_same_consumer_and_topic).map(roll).collect()
}

/// One row for each consumer and topic, the furthest behind first.
pub fn rank(rows: &[Row]) -> Vec<Row> {
    let mut rows = roll_up(rows);
    sort_by_age(&mut rows);
    rows
}

/// The furthest behind first.
pub fn sort_by_age(rows: &mut [Row]) {
    rows.sort_by(|a, b| b.age_seconds.unwrap_or(0.0).total_cmp(&a.age_seconds.unwrap_or(0.0)));
}

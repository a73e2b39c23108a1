//! AWS's rate limits, as token buckets under the rehearsal's clock. A state machine without I/O.

use std::collections::HashMap;
use std::time::Duration;

use crate::types::{ShardId, Timestamp, TopicId};

const MIB: f64 = (1 << 20) as f64;
const DAY: Duration = Duration::from_hours(24);

/// An on-demand shard that takes more than 500 KB a second over this time is split after the delay.
const HEAT_WINDOW: Duration = Duration::from_secs(10);
const HOT_BYTES: usize = 500_000 * HEAT_WINDOW.as_secs() as usize;
const SPLIT_DELAY: Duration = Duration::from_mins(5);

/// How long a stream or consumer stays CREATING or UPDATING.
pub const TRANSITION: Duration = Duration::from_millis(500);

/// Past this many buckets, those that have refilled are forgotten.
const SWEEP_AT: usize = 100_000;

pub type ShardKey = (TopicId, ShardId);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Meter {
    WriteBytes(ShardKey),
    WriteRecords(ShardKey),
    ReadCalls(ShardKey),
    ReadBytes(ShardKey),
    Iterators(ShardKey),
    FanOutBytes(ShardKey, String),
    /// Without a stream, the limit is the account's.
    Calls(&'static str, Option<TopicId>),
}

#[derive(Debug, Default)]
pub struct Quotas {
    /// When each bucket will be full again, in milliseconds. A bucket holds one second's worth.
    full_at: HashMap<Meter, f64>,
    daily: HashMap<(&'static str, TopicId), Vec<Timestamp>>,
    heat: HashMap<ShardKey, Heat>,
    updated: HashMap<TopicId, Timestamp>,
}

#[derive(Debug)]
struct Heat {
    since: Timestamp,
    bytes: usize,
    split_at: Option<Timestamp>,
}

impl Quotas {
    pub fn write(&mut self, now: Timestamp, shard: ShardKey, bytes: usize) -> bool {
        let costs = [(Meter::WriteBytes(shard), bytes as f64 / MIB), (Meter::WriteRecords(shard), 0.001)];
        // A record above the per-second limit needs a full bucket, and leaves it in debt.
        let is_allowed = costs.iter().all(|(meter, seconds)| self.spent(now, meter) + seconds.min(1.0) <= 1.0 + 1e-6);
        if is_allowed {
            costs.into_iter().for_each(|(meter, seconds)| self.spend(now, meter, seconds));
        }
        is_allowed
    }

    /// A read is allowed unless earlier ones have left the shard in debt. Follow it with [`Self::charge_read`].
    pub fn read(&mut self, now: Timestamp, shard: ShardKey) -> bool {
        self.spent(now, &Meter::ReadBytes(shard)) < 1.0 && self.take(now, Meter::ReadCalls(shard), 5)
    }

    pub fn charge_read(&mut self, now: Timestamp, shard: ShardKey, bytes: usize) {
        self.spend(now, Meter::ReadBytes(shard), bytes as f64 / (2.0 * MIB));
    }

    pub fn iterator(&mut self, now: Timestamp, shard: ShardKey) -> bool {
        self.take(now, Meter::Iterators(shard), 5)
    }

    /// How long a subscription must pause after sending this much.
    pub fn charge_fan_out(&mut self, now: Timestamp, shard: ShardKey, consumer: &str, bytes: usize) -> Duration {
        let meter = Meter::FanOutBytes(shard, consumer.into());
        self.spend(now, meter.clone(), bytes as f64 / (2.0 * MIB));
        Duration::from_secs_f64((self.spent(now, &meter) - 1.0).max(0.0))
    }

    pub fn call(&mut self, now: Timestamp, action: &'static str, stream: Option<TopicId>, per_second: u32) -> bool {
        self.take(now, Meter::Calls(action, stream), per_second)
    }

    pub fn daily(&mut self, now: Timestamp, action: &'static str, stream: TopicId, per_day: usize) -> bool {
        let calls = self.daily.entry((action, stream)).or_default();
        calls.retain(|&time| now.since(time) < DAY);
        (calls.len() < per_day).then(|| calls.push(now)).is_some()
    }

    /// Counts a write to an on-demand shard. Returns true once, when it is time to split the shard.
    pub fn heat_up(&mut self, now: Timestamp, shard: ShardKey, bytes: usize) -> bool {
        let heat = self.heat.entry(shard).or_insert(Heat { since: now, bytes: 0, split_at: None });
        if now.since(heat.since) >= HEAT_WINDOW {
            (heat.since, heat.bytes) = (now, 0);
        }
        heat.bytes += bytes;
        if heat.bytes > HOT_BYTES {
            heat.split_at.get_or_insert(now + SPLIT_DELAY);
        }
        heat.split_at.is_some_and(|split_at| split_at <= now) && self.heat.remove(&shard).is_some()
    }

    pub fn note_update(&mut self, now: Timestamp, stream: TopicId) {
        self.updated.retain(|_, since| now.since(*since) < TRANSITION);
        self.updated.insert(stream, now);
    }

    pub fn is_updating(&self, now: Timestamp, stream: TopicId) -> bool {
        self.updated.get(&stream).is_some_and(|&since| now.since(since) < TRANSITION)
    }

    pub fn forget_stream(&mut self, stream: TopicId) {
        self.daily.retain(|&(_, id), _| id != stream);
        self.heat.retain(|&(id, _), _| id != stream);
    }

    fn take(&mut self, now: Timestamp, meter: Meter, per_second: u32) -> bool {
        let seconds = 1.0 / f64::from(per_second);
        (self.spent(now, &meter) + seconds <= 1.0 + 1e-6).then(|| self.spend(now, meter, seconds)).is_some()
    }

    /// How many seconds' worth the bucket lacks.
    fn spent(&self, now: Timestamp, meter: &Meter) -> f64 {
        self.full_at.get(meter).map_or(0.0, |full_at| (full_at - now.0 as f64).max(0.0) / 1000.0)
    }

    fn spend(&mut self, now: Timestamp, meter: Meter, seconds: f64) {
        if self.full_at.len() >= SWEEP_AT {
            self.full_at.retain(|_, full_at| *full_at > now.0 as f64);
        }
        let full_at = self.full_at.entry(meter).or_insert(f64::MIN);
        *full_at = full_at.max(now.0 as f64) + seconds * 1000.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD: ShardKey = (TopicId(uuid::Uuid::nil()), ShardId(0));

    fn at(ms: i64) -> Timestamp {
        Timestamp(1_800_000_000_000 + ms)
    }

    #[test]
    fn a_shard_takes_a_thousand_records_or_a_mebibyte_a_second() {
        for (bytes, per_second) in [(10, 1000), (64 << 10, 16)] {
            let mut quotas = Quotas::default();
            let accepted = [0, 500].map(|ms| (0..2000).filter(|_| quotas.write(at(ms), SHARD, bytes)).count());
            assert_eq!(accepted, [per_second, per_second / 2]);
        }
    }

    #[test]
    fn five_reads_a_second_and_a_large_reply_blocks_the_next_ones() {
        let mut quotas = Quotas::default();
        assert_eq!((0..9).filter(|_| quotas.read(at(0), SHARD)).count(), 5);
        quotas.charge_read(at(0), SHARD, 10 << 20);
        assert_eq!([3_900, 4_100].map(|ms| quotas.read(at(ms), SHARD)), [false, true]);
    }

    #[test]
    fn only_a_hot_shard_is_split_and_only_after_the_delay() {
        for (bytes, expected) in [(400_000, None), (600_000, Some(308))] {
            let mut quotas = Quotas::default();
            assert_eq!((0..400).find(|second| quotas.heat_up(at(second * 1000), SHARD, bytes)), expected);
        }
    }
}

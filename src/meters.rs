//! Counters that every layer adds to. Gauges are worked out at each scrape instead, so they vanish with their subject.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, register_histogram_vec, register_int_counter_vec};

const DURATION_BUCKETS: [f64; 12] = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0];

static REQUESTS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let (name, help) =
        ("shardgate_request_duration_seconds", "Time from a request's arrival to its reply, waiting included.");
    register_histogram_vec!(name, help, &["protocol", "api"], DURATION_BUCKETS.into()).expect("the name is unique")
});

static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("shardgate_request_errors_total", "Errors sent to clients.", &["protocol", "error"])
        .expect("the name is unique")
});

static AWS_CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!(
        "shardgate_aws_calls_total",
        "Calls to AWS, without the SDK's own retries.",
        &["action", "outcome"]
    )
    .expect("the name is unique")
});

/// Labels come from fixed sets, never from what a client sent.
pub fn count_request(protocol: &'static str, api: &'static str, duration: Duration) {
    REQUESTS.with_label_values(&[protocol, api]).observe(duration.as_secs_f64());
}

pub fn count_error(protocol: &'static str, error: &str) {
    ERRORS.with_label_values(&[protocol, error]).inc();
}

pub fn count_aws_call(action: &str, outcome: &'static str) {
    AWS_CALLS.with_label_values(&[action, outcome]).inc();
}

/// One shard's traffic since this process started. It lives and dies with its shard.
#[derive(Debug, Default)]
pub struct ShardMeter {
    pub bytes: Tally,
    pub records: Tally,
    pub write_throttles: Tally,
    pub read_throttles: Tally,
    pub offset_jumps: Tally,
}

#[derive(Debug, Default)]
pub struct Tally(AtomicU64);

impl Tally {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl ShardMeter {
    pub fn count_write(&self, records: usize, bytes: usize) {
        self.records.add(records);
        self.bytes.add(bytes);
    }
}

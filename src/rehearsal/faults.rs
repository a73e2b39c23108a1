//! Faults that are dealt from a seed, so that the same calls meet the same faults on every run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each chance is from 0 to 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    pub seed: u64,
    /// Added to every data call.
    pub latency_ms: u32,
    /// That a record being put, or a read, is throttled.
    pub throttle: f64,
    /// That a record being put fails with InternalFailure, unstored.
    pub partial_failure: f64,
    /// The records that fail in that way for certain, counted from 1.
    pub fail_records: Vec<u64>,
    /// That a put is stored and then answered with a server error.
    pub stored_but_failed: f64,
    /// That a put is answered with a server error, and stored up to `late_put_ms` later.
    pub late_put: f64,
    pub late_put_ms: Option<u32>,
    /// That GetRecords returns nothing although there is more.
    pub empty_page: f64,
    /// That an iterator is taken as expired.
    pub expired_iterator: f64,
}

const DEFAULT_LATE_PUT_MS: u32 = 1000;
const MAX_DELAY_MS: u32 = 600_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordFault {
    Throttled,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PutFault {
    StoredButFailed,
    Late(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadFault {
    Throttled,
    EmptyPage,
    ExpiredIterator,
}

/// Writes and reads draw separately, so that polling does not change which writes fail.
#[derive(Debug)]
pub(super) struct Dealer {
    pub(super) faults: Faults,
    writes: fastrand::Rng,
    reads: fastrand::Rng,
    records_seen: u64,
}

impl Faults {
    pub fn check(&self) -> Result<(), String> {
        let chances = [
            ("throttle", self.throttle),
            ("partial_failure", self.partial_failure),
            ("stored_but_failed", self.stored_but_failed),
            ("late_put", self.late_put),
            ("empty_page", self.empty_page),
            ("expired_iterator", self.expired_iterator),
        ];
        if let Some((name, _)) = chances.iter().find(|(_, chance)| !(0.0..=1.0).contains(chance)) {
            return Err(format!("`{name}` is a chance, from 0 to 1"));
        }
        match self.latency_ms.max(self.late_put_ms.unwrap_or(0)) > MAX_DELAY_MS {
            true => Err(format!("a delay may be up to {MAX_DELAY_MS} ms")),
            false => Ok(()),
        }
    }
}

impl Dealer {
    pub(super) fn new(faults: Faults) -> Self {
        let mut writes = fastrand::Rng::with_seed(faults.seed);
        Self { reads: writes.fork(), writes, faults, records_seen: 0 }
    }

    pub(super) fn for_record(&mut self) -> Option<RecordFault> {
        self.records_seen += 1;
        let drawn = draw(
            &mut self.writes,
            [(self.faults.throttle, RecordFault::Throttled), (self.faults.partial_failure, RecordFault::Failed)],
        );
        self.faults.fail_records.contains(&self.records_seen).then_some(RecordFault::Failed).or(drawn)
    }

    pub(super) fn for_put(&mut self) -> Option<PutFault> {
        let delay =
            Duration::from_millis(self.writes.u32(..=self.faults.late_put_ms.unwrap_or(DEFAULT_LATE_PUT_MS)).into());
        draw(
            &mut self.writes,
            [(self.faults.stored_but_failed, PutFault::StoredButFailed), (self.faults.late_put, PutFault::Late(delay))],
        )
    }

    pub(super) fn for_read(&mut self) -> Option<ReadFault> {
        let Faults { throttle, empty_page, expired_iterator, .. } = self.faults;
        draw(
            &mut self.reads,
            [
                (throttle, ReadFault::Throttled),
                (empty_page, ReadFault::EmptyPage),
                (expired_iterator, ReadFault::ExpiredIterator),
            ],
        )
    }
}

fn draw<T, const N: usize>(random: &mut fastrand::Rng, chances: [(f64, T); N]) -> Option<T> {
    chances.into_iter().find(|(chance, _)| random.f64() < *chance).map(|(_, fault)| fault)
}

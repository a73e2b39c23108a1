//! The current error of something that keeps retrying, logged without flooding the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Error;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Trouble(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    error: Option<Error>,
    last_logged: Option<(Instant, bool)>,
    owes_all_clear: bool,
}

impl Trouble {
    pub fn get(&self) -> Option<Error> {
        self.0.lock().error.clone()
    }

    pub fn report(&self, subject: &str, error: &Error) {
        let mut inner = self.0.lock();
        inner.error = Some(error.clone());
        let is_transient = error.is_transient();
        if inner
            .last_logged
            .is_none_or(|(at, was_transient)| at.elapsed() >= LOG_INTERVAL || was_transient && !is_transient)
        {
            (inner.last_logged, inner.owes_all_clear) = (Some((Instant::now(), is_transient)), true);
            match is_transient {
                true => tracing::warn!("{subject}: {error}; trying again"),
                false => tracing::error!("{subject}: {error}"),
            }
        }
    }

    pub fn clear(&self, subject: &str) {
        let mut inner = self.0.lock();
        inner.error = None;
        if std::mem::take(&mut inner.owes_all_clear) {
            tracing::info!("{subject}: working again");
        }
    }
}

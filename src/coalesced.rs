//! Lets callers that each need a fresh answer share one.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

pub struct Coalesced<T> {
    begun: AtomicU64,
    /// The last run that ended, by its number.
    last: Mutex<Option<(u64, T)>>,
}

impl<T> Default for Coalesced<T> {
    fn default() -> Self {
        Self { begun: 0.into(), last: Mutex::new(None) }
    }
}

impl<T: Clone> Coalesced<T> {
    /// The outcome of a run that began after this call did: another caller's, or else that of `work`.
    pub async fn fresh(&self, work: impl Future<Output = T>) -> T {
        let too_early = self.begun.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(run, _)| *run > too_early) {
            return outcome.clone();
        }
        let run = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        last.insert((run, work.await)).1.clone()
    }
}

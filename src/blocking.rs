//! Runs work that waits for the disk away from the threads that serve connections.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// None if `work` panics, which then does not end the process. It must change nothing that outlives it.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    IS_CONTAINED.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
    IS_CONTAINED.set(false);
    outcome
}

pub fn is_contained() -> bool {
    IS_CONTAINED.get()
}

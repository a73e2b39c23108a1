//! Wakes one of the store's threads.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub(super) fn raise(&self) {
        if !std::mem::replace(&mut *self.raised.lock(), true) {
            self.changed.notify_one();
        }
    }

    /// Waits for the signal or the timeout, and lowers the signal. Returns whether it had been raised.
    pub(super) fn wait(&self, timeout: Duration) -> bool {
        let mut raised = self.raised.lock();
        self.changed.wait_while_for(&mut raised, |raised| !*raised, timeout);
        std::mem::take(&mut *raised)
    }
}

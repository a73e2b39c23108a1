//! The end of a partition as readers may see it, and the readers that wait for it to move.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::types::Offset;

#[derive(Debug, Default)]
pub struct EndWatch {
    end: AtomicI64,
    waiters: Mutex<Vec<Weak<Notify>>>,
}

impl EndWatch {
    pub fn get(&self) -> Offset {
        Offset(self.end.load(Ordering::Acquire))
    }

    pub fn advance(&self, end: Offset) {
        if self.advance_quietly(end) {
            self.wake();
        }
    }

    /// Returns whether the end moved, in which case the caller must wake the readers.
    pub fn advance_quietly(&self, end: Offset) -> bool {
        self.end.fetch_max(end.0, Ordering::AcqRel) < end.0
    }

    /// Has `waiter` notified once, at the next change. Register first and then read, or one may be missed.
    pub fn register(&self, waiter: &Arc<Notify>) {
        let mut waiters = self.waiters.lock();
        if waiters.last().is_some_and(|last| last.as_ptr() == Arc::as_ptr(waiter)) {
            return;
        }
        // Readers that gave up on an idle partition are swept before the list would grow.
        if waiters.len() == waiters.capacity() {
            waiters.sort_unstable_by_key(Weak::as_ptr);
            waiters.dedup_by(|a, b| a.ptr_eq(b));
            waiters.retain(|waiter| waiter.strong_count() > 0);
        }
        waiters.push(Arc::downgrade(waiter));
    }

    pub fn wake(&self) {
        for waiter in self.waiters.lock().drain(..).filter_map(|waiter| waiter.upgrade()) {
            waiter.notify_one();
        }
    }
}

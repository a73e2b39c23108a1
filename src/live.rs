//! A setting that a reload may replace while it is in use.

use std::sync::Arc;

use parking_lot::RwLock;

/// Clones share the value.
#[derive(Debug, Default)]
pub struct Live<T>(Arc<RwLock<Arc<T>>>);

impl<T> Live<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(value))))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }

    /// Returns false, and changes nothing, unless the value is still `old`.
    pub fn replace(&self, old: &Arc<T>, value: T) -> bool {
        let mut current = self.0.write();
        Arc::ptr_eq(&current, old).then(|| *current = Arc::new(value)).is_some()
    }

    pub fn set(&self, value: T) {
        *self.0.write() = Arc::new(value);
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

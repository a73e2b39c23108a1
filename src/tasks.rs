//! Background tasks that stop together.

use std::time::Duration;

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Clones share their tasks.
#[derive(Debug, Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
    draining: CancellationToken,
    requests: TaskTracker,
}

impl Tasks {
    /// The task is dropped at its next await once these tasks are stopped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// A set that stops with this one, and can also be stopped alone.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), ..self.clone() }
    }

    /// Ready once connections should take no new requests.
    pub fn draining(&self) -> WaitForCancellationFutureOwned {
        self.draining.clone().cancelled_owned()
    }

    /// A drain waits until this has been dropped.
    pub fn hold_drain(&self) -> TaskTrackerToken {
        self.requests.token()
    }

    /// Gives the writes that have been admitted up to `patience` to be answered.
    pub async fn drain(&self, patience: Duration) {
        self.draining.cancel();
        self.requests.close();
        let _ = tokio::time::timeout(patience, self.requests.wait()).await;
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Stops the tasks, and waits for them and those of every related set to end.
    pub async fn shut_down(&self) {
        self.stop();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

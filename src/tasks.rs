//! Background tasks that stop together.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Clones share their tasks.
#[derive(Debug, Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    /// The task is dropped at its next await once these tasks are stopped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// A set that stops with this one, and can also be stopped alone.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), tracker: self.tracker.clone() }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops the tasks, and waits for them and those of every related set to end.
    pub async fn shut_down(&self) {
        self.stop();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

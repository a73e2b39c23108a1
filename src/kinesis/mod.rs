//! The Kinesis front end, served from the local backend.

mod actions;
mod context;
mod document;
mod exception;
mod listener;
mod puts;
mod shapes;
pub mod signature;
mod tokens;
mod validate;
mod wire;

use std::sync::Arc;

use dashmap::DashMap;

pub use self::actions::ACTIONS;
use self::actions::subscribe_to_shard::Subscriber;
pub use self::listener::serve;
use crate::backend::local::LocalBackend;
use crate::broker::Broker;
use crate::rehearsal::{Rehearsal, ShardKey};
use crate::tasks::Tasks;

pub struct Service {
    broker: Arc<Broker>,
    backend: Arc<LocalBackend>,
    rehearsal: Option<Arc<Rehearsal>>,
    tasks: Tasks,
    /// The latest subscription to each shard, by consumer name.
    subscribers: DashMap<(ShardKey, String), Subscriber>,
}

impl Service {
    pub fn new(
        broker: Arc<Broker>,
        backend: Arc<LocalBackend>,
        rehearsal: Option<Arc<Rehearsal>>,
        tasks: Tasks,
    ) -> Arc<Self> {
        Arc::new(Self { broker, backend, rehearsal, tasks, subscribers: DashMap::new() })
    }
}

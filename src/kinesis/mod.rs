//! The Kinesis front end, served from the local backend.

mod actions;
mod context;
mod document;
mod exception;
mod firehose;
mod listener;
mod puts;
mod shapes;
pub mod signature;
mod tokens;
mod validate;
mod wire;

use std::sync::Arc;

use dashmap::DashMap;
use uuid::Uuid;

pub use self::actions::ACTIONS;
use self::actions::subscribe_to_shard::Subscriber;
pub use self::listener::serve;
use crate::backend::local::{LocalBackend, LocalSequenceNumber};
use crate::broker::Broker;
use crate::rehearsal::{Rehearsal, ShardKey};
use crate::tasks::Tasks;
use crate::types::{ShardId, Timestamp, TopicId};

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

/// For [`crate::fuzzing`]: the values that are read by hand, in both encodings, and the tokens that clients send back.
pub fn fuzz_request(input: &[u8]) {
    for encoding in [wire::Encoding::Json, wire::Encoding::Cbor] {
        let _ = encoding.decode::<(puts::Entry, wire::Time)>(input);
    }
    if let Ok(text) = str::from_utf8(input) {
        let _ =
            (tokens::open_iterator(text, Timestamp(0)), validate::hash_key("", text), context::resource_in("", text));
        let _ = (LocalSequenceNumber::locate(text, TopicId(Uuid::nil()), ShardId(0), true), ShardId::parse(text));
    }
}

//! The Kafka front end.

mod api;
mod codes;
mod connection;
mod frames;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use self::api::FetchSessions;
pub use self::api::SUPPORTED;
use crate::broker::Broker;
use crate::net::{HostPort, Listener};
use crate::tasks::Tasks;
use crate::topics::Pipeline;

const NODE: BrokerId = BrokerId(1);

/// What the requests of one connection share.
struct Session {
    broker: Arc<Broker>,
    peer: SocketAddr,
    /// Where this client is told that the broker is.
    host: StrBytes,
    port: i32,
    pipeline: Pipeline,
    /// Those of the whole listener.
    fetch_sessions: Arc<FetchSessions>,
}

/// Without `advertise`, each client is told the address on which its connection arrived.
pub fn serve(listener: Listener, advertise: Option<HostPort>, broker: Arc<Broker>, tasks: &Tasks) {
    let (bound, fetch_sessions) = (listener.address, Arc::<FetchSessions>::default());
    listener.accept(tasks, move |stream, peer| {
        let HostPort { host, port } = advertise.clone().unwrap_or_else(|| stream.local_addr().unwrap_or(bound).into());
        let port = if port == 0 { bound.port() } else { port }.into();
        connection::serve(
            stream,
            Session {
                broker: broker.clone(),
                peer,
                host: host.into(),
                port,
                pipeline: Pipeline::default(),
                fetch_sessions: fetch_sessions.clone(),
            },
        )
    });
}

//! The Kafka front end.

mod api;
pub mod client;
mod codes;
mod connection;
mod frames;
mod rights;
mod sasl;
mod walk;
mod wire;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use self::api::FetchSessions;
pub use self::api::SUPPORTED;
use crate::access::Caller;
use crate::broker::Broker;
use crate::dial::Duplex;
use crate::net::{HostPort, Listener};
use crate::tasks::Tasks;
use crate::topics::Pipeline;

/// One listener.
pub struct Port {
    broker: Arc<Broker>,
    /// Its place among the gateway's listeners. Clients are told of the other gateways' listeners in the same place.
    index: usize,
    fetch_sessions: FetchSessions,
    tasks: Tasks,
}

/// What the requests of one connection share.
struct Session {
    port: Arc<Port>,
    caller: RwLock<Caller>,
    sasl: Mutex<sasl::Exchange>,
    /// Where this client is told that a lone broker is.
    address: HostPort,
    pipeline: Pipeline,
}

impl Port {
    pub fn new(broker: Arc<Broker>, index: usize, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self { broker, index, fetch_sessions: FetchSessions::default(), tasks })
    }

    /// Without `advertise`, each client is told the address on which its connection arrived.
    pub fn listen(self: Arc<Self>, listener: Listener, advertise: Option<HostPort>) {
        let bound = listener.address;
        listener.accept(&self.tasks.clone(), move |stream, peer| {
            let HostPort { host, port } =
                advertise.clone().unwrap_or_else(|| stream.local_addr().unwrap_or(bound).into());
            let (this, address) = (self.clone(), HostPort { host, port: if port == 0 { bound.port() } else { port } });
            async move {
                if let Some((stream, caller)) = this.broker.access.admit("kafka", stream, peer).await {
                    this.serve(stream, caller, address).await;
                }
            }
        });
    }

    pub async fn serve(self: Arc<Self>, stream: impl Duplex, caller: Caller, address: HostPort) {
        let (caller, sasl, pipeline) = (RwLock::new(caller), Mutex::default(), Pipeline::default());
        connection::serve(stream, Session { port: self, caller, sasl, address, pipeline }).await;
    }
}

/// For [`crate::fuzzing`]: cuts a connection's bytes into frames, and reads each as the one request that is decoded by hand.
pub fn fuzz_frames(mut input: &[u8]) {
    let (mut frames, runtime) =
        (frames::Frames::new(), tokio::runtime::Builder::new_current_thread().enable_time().build());
    runtime.expect("a runtime with no I/O starts").block_on(async {
        while let Ok(frame) = frames.next(frames::Expected::Request) {
            match frame {
                Some(frame) => drop(api::decode_list_offsets_v0(&frame.bytes)),
                None if frames.fill(&mut input).await.unwrap_or(false) => {}
                None => break,
            }
        }
    });
}

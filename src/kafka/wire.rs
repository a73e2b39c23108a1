//! Request and response envelopes.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, BrokerId, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::Session;
use crate::broker::Broker;
use crate::cluster::{Member, NodeId};
use crate::net::HostPort;
use crate::transactions::Protocol;

/// What stands in for a request's timeout when it gives none, and the most that it may ask for.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(25);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(600);

/// Why a connection is closed. Kafka has no reply for any of these.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("a frame of {length} bytes is not a request of up to {limit} bytes; is the client using TLS or HTTP?")]
    FrameSize { length: usize, limit: usize },
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("client '{}' sent {api:?} v{version}, which is not supported", client.escape_debug())]
    Unsupported { client: String, api: ApiKey, version: i16 },
    #[error("a {api:?} v{version} message is malformed: {cause}")]
    Malformed { api: ApiKey, version: i16, cause: String },
    #[error("a produce with acks=0 failed: {0}")]
    Unacknowledged(String),
    #[error("{0}")]
    Unauthenticated(String),
}

/// One request, without its body.
pub struct Context {
    pub session: Arc<Session>,
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: String,
}

/// A reply with its length in front, in one or more pieces. Empty if the request takes no reply.
pub type Reply = Vec<Bytes>;

impl Context {
    pub fn broker(&self) -> &Broker {
        &self.session.port.broker
    }

    pub fn api_name(&self) -> &'static str {
        super::api::name_of(self.api)
    }

    /// Each gateway, at the address that suits this client.
    pub fn brokers(&self) -> Vec<(NodeId, HostPort)> {
        let (view, session) = (self.broker().cluster.view(), &self.session);
        let is_alone = view.members.len() == 1 && self.broker().cluster.node().is_some();
        let address = |member: &Member| {
            member.kafka.get(session.port.index).or(member.kafka.first()).filter(|_| !is_alone).cloned()
        };
        view.members
            .iter()
            .map(|(&id, member)| (id, address(member).unwrap_or_else(|| session.address.clone())))
            .collect()
    }

    /// Every gateway can change topics. This one is known to be reachable.
    pub fn controller(&self) -> BrokerId {
        broker_id(self.broker().cluster.node().or_else(|| self.brokers().first().map(|(id, _)| *id)))
    }

    /// -1 while the other gateways have taken this one for dead.
    pub fn node(&self) -> BrokerId {
        broker_id(self.broker().cluster.node())
    }

    pub fn transaction_protocol(&self, first_version_of_second: i16) -> Protocol {
        if self.version >= first_version_of_second { Protocol::Second } else { Protocol::First }
    }

    /// The client's address, as Kafka's tools show it.
    pub fn client_host(&self) -> String {
        format!("/{}", self.session.caller.read().peer.ip().to_canonical())
    }

    pub fn decode<T: Decodable>(&self, mut body: Bytes) -> Result<T, Violation> {
        T::decode(&mut body, self.version).map_err(|error| self.malformed(error))
    }

    pub fn encode(&self, response: &impl Encodable) -> Result<Reply, Violation> {
        let size = response.compute_size(self.version).map_err(|error| self.malformed(error))?;
        let mut frame = self.begin_reply(size, size);
        response.encode(&mut frame, self.version).map_err(|error| self.malformed(error))?;
        Ok(vec![frame.into()])
    }

    /// The length and header for a body of `body_bytes`, with room for `capacity` more.
    pub fn begin_reply(&self, body_bytes: usize, capacity: usize) -> Vec<u8> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let mut frame = Vec::with_capacity(16 + capacity);
        frame.put_u32(0);
        header.encode(&mut frame, self.api.response_header_version(self.version)).expect("a header always encodes");
        let length = (frame.len() - 4 + body_bytes) as u32;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame
    }

    pub fn unsupported(&self) -> Violation {
        Violation::Unsupported { client: self.client_id.clone(), api: self.api, version: self.version }
    }

    pub fn malformed(&self, cause: impl ToString) -> Violation {
        Violation::Malformed { api: self.api, version: self.version, cause: cause.to_string() }
    }
}

pub fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}

pub fn text(value: impl Into<String>) -> StrBytes {
    StrBytes::from_string(value.into())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn millis(value: i32) -> Duration {
    Duration::from_millis(value.max(0) as u64)
}

pub fn timeout(timeout_ms: i32) -> Duration {
    if timeout_ms > 0 { millis(timeout_ms).min(MAX_TIMEOUT) } else { DEFAULT_TIMEOUT }
}

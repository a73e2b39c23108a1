//! A Kafka client that moves whole batches, which the general libraries cannot: they unpack every record.
//!
//! It knows where partitions and coordinators are, and leaves retrying to its caller.

mod connection;
mod groups;
mod records;
mod topics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub use self::connection::Connection;
pub use self::records::{Fetched, Position, produce_request};
pub use self::topics::{Configs, Listed};
use crate::dial::Dial;
use crate::kafka::wire::{text, topic_name};
use crate::net::HostPort;

/// A connection that lay unused for longer may have been closed by the other end.
const IDLE_LIFETIME: Duration = Duration::from_secs(60);

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub type Result<T, E = ClientError> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ClientError {
    /// The outcome of the request is unknown.
    #[error("{0}")]
    Lost(String),
    #[error("{subject}: {code}{}", if detail.is_empty() { String::new() } else { format!(": {detail}") })]
    Refused { code: Code, subject: String, detail: String },
}

/// Who a request is for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Route {
    Any,
    Node(i32),
    Controller,
    Leader(String, i32),
    Group(String),
    Transaction(String),
}

pub struct Client {
    bootstrap: Vec<HostPort>,
    dialer: Arc<dyn Dial>,
    patience: Duration,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    brokers: BTreeMap<i32, HostPort>,
    routes: HashMap<Route, HostPort>,
    idle: Vec<(Instant, Connection)>,
    /// Which broker is asked next about the cluster.
    turn: usize,
}

impl ClientError {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Lost(_) => None,
            Self::Refused { code, .. } => Some(*code),
        }
    }

    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| code.is_retriable() || code == Code::ConcurrentTransactions)
    }
}

impl From<ClientError> for crate::error::Error {
    fn from(error: ClientError) -> Self {
        if error.is_transient() { Self::Unavailable(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

impl Client {
    /// `patience` is how long a reply may take.
    pub fn new(bootstrap: Vec<HostPort>, dialer: Arc<dyn Dial>, patience: Duration) -> Self {
        Self { bootstrap, dialer, patience, known: Mutex::default() }
    }

    /// Sends the highest version up to `max_version` that the broker has.
    pub async fn call<R: Request>(&self, route: &Route, request: &R, max_version: i16) -> Result<R::Response> {
        let exchange = async { self.call_at(self.resolve(route).await?, request, max_version).await };
        exchange.await.inspect_err(|_| self.forget(route))
    }

    /// Turns a reply's error code into a result. After an error, the route is looked up again.
    pub fn check(&self, route: &Route, code: i16, detail: Option<&StrBytes>) -> Result<()> {
        let Some(code) = Code::try_from_code(code) else { return Ok(()) };
        self.forget(route);
        let subject = match route {
            Route::Leader(topic, partition) => format!("{topic}-{partition}"),
            Route::Group(id) => format!("group '{id}'"),
            Route::Transaction(id) => format!("transactional id '{id}'"),
            _ => self.bootstrap[0].to_string(),
        };
        Err(ClientError::Refused { code, subject, detail: detail.map(ToString::to_string).unwrap_or_default() })
    }

    /// Of these topics, or of all. It creates none.
    pub async fn metadata(&self, topics: Option<&[&str]>) -> Result<MetadataResponse> {
        let wanted = |name: &&str| metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default().with_topics(topics.map(|names| names.iter().map(wanted).collect()));
        let reply = self.ask_any(&request.with_allow_auto_topic_creation(false), 12).await?;
        let known = &mut *self.known.lock();
        known.brokers = reply
            .brokers
            .iter()
            .map(|b| (b.node_id.0, HostPort { host: b.host.to_string(), port: b.port as u16 }))
            .collect();
        let leaders = reply.topics.iter().flat_map(|topic| {
            let name = topic.name.as_ref().map(|name| name.to_string()).unwrap_or_default();
            topic.partitions.iter().map(move |p| (Route::Leader(name.clone(), p.partition_index), p.leader_id.0))
        });
        let nodes =
            known.brokers.keys().map(|&id| (Route::Node(id), id)).chain([(Route::Controller, reply.controller_id.0)]);
        known
            .routes
            .extend(leaders.chain(nodes).filter_map(|(route, id)| Some((route, known.brokers.get(&id)?.clone()))));
        Ok(reply)
    }

    /// A connection for the caller alone, on which it can have several requests in flight.
    pub async fn connect(&self, route: &Route) -> Result<Connection> {
        let connect = async { self.connect_to(self.resolve(route).await?).await };
        connect.await.inspect_err(|_| self.forget(route))
    }

    /// Keeps a connection whose requests have all been answered.
    pub fn release(&self, connection: Connection) {
        self.known.lock().idle.push((Instant::now(), connection));
    }

    pub fn forget(&self, route: &Route) {
        let mut known = self.known.lock();
        known.routes.remove(route);
        known.turn += 1;
    }

    pub async fn resolve(&self, route: &Route) -> Result<HostPort> {
        let cached = || self.known.lock().routes.get(route).cloned();
        match (cached(), route) {
            (Some(address), _) => return Ok(address),
            (_, Route::Any) => return Ok(self.any()),
            (_, Route::Group(id) | Route::Transaction(id)) => {
                let key_type = matches!(route, Route::Transaction(_)).into();
                let found = self
                    .ask_any(&FindCoordinatorRequest::default().with_key(text(id)).with_key_type(key_type), 3)
                    .await?;
                self.check(route, found.error_code, found.error_message.as_ref())?;
                self.known
                    .lock()
                    .routes
                    .insert(route.clone(), HostPort { host: found.host.to_string(), port: found.port as u16 });
            }
            (_, Route::Leader(topic, _)) => {
                let topics = self.metadata(Some(&[topic])).await?.topics;
                topics.iter().try_for_each(|topic| self.check(route, topic.error_code, None))?;
            }
            (_, Route::Node(_) | Route::Controller) => drop(self.metadata(Some(&[])).await?),
        }
        cached()
            .ok_or_else(|| self.check(route, Code::LeaderNotAvailable.code(), None).expect_err("that is an error code"))
    }

    fn any(&self) -> HostPort {
        let known = self.known.lock();
        let count = self.bootstrap.len() + known.brokers.len();
        self.bootstrap
            .iter()
            .chain(known.brokers.values())
            .nth(known.turn % count)
            .expect("there is a bootstrap address")
            .clone()
    }

    async fn ask_any<R: Request>(&self, request: &R, max_version: i16) -> Result<R::Response> {
        let mut untried = self.bootstrap.len();
        loop {
            untried -= 1;
            match self.call_at(self.any(), request, max_version).await.inspect_err(|_| self.forget(&Route::Any)) {
                Err(ClientError::Lost(_)) if untried > 0 => {}
                outcome => return outcome,
            }
        }
    }

    async fn call_at<R: Request>(&self, address: HostPort, request: &R, max_version: i16) -> Result<R::Response> {
        let mut connection = self.connect_to(address).await?;
        let reply = connection.call(request, max_version).await;
        match &reply {
            Ok(_) => self.release(connection),
            Err(_) => self.known.lock().idle.retain(|(_, other)| other.address != connection.address),
        }
        reply
    }

    async fn connect_to(&self, address: HostPort) -> Result<Connection> {
        let idle = {
            let idle = &mut self.known.lock().idle;
            idle.retain(|(since, _)| since.elapsed() < IDLE_LIFETIME);
            idle.iter().rposition(|(_, connection)| connection.address == address).map(|at| idle.remove(at).1)
        };
        match idle {
            Some(connection) => Ok(connection),
            None => Connection::open(&*self.dialer, address, self.patience).await,
        }
    }
}

/// Repeats a call while its error may pass, for up to `patience`.
pub async fn persist<T, F: Future<Output = Result<T>>>(patience: Duration, mut call: impl FnMut() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(error) if error.is_transient() && began.elapsed() < patience => sleep(RETRY_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

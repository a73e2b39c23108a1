//! Listening sockets, for every protocol.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;

use crate::error::{Error, Result};
use crate::tasks::Tasks;

/// Past this many connections on one listener, new ones are closed at once.
const MAX_CONNECTIONS: usize = 10_000;
const BACKLOG: u32 = 4096;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A host name or IP address, and a port.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name =
            |host: &str| !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        let named = || {
            let (host, port) = text.trim().rsplit_once(':').filter(|(host, _)| is_name(host))?;
            Some(Self { host: host.into(), port: port.parse().ok()? })
        };
        let parsed = text.trim().parse::<SocketAddr>().ok().map(Self::from).or_else(named);
        parsed.ok_or_else(|| format!("'{text}' is not HOST:PORT, such as 127.0.0.1:9092"))
    }
}

impl HostPort {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true).map(|()| stream)
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// Refuses an address beyond loopback unless `may_be_public` is set.
    pub async fn resolve(address: &HostPort, may_be_public: bool) -> Result<SocketAddr> {
        let failed = |error| cannot_listen(address, &error);
        let resolved = lookup_host((address.host.as_str(), address.port)).await.map_err(failed)?;
        // Clients that are given "localhost" try IPv4 first.
        let resolved =
            resolved.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        if !resolved.ip().to_canonical().is_loopback() && !may_be_public {
            return Err(Error::Refused(format!(
                "{address} is beyond loopback, where anyone who can reach it would be served without a password: \
                 configure `users`, or set allow_anonymous, or pass --allow-anonymous, if that is intended"
            )));
        }
        Ok(resolved)
    }

    pub async fn bind(address: &HostPort, may_be_public: bool) -> Result<Self> {
        let resolved = Self::resolve(address, may_be_public).await?;
        let listen = || {
            let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.set_keepalive(true)?;
            socket.bind(resolved)?;
            let socket = socket.listen(BACKLOG)?;
            Ok(Self { address: socket.local_addr()?, socket })
        };
        listen().map_err(|error| cannot_listen(address, &error))
    }

    /// Accepts connections until `tasks` stop, and runs `serve` on each as one of them.
    pub fn accept<F>(self, tasks: &Tasks, serve: impl Fn(TcpStream, SocketAddr) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // The listeners must leave the store some descriptors, or it could not flush, and each other some too.
        static ALL_SLOTS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(descriptors() / 4 * 3));
        let limit = MAX_CONNECTIONS.min(descriptors() / 2);
        let (connections, slots) = (tasks.clone(), Arc::new(Semaphore::new(limit)));
        tasks.spawn(async move {
            loop {
                match self.socket.accept().await {
                    Ok((stream, peer)) => {
                        let (Ok(slot), Ok(shared_slot)) = (slots.clone().try_acquire_owned(), ALL_SLOTS.try_acquire())
                        else {
                            tracing::warn!("refusing {peer}: {} has no room for more connections", self.address);
                            continue;
                        };
                        // Replies are written whole, so delaying small packets would only add latency.
                        let _ = stream.set_nodelay(true);
                        let connection = serve(stream, peer);
                        connections.spawn(async move {
                            connection.await;
                            drop((slot, shared_slot));
                        });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                    }
                }
            }
        });
    }
}

fn descriptors() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into()) as usize
}

fn cannot_listen(address: &HostPort, error: &io::Error) -> Error {
    Error::Failed(format!("cannot listen on {address}: {error}"))
}

//! The servers that shardgate is compared with.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use tempfile::TempDir;

use crate::support::kafka::Kafka;
use crate::support::wait_until;

pub struct Peer {
    pub address: SocketAddr,
    pub process: Child,
    _folder: TempDir,
}

pub fn script(name: &str) -> Command {
    Command::new(format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR")))
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

impl Peer {
    /// Also returns the time to its first Metadata reply, which includes formatting its folder.
    pub fn apache_kafka(flushes: bool) -> (Self, Duration) {
        Self::apache_kafka_with(|_| Vec::from_iter(flushes.then(|| "log.flush.interval.messages=1".into())))
    }

    /// `settings` is given the usual listeners.
    pub fn apache_kafka_with(settings: impl FnOnce(&str) -> Vec<String>) -> (Self, Duration) {
        assert!(script("peer").args(["install", "kafka"]).status().unwrap().success());
        let (address, controller, folder, began) =
            (free_address(), free_address(), tempfile::tempdir().unwrap(), Instant::now());
        let mut command = script("peer");
        command.args(["kafka", &address.port().to_string(), &controller.port().to_string()]).arg(folder.path());
        command
            .arg("log.segment.delete.delay.ms=0")
            .args(settings(&format!("PLAINTEXT://{address},CONTROLLER://{controller}")));
        let peer = Self::start(command, address, folder);
        wait_until("a broker", || !Kafka::connect(address).call(&MetadataRequest::default(), 12).brokers.is_empty());
        (peer, began.elapsed())
    }

    pub fn dynalite() -> Self {
        assert!(script("peer").args(["install", "dynalite"]).status().unwrap().success());
        let (address, mut command) = (free_address(), script("peer"));
        command.args(["dynalite", &address.port().to_string()]);
        Self::start(command, address, tempfile::tempdir().unwrap())
    }

    pub fn ferrokinesis() -> Self {
        assert!(script("ferrokinesis").arg("install").status().unwrap().success());
        let (address, mut command) = (free_address(), script("ferrokinesis"));
        command.arg(address.port().to_string());
        Self::start(command, address, tempfile::tempdir().unwrap())
    }

    fn start(mut command: Command, address: SocketAddr, folder: TempDir) -> Self {
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let peer = Self { address, process, _folder: folder };
        wait_until("the peer's port", || TcpStream::connect(address).is_ok());
        peer
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

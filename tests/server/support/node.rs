//! A shardgate process on free loopback ports, with a folder of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::kafka::Kafka;
use super::kinesis::Kinesis;
use super::{DEADLINE, wait_until};

pub struct Node {
    pub process: Child,
    pub kafka_addresses: Vec<SocketAddr>,
    pub kinesis_address: Option<SocketAddr>,
    pub http: SocketAddr,
    pub folder: TempDir,
}

/// The binary, kept away from the user's settings and from AWS.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardgate"));
    command.env_clear().current_dir(folder).envs([
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("SHARDGATE_KINESIS", "127.0.0.1:0"),
        ("SHARDGATE_HTTP", "127.0.0.1:0"),
    ]);
    command.env("HOME", folder).env("TEST_PASSWORD", super::PASSWORD);
    // A test of the disk leaves its stand-in in the folder.
    if let Ok(library) = folder.join("disk.so").canonicalize() {
        command.env("LD_PRELOAD", library);
    }
    command
}

impl Node {
    /// `config` is YAML. Unless it has a `listen` section, Kafka gets a free port.
    pub fn start(config: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), config)
    }

    pub fn start_in(folder: TempDir, config: &str) -> Self {
        write_config(folder.path(), config);
        let (process, kafka_addresses, kinesis_address, http) =
            launch(folder.path()).unwrap_or_else(|log| panic!("{log}"));
        Self { process, kafka_addresses, kinesis_address, http, folder }
    }

    /// A local broker whose clock and faults can be set. `settings` go in the `rehearsal` section.
    pub fn rehearsal(settings: &str) -> Self {
        Self::start(&format!("rehearsal: {{{settings}}}"))
    }

    /// `backend` holds more keys of that section, and `rest` more sections.
    pub fn gateway(aws: &Self, backend: &str, rest: &str) -> Self {
        Self::start(&gateway_config(aws, backend, rest))
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Kills the process if it is running, and starts it again on the same folder.
    pub fn restart(&mut self) {
        assert!(self.try_restart(), "shardgate has not started");
    }

    /// False if it refuses to start.
    pub fn try_restart(&mut self) -> bool {
        self.kill();
        launch(self.folder.path())
            .map(|launched| (self.process, self.kafka_addresses, self.kinesis_address, self.http) = launched)
            .is_ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Returns once the running process has taken the config in, or refused it.
    pub fn reload(&self, config: &str) {
        let reloads = || self.log().matches("the config has").count();
        let before = reloads();
        write_config(self.folder.path(), config);
        self.signal(Signal::HUP);
        wait_until("the reload", || reloads() > before);
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn reconfigure(&mut self, config: &str) {
        write_config(self.folder.path(), config);
        self.restart();
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::connect(self.kafka_addresses[0])
    }

    pub fn kinesis(&self) -> Kinesis {
        Kinesis(self.kinesis_address.unwrap())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }

    pub fn advance_clock(&self, seconds: u64) {
        advance_clock(self.http, seconds);
    }

    pub fn set_faults(&self, faults: serde_json::Value) {
        assert_eq!(http(self.http, "PUT /rehearsal/faults", &[], faults.to_string().as_bytes()).0, 200);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            println!("{}", self.log());
        }
    }
}

pub fn gateway_config(aws: &Node, backend: &str, rest: &str) -> String {
    let endpoint = aws.kinesis_address.unwrap();
    let polls = if backend.contains("polls_per_second") { "" } else { "polls_per_second: 200," };
    format!(
        "backend: {{type: kinesis, endpoint: 'http://{endpoint}', follow_clock: true, state: {{type: local}}, {polls} {backend}}}\n{rest}"
    )
}

/// Of whichever process was last started on the folder.
pub fn http_address_in(folder: &Path) -> SocketAddr {
    fs::read_to_string(folder.join("http")).unwrap().parse().unwrap()
}

pub fn advance_clock(address: SocketAddr, seconds: u64) {
    assert_eq!(
        http(address, "PUT /rehearsal/clock", &[], format!("{{\"advance_seconds\": {seconds}}}").as_bytes()).0,
        200
    );
}

/// One HTTP/1.1 exchange. `request` is the method and the path.
pub fn http(address: SocketAddr, request: &str, headers: &[String], body: &[u8]) -> (u16, Vec<u8>) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let head = format!(
        "{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    let body_at = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
    (str::from_utf8(&reply[9..12]).unwrap().parse().unwrap(), reply.split_off(body_at))
}

fn write_config(folder: &Path, config: &str) {
    let listen = if config.contains("listen:") { "" } else { "listen: {kafka: '127.0.0.1:0'}" };
    fs::write(folder.join("config.yaml"), format!("{listen}\n{config}\n")).unwrap();
}

fn launch(folder: &Path) -> Result<(Child, Vec<SocketAddr>, Option<SocketAddr>, SocketAddr), String> {
    let log = File::options().append(true).create(true).open(folder.join("log")).unwrap();
    let mut process =
        command(folder).args(["serve", "--config", "config.yaml"]).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let (mut kafka, mut kinesis) = (Vec::new(), None);
    for line in BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap) {
        match line
            .split_once(" listening on ")
            .map(|(protocol, address)| (protocol, address.parse::<SocketAddr>().unwrap()))
        {
            Some(("kafka", address)) => kafka.push(address),
            Some(("kinesis", address)) => kinesis = Some(address),
            Some((_, http)) => {
                fs::write(folder.join("http"), http.to_string()).unwrap();
                return Ok((process, kafka, kinesis, http));
            }
            None => panic!("unexpected output: {line}"),
        }
    }
    assert_eq!(process.wait().unwrap().code(), Some(1), "{}", fs::read_to_string(folder.join("log")).unwrap());
    Err(fs::read_to_string(folder.join("log")).unwrap())
}

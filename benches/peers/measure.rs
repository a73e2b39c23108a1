//! Drives connections for a fixed time, and reads what that cost the server.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::node::http;

pub const RUN_TIME: Duration = Duration::from_secs(2);
/// A run also ends after sending this much, so that it measures the server and not the disk's write-back.
pub const RUN_BYTES: usize = 2 << 30;

/// Linux reports CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

/// One connection's load.
pub struct Load<'a> {
    pub request: Vec<u8>,
    pub in_flight: usize,
    /// The length of the first reply in the buffer, once that is known.
    pub reply_length: fn(&[u8]) -> Option<usize>,
    /// Checks a reply, and returns the units of work in it.
    pub check: &'a dyn Fn(Bytes) -> f64,
}

#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub per_second: f64,
    pub cpu_micros_per_unit: f64,
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = |value: f64| (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
        let Self { per_second, cpu_micros_per_unit: cpu } = *self;
        write!(f, "{per_second:.*} ({cpu:.*})", digits(per_second), digits(cpu))
    }
}

pub fn best_of(runs: usize, mut run: impl FnMut() -> Rate) -> Rate {
    (0..runs).map(|_| run()).max_by(|a, b| a.per_second.total_cmp(&b.per_second)).unwrap_or_default()
}

pub fn drive(address: SocketAddr, pid: u32, time: Duration, loads: Vec<Load<'_>>) -> Rate {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let (sent, began, cpu_before) = (Cell::new(0), Instant::now(), cpu_time(pid));
    let may_send = |bytes| began.elapsed() < time && sent.replace(sent.get() + bytes) < RUN_BYTES;
    let units: f64 =
        runtime.block_on(join_all(loads.iter().map(|load| connection(address, load, &may_send)))).iter().sum();
    let cpu = cpu_time(pid) - cpu_before;
    Rate { per_second: units / began.elapsed().as_secs_f64(), cpu_micros_per_unit: cpu.as_secs_f64() * 1e6 / units }
}

async fn connection(address: SocketAddr, load: &Load<'_>, may_send: &dyn Fn(usize) -> bool) -> f64 {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (requests, mut buffer, mut in_flight, mut units) =
        (load.request.repeat(load.in_flight), BytesMut::new(), 0, 0.0);
    loop {
        let refill = &requests[in_flight * load.request.len()..];
        if !refill.is_empty() && may_send(refill.len()) {
            stream.write_all(refill).await.unwrap();
            in_flight = load.in_flight;
        }
        if in_flight == 0 {
            return units;
        }
        buffer.reserve((load.reply_length)(&buffer).map_or(0, |length| length - buffer.len()).max(16 << 10));
        assert_ne!(stream.read_buf(&mut buffer).await.unwrap(), 0, "the server hung up");
        while let Some(length) = (load.reply_length)(&buffer).filter(|&length| length <= buffer.len()) {
            units += (load.check)(buffer.split_to(length).freeze());
            in_flight -= 1;
        }
    }
}

/// Some virtual machines are slow to hand out memory that has not just been used.
pub fn warm_page_cache() {
    let (mut file, block) = (tempfile::tempfile().unwrap(), vec![1; 1 << 20]);
    (0..RUN_BYTES >> 20).for_each(|_| file.write_all(&block).unwrap());
}

pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    TICK * ticks.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

/// `field` is VmRSS for now, or VmHWM for the peak.
pub fn memory_mib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The median and the 99th percentile.
pub fn percentiles(mut samples: Vec<Duration>) -> [Duration; 2] {
    samples.sort_unstable();
    [50, 99].map(|percent| samples[samples.len() * percent / 100])
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect()
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// How long something took, and how much of a server's CPU time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.*} ({})",
            usize::from(self.time.as_millis() < 10),
            self.time.as_secs_f64() * 1e3,
            self.cpu.as_millis()
        )
    }
}

pub fn cost_of(pid: u32, work: impl FnOnce()) -> Cost {
    let (cpu_before, began) = (cpu_time(pid), Instant::now());
    work();
    Cost { time: began.elapsed(), cpu: cpu_time(pid) - cpu_before }
}

/// The sum of the series that begin with `prefix`, if there are any.
pub fn metric(address: SocketAddr, prefix: &str) -> Option<f64> {
    let text = String::from_utf8(http(address, "GET /metrics", &[], &[]).1).unwrap();
    let values = text
        .lines()
        .filter(|line| line.starts_with(prefix))
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    values.reduce(|a, b| a + b)
}

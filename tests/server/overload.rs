//! Many connections that hold memory and do not let go.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::{Node, eventually};

const CONNECTIONS: usize = 5000;

/// Sends as much as the socket takes, and never reads.
fn push(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    // Small buffers keep the kernel from taking in what the test means the server to hold.
    rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 4096).unwrap();
    stream.set_nonblocking(true).unwrap();
    let _ = stream.write_all(bytes);
    stream
}

#[test]
fn slow_readers_half_sent_frames_and_a_stalled_backend_cause_back_pressure() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let aws = Node::start("fsync: false");
    let gateway = Node::gateway(&aws, "read: poll", "topics: [{topic: t, partitions: 32, shards: 1, format: kafka}]");
    let (address, mut kafka) = (gateway.kafka_addresses[0], gateway.kafka());
    (0..8).for_each(|n| assert_eq!(kafka.produce("t", 0, batch([vec![7; 900_000]])), Ok(n)));
    aws.signal(Signal::STOP);

    let mut fetch = fetch_request("t", 0, 0);
    fetch.topics[0].partitions[0].partition_max_bytes = 8 << 20;
    let produce =
        |n: usize, size| frame(&produce_request("t", [(1 + n as i32 % 31, batch([vec![7; size]]))]), PRODUCE, 0);
    let [large, small] = [(300_000, 1), (100, 1000)]
        .map(|(size, times)| (0..31).map(|n| produce(n, size).repeat(times)).collect::<Vec<_>>());
    let (fetch, half) = (frame(&fetch, FETCH, 0).repeat(4), produce(0, 600_000));
    let bytes = |n: usize| [&fetch[..], &half[..300_000], &large[n % 31], &small[n % 31]][n % 4];
    let connections: Vec<_> = (0..CONNECTIONS).map(|n| push(address, bytes(n))).collect();
    for _ in 0..8 {
        assert_eq!(gateway.kafka().partitions("t"), 32);
        std::thread::sleep(Duration::from_secs(1));
    }

    drop(connections);
    aws.signal(Signal::CONT);
    assert_eq!(eventually("a write", || gateway.kafka().produce("t", 0, batch(["after"])).ok()), 8);
    assert_eq!(gateway.kafka().read("t", 0).len(), 9);
    println!("the peak was {} MiB", gateway.peak_memory_mib());
    assert!(gateway.peak_memory_mib() < 512);
}

#[test]
fn the_kinesis_port_holds_back_half_sent_bodies_and_slow_readers() {
    let node = Node::start("fsync: false\ntopics: [{topic: t}]");
    (0..8).for_each(|n| assert_eq!(node.kafka().produce("t", 0, batch([vec![7; 900_000]])), Ok(n)));
    let request = |action: &str, body: &[u8], length: usize| {
        [
            format!("POST / HTTP/1.1\r\nX-Amz-Target: Kinesis_20131202.{action}\r\nContent-Length: {length}\r\n\r\n")
                .as_bytes(),
            body,
        ]
        .concat()
    };
    let read = serde_json::json!({"ShardIterator": node.kinesis().iterator("t", 0, serde_json::json!({}))}).to_string();
    let requests =
        [request("GetRecords", read.as_bytes(), read.len()), request("PutRecords", &[b' '; 2_000_000], 4_000_000)];
    let connections: Vec<_> = (0..600).map(|n| push(node.kinesis_address.unwrap(), &requests[n % 2])).collect();
    std::thread::sleep(Duration::from_secs(4));
    node.kinesis().put("t", "key", "small requests are served meanwhile");
    assert!(node.peak_memory_mib() < 512, "{} MiB with {} connections", node.peak_memory_mib(), connections.len());
}

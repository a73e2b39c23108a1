//! What this machine and the load generator allow: a server that parses nothing, and sends a fixed reply.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::Options;
use crate::measure::{Load, RUN_TIME, best_of, drive, heading, percentiles, warm_page_cache};

#[derive(Clone, Copy)]
struct Shape {
    request_bytes: usize,
    reply_bytes: usize,
    writes: bool,
    flushes: bool,
}

pub fn run(_: &Options) {
    heading("A bare server, with a thread for each connection.", &["Workload", "Result"]);
    let echo = |request_bytes, reply_bytes| Shape { request_bytes, reply_bytes, writes: false, flushes: false };
    let writing = |shape| Shape { writes: true, ..shape };
    for (name, shape, connections, in_flight, units) in [
        ("Take 256 KiB and write it to a file, MB/s", writing(echo(256 << 10, 64)), 4, 5, 0.262_144),
        (
            "Take 1.25 MiB, write it and flush, MB/s",
            Shape { flushes: true, ..writing(echo(5 << 18, 64)) },
            4,
            1,
            1.310_72,
        ),
        ("Send 1 MiB from memory, MB/s", echo(128, 1 << 20), 4, 1, 1.048_576),
        ("Take what a PutRecord has, and only answer, requests/s", echo(1700, 300), 16, 1, 1.0),
        ("The same, and write it to a file, requests/s", writing(echo(1700, 300)), 16, 1, 1.0),
    ] {
        let (check, reply_length) =
            (move |_| units, |buffer: &[u8]| buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize));
        let rate = best_of(3, || {
            warm_page_cache();
            let load = |_| Load { request: vec![0; shape.request_bytes], in_flight, reply_length, check: &check };
            drive(serve(shape, connections), std::process::id(), RUN_TIME, (0..connections).map(load).collect())
        });
        println!("| {name} | {:.0} |", rate.per_second);
    }
    for (name, flushes) in [("Take 200 bytes, write them and answer", false), ("The same with a flush", true)] {
        let [p50, p99] = round_trip(Shape { flushes, ..writing(echo(200, 200)) });
        println!("| {name}, p50 / p99 in µs | {} / {} |", p50.as_micros(), p99.as_micros());
    }
}

fn serve(shape: Shape, connections: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().take(connections) {
            std::thread::spawn(move || answer(stream.unwrap(), shape, tempfile::tempfile().unwrap()));
        }
    });
    address
}

fn answer(mut stream: TcpStream, shape: Shape, mut file: File) {
    let (mut request, mut reply) = (vec![0; shape.request_bytes], (shape.reply_bytes as u32).to_be_bytes().to_vec());
    reply.resize(shape.reply_bytes, 1);
    stream.set_nodelay(true).unwrap();
    while stream.read_exact(&mut request).is_ok() {
        if shape.writes {
            file.write_all(&request).unwrap();
        }
        if shape.flushes {
            file.sync_data().unwrap();
        }
        stream.write_all(&reply).unwrap();
    }
}

fn round_trip(shape: Shape) -> [Duration; 2] {
    let (mut stream, mut bytes) = (TcpStream::connect(serve(shape, 1)).unwrap(), vec![0; shape.request_bytes]);
    stream.set_nodelay(true).unwrap();
    let sample = |_| {
        std::thread::sleep(Duration::from_micros(300));
        let began = Instant::now();
        stream.write_all(&bytes).and_then(|()| stream.read_exact(&mut bytes)).unwrap();
        began.elapsed()
    };
    percentiles((0..2000).map(sample).collect())
}

//! Real clients, end to end. Records have 100 bytes, on four partitions.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::features::Server;
use crate::measure::{Cost, cost_of};
use crate::peers::script;
use crate::support::kafka::Kafka;

const PARTITIONS: i32 = 4;

pub fn java(server: &Server, records: usize) -> Cost {
    let (address, count) = (server.target.address, records.to_string());
    let tool = |class: &str, options: String| {
        let mut command = script("peer");
        command.args(["kafka-class", &format!("org.apache.kafka.tools.{class}")]).args(options.split(' '));
        let output =
            command.args(["--bootstrap-server", &address.to_string(), "--num-records", &count]).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(&count), "{output:?}");
    };
    server.target.with_topic(PARTITIONS, |topic| {
        cost_of(server.target.pid, || {
            tool("ProducerPerformance", format!("--topic {topic} --record-size 100 --throughput -1"));
            tool("ConsumerPerformance", format!("--topic {topic}"));
        })
    })
}

pub fn librdkafka(server: &Server, records: usize) -> Cost {
    kcat(server, records, &format!("-b {}", server.target.address))
}

pub fn librdkafka_over_tls(server: &Server, records: usize) -> Cost {
    let authority = server.certificate.display();
    kcat(server, records, &format!("-b {} -X security.protocol=ssl -X ssl.ca.location={authority}", server.tls_address))
}

fn kcat(server: &Server, records: usize, options: &str) -> Cost {
    let input = tempfile::NamedTempFile::new().unwrap();
    let mut writer = BufWriter::new(&input);
    (0..records).for_each(|number| writeln!(writer, "{number:0100}").unwrap());
    writer.flush().unwrap();
    server.target.with_topic(PARTITIONS, |topic| {
        let run = |words: String| {
            let mut command = Command::new("kcat");
            let output = command
                .args(format!("{options} -t {topic} {words}").split(' '))
                .stderr(Stdio::inherit())
                .output()
                .expect("kcat is installed");
            assert!(output.status.success());
            output.stdout.len()
        };
        let cost = cost_of(server.target.pid, || {
            run(format!("-P -X enable.idempotence=true -l {}", input.path().display()));
            // By default it pauses for a second whenever its queue is full.
            assert_eq!(
                run(format!(
                    "-C -q -c {records} -f x -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000"
                )),
                records
            );
        });
        let mut kafka = Kafka::connect(server.target.address);
        assert_eq!((0..PARTITIONS).map(|partition| kafka.bounds(topic, partition).1).sum::<i64>(), records as i64);
        cost
    })
}

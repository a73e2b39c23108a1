//! Whole jobs beside Apache Kafka, each at a usual size and at ten times that.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::sync::atomic::{AtomicI32, Ordering};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::{Compression, Record, RecordBatchDecoder};

use crate::kafka_load::Target;
use crate::measure::{Cost, cost_of, heading, random_bytes};
use crate::peers::{Peer, free_address};
use crate::support::batches::{batch, encode, record};
use crate::support::kafka::*;
use crate::support::transactions::Transactor;
use crate::support::{Node, eventually, wait_until};
use crate::{Options, clients, one};

pub struct Server {
    pub target: Target,
    pub tls_address: SocketAddr,
    pub certificate: PathBuf,
}

type Job = fn(&Server, usize) -> Cost;

const JOBS: [(&str, usize, Job); 8] = [
    ("Java client: produce and consume, records", 300_000, clients::java),
    ("librdkafka: produce idempotently and consume, records", 300_000, clients::librdkafka),
    ("The same over TLS, records", 300_000, clients::librdkafka_over_tls),
    ("Transactions of one record, one at a time", 50, transactions),
    ("Ten rebalances, members", 10, rebalances),
    ("Compact to 1,000 keys, records", 200_000, compaction),
    ("1,000 seeks by time, among batches", 10_000, seeks),
    ("Create a topic and write to all its partitions", 1000, partitions),
];
const RUNS: usize = 2;

pub fn run(options: &Options) {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key, both] = write_identity(folder.path());
    let column = |target, tls_address, jobs: &[(&str, usize, Job)]| {
        let server = Server { target, tls_address, certificate: certificate.clone() };
        let best = |job: Job, size| (0..RUNS).map(|_| job(&server, size)).min().unwrap();
        Vec::from_iter(
            jobs.iter()
                .filter(|job| options.wants(job.0))
                .flat_map(|&(_, size, job)| [best(job, size), best(job, 10 * size)]),
        )
    };
    let own = [false, true].map(|fsync| {
        let node = Node::start(&format!("fsync: {fsync}\ntls: {{certificate: {certificate:?}, key: {key:?}}}"));
        column(Target::of(&node), node.kafka_addresses[0], &JOBS)
    });
    let peer = options.with_peers.then(|| {
let tls = free_address();
let (peer, _) = Peer::apache_kafka_with(|listeners| {
let settings = format!("listeners={listeners},SSL://{tls} listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL \
 ssl.keystore.type=PEM ssl.keystore.location={} log.cleaner.backoff.ms=100", both.display());
settings.split(' ').map(String::from).collect()
});
// One Kafka broker, as it is set up here, does not get through the last job.
column(Target { address: peer.address, pid: peer.process.id() }, tls, &JOBS[..JOBS.len() - 1])
});

    heading(
        "Jobs, in ms. In brackets: server CPU in ms.",
        &["Job", "Size", "shardgate", "shardgate, flushing", "Kafka"],
    );
    let rows =
        JOBS.iter().filter(|job| options.wants(job.0)).flat_map(|&(name, size, _)| [(name, size), ("", 10 * size)]);
    for (row, (name, size)) in rows.enumerate() {
        let peer = peer.as_ref().and_then(|column| column.get(row)).map(Cost::to_string).unwrap_or_default();
        println!("| {name} | {size} | {} | {} | {peer} |", own[0][row], own[1][row]);
    }
}

/// The certificate, its key, and a file with both.
fn write_identity(folder: &Path) -> [PathBuf; 3] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    [("certificate", certificate.clone()), ("key", key.clone()), ("both", key + &certificate)].map(|(name, text)| {
        std::fs::write(folder.join(name), text).unwrap();
        folder.join(name)
    })
}

/// `kind` is 0 for a group, and 1 for a transactional id.
fn await_coordinator(kafka: &mut Kafka, id: &str, kind: i8) {
    wait_until("the coordinator", || {
        kafka.call(&one!(FindCoordinatorRequest, key = name(id), key_type = kind), 3).error_code == 0
    });
}

fn transactions(server: &Server, count: usize) -> Cost {
    server.target.with_topic(1, |topic| {
        let mut kafka = Kafka::connect(server.target.address);
        await_coordinator(&mut kafka, topic, 1);
        let first = one!(InitProducerIdRequest, transactional_id = Some(name(topic)), transaction_timeout_ms = 600_000);
        wait_until("a producer id", || kafka.call(&first, 5).error_code == 0);
        let mut producer = Transactor::init(&mut kafka, topic);
        cost_of(server.target.pid, || {
            for _ in 0..count {
                producer.send(&mut kafka, topic, 0, "value").unwrap();
                producer.end(&mut kafka, true).unwrap();
            }
        })
    })
}

/// In each, every member joins again with other metadata, and gets its assignment.
fn rebalances(server: &Server, members: usize) -> Cost {
    let (group, address) = (format!("group-{}", fastrand::u64(..)), server.target.address);
    await_coordinator(&mut Kafka::connect(address), &group, 0);
    wait_until("the group's coordinator", || {
        outcome(Kafka::connect(address).call(&one!(HeartbeatRequest, group_id = name(&group)), 3).error_code)
            == Err(Code::UnknownMemberId)
    });
    let (together, whole_generation) = (Barrier::new(members), AtomicI32::new(0));
    let member = || {
        let mut kafka = Kafka::connect(address);
        let join = |id: &StrBytes, round: u8| {
            let protocol = one!(JoinGroupRequestProtocol, name = name("bench"), metadata = vec![round; 100].into());
            one!(
                JoinGroupRequest,
                group_id = name(&group),
                member_id = id.clone(),
                protocol_type = name("bench"),
                protocols = vec![protocol],
                session_timeout_ms = 30_000,
                rebalance_timeout_ms = 30_000
            )
        };
        let id = kafka.call(&join(&StrBytes::default(), 0), 5).member_id;
        for round in 0..10 {
            together.wait();
            // The first generation may form before every member is known.
            let mut is_settled = false;
            while !is_settled {
                let joined = kafka.call(&join(&id, round), 5);
                assert_eq!(outcome(joined.error_code), Ok(()));
                if joined.members.len() == members {
                    whole_generation.store(joined.generation_id, Ordering::SeqCst);
                }
                let sync = one!(
                    SyncGroupRequest,
                    group_id = name(&group),
                    member_id = id.clone(),
                    generation_id = joined.generation_id
                );
                is_settled = kafka.call(&sync, 3).error_code == 0
                    && whole_generation.load(Ordering::SeqCst) == joined.generation_id;
            }
        }
    };
    cost_of(server.target.pid, || std::thread::scope(|scope| (0..members).for_each(|_| drop(scope.spawn(member)))))
}

/// From the first write until the last record that a later one replaces is gone.
fn compaction(server: &Server, records: usize) -> Cost {
    let (mut kafka, topic) = (Kafka::connect(server.target.address), format!("bench-{}", fastrand::u64(..)));
    kafka
        .try_create(
            &topic,
            1,
            &[("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")],
        )
        .unwrap();
    wait_until("a leader", || kafka.try_offset_at(&topic, 0, -1).is_ok());
    let round = encode((0..1000).map(|key| record(Some(&key.to_string()), random_bytes(100))), Compression::None);
    let cost = cost_of(server.target.pid, || {
        (0..records / 1000).for_each(|_| _ = kafka.produce(&topic, 0, round.clone()).unwrap());
        // Kafka closes a segment when a record comes that is later by its timestamp.
        kafka
            .produce(
                &topic,
                0,
                encode([Record { timestamp: 1_000_000, ..record(Some("last"), "") }], Compression::None),
            )
            .unwrap();
        wait_until("compaction", || {
            let replaced = records as i64 - 1001;
            let mut bytes = kafka.fetch(&fetch_request(&topic, 0, replaced).with_max_bytes(150_000)).records.unwrap();
            RecordBatchDecoder::decode(&mut bytes)
                .is_ok_and(|first| first.records.iter().all(|record| record.offset != replaced))
        });
    });
    kafka.delete(&topic).unwrap();
    cost
}

fn seeks(server: &Server, batches: usize) -> Cost {
    server.target.with_topic(1, |topic| {
        let (mut kafka, now) =
            (Kafka::connect(server.target.address), std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);
        for number in 0..batches as i64 {
            kafka
                .produce(
                    topic,
                    0,
                    encode([Record { timestamp: now + number, ..record(None, [0; 1000]) }], Compression::None),
                )
                .unwrap();
        }
        cost_of(server.target.pid, || {
            for number in std::iter::repeat_with(|| fastrand::i64(0..batches as i64)).take(1000) {
                assert_eq!(kafka.try_offset_at(topic, 0, now + number), Ok(number));
            }
        })
    })
}

fn partitions(server: &Server, count: usize) -> Cost {
    let (mut kafka, topic) = (Kafka::connect(server.target.address), format!("bench-{}", fastrand::u64(..)));
    let cost = cost_of(server.target.pid, || {
        kafka.create(&topic, count as i32);
        let (mut owed, batch) = (Vec::from_iter(0..count as i32), batch(["value"]));
        eventually("every partition", || {
            let mut reply =
                kafka.call(&produce_request(&topic, owed.iter().map(|&index| (index, batch.clone()))), PRODUCE);
            owed = reply
                .responses
                .remove(0)
                .partition_responses
                .iter()
                .filter(|told| told.error_code != 0)
                .map(|told| told.index)
                .collect();
            owed.is_empty().then_some(())
        });
    });
    kafka.delete(&topic).unwrap();
    cost
}

//! Plays the same seeded requests, valid and invalid, to Apache Kafka and to shardgate, and compares the replies.
//!
//! It needs Java, so `scripts/test` runs it apart from the others.

mod deliberate;
mod moves;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use self::moves::{MOVES, Player};
use crate::support::kafka::Kafka;
use crate::support::{Node, eventually};

const STEPS: usize = 400;

struct ApacheKafka(Child);

impl Drop for ApacheKafka {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn start_apache_kafka(folder: &std::path::Path) -> (ApacheKafka, Kafka) {
    let peer = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/peer");
    assert!(Command::new(peer).args(["install", "kafka"]).status().unwrap().success());
    let addresses = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap());
    let settings = [
        "auto.create.topics.enable=false",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
        "group.consumer.assignment.interval.ms=0",
        "group.consumer.assignor.offload.enable=false",
        "group.consumer.migration.policy=disabled",
        "log.retention.check.interval.ms=86400000",
        "log.initial.task.delay.ms=86400000",
    ];
    let ports = addresses.map(|address| address.port().to_string());
    let mut command = Command::new(peer);
    command
        .arg("kafka")
        .args(ports)
        .arg(folder)
        .args(settings)
        .stderr(std::fs::File::create(folder.join("log")).unwrap());
    let process = ApacheKafka(command.spawn().unwrap());
    eventually("Apache Kafka", || TcpStream::connect(addresses[0]).ok());
    (process, Kafka::connect(addresses[0]))
}

#[test]
#[ignore = "needs Java"]
fn replies_equal_those_of_apache_kafka_but_for_documented_differences() {
    let (node, folder) = (Node::start("auto_create: false\nfsync: false"), tempfile::tempdir().unwrap());
    let (_process, apache) = start_apache_kafka(folder.path());
    let advertised = node.kafka().call(&ApiVersionsRequest::default(), 0).api_keys;
    let versions: BTreeMap<_, _> =
        advertised.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
    let mut players = [apache, node.kafka()].map(|kafka| Player::new(kafka, versions.clone()));

    let (mut unexplained, mut explained) = (BTreeMap::new(), BTreeSet::new());
    let seeds = std::env::var("SHARDGATE_TEST_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        players.iter_mut().for_each(|player| player.begin(seed));
        let mut random = fastrand::Rng::with_seed(seed);
        for step in 0..STEPS {
            let play = MOVES[random.usize(..MOVES.len())];
            let [theirs, ours] = players.each_mut().map(play);
            let mut differences = Vec::new();
            theirs.reply.compare(&ours.reply, &format!("{:?}", theirs.api), &mut differences);
            for difference in &differences {
                match deliberate::explain(difference) {
                    Some(reason) => _ = explained.insert(reason),
                    None => {
                        _ = unexplained
                            .entry(difference.clone())
                            .or_insert(format!("seed {seed}, step {step}: {}", ours.request))
                    }
                }
            }
            // The two may no longer hold the same state.
            if differences.iter().any(|difference| {
                difference.path.ends_with("error_code")
                    && (difference.kafka == "0" || difference.shardgate == "0")
                    && !deliberate::changes_nothing(theirs.api)
            }) {
                break;
            }
        }
    }
    unexplained.iter().for_each(|(difference, place)| println!("{difference:?}\n    {place}"));
    assert!(unexplained.is_empty());

    let documented = include_str!("../../../docs/kafka.md").replace("\n  ", " ");
    assert_eq!(explained.iter().find(|reason| !documented.contains(**reason)), None);
    // Kafka 4 has dropped these, and `versions.rs` tests them.
    let dropped = [(0, 0), (0, 1), (0, 2), (2, 0)];
    let all = versions.into_iter().flat_map(|(key, versions)| versions.map(move |version| (key, version)));
    let unplayed = all.filter(|pair| !players[1].played.contains(pair) && !dropped.contains(pair));
    assert_eq!(unplayed.map(|(key, version)| (ApiKey::try_from(key).unwrap(), version)).collect::<Vec<_>>(), []);
}

//! Random requests. Each broker has its own player, with the same dice and its own memory of the ids it was given.

mod admin;
mod groups;
mod records;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use super::tree::Tree;
use crate::one;
use crate::support::kafka::*;
use crate::support::wait_until;

#[rustfmt::skip]
pub const MOVES: &[fn(&mut Player) -> Played] = &[
    records::produce, records::produce, records::produce, records::produce, records::fetch, records::fetch,
    records::fetch, records::list_offsets, records::list_offsets, records::delete_records, records::offset_for_leader_epoch,
    transactions::init, transactions::init, transactions::produce, transactions::produce, transactions::produce,
    transactions::add_partitions, transactions::add_offsets, transactions::commit_offsets, transactions::commit_offsets,
    transactions::end, transactions::end, transactions::describe, transactions::list, transactions::describe_producers,
    transactions::write_markers,
    groups::find_coordinator, groups::join, groups::join, groups::sync, groups::heartbeat, groups::leave, groups::commit,
    groups::commit, groups::fetch_offsets, groups::fetch_offsets, groups::delete_offsets, groups::describe, groups::list,
    groups::delete, groups::consumer_heartbeat, groups::consumer_heartbeat, groups::consumer_describe,
    admin::api_versions, admin::metadata, admin::create_topics, admin::delete_topics, admin::create_partitions,
    admin::describe_configs, admin::alter_configs, admin::incremental_alter_configs, admin::describe_topic_partitions,
    admin::about_the_cluster,
];

pub struct Played {
    pub api: ApiKey,
    pub request: String,
    pub reply: Tree,
}

pub struct Player {
    kafka: Kafka,
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    pub played: BTreeSet<(i16, i16)>,
    random: fastrand::Rng,
    /// Every name of a seed has its prefix, so that seeds can share a broker.
    prefix: String,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    topic_ids: BTreeMap<String, Uuid>,
    /// By transactional id, and under "" the idempotent one.
    producers: BTreeMap<String, (i64, i16)>,
    sequences: BTreeMap<(i64, i16, String, i32), i32>,
    /// By group, its one member's id, and its generation or epoch.
    members: BTreeMap<String, (StrBytes, i32)>,
    fetch_session: (i32, i32),
}

impl Player {
    pub fn new(mut kafka: Kafka, versions: BTreeMap<i16, RangeInclusive<i16>>) -> Self {
        for key_type in [0, 1] {
            let request = one!(FindCoordinatorRequest, key = name("any"), key_type = key_type);
            wait_until("the coordinator", || kafka.call(&request, 3).error_code == 0);
        }
        let (played, random, prefix, memory) = Default::default();
        Self { kafka, versions, played, random, prefix, memory }
    }

    pub fn begin(&mut self, seed: u64) {
        (self.random, self.prefix, self.memory) =
            (fastrand::Rng::with_seed(!seed), format!("seed{seed}-"), Memory::default());
        for topic in ["t0", "t1"].map(|topic| self.prefix.clone() + topic) {
            self.kafka.create(&topic, 2);
            self.await_topic(&topic, 2);
        }
        // Kafka's first producer id is 0, which would pass for none.
        let request = one!(InitProducerIdRequest, transactional_id = None);
        wait_until("a producer id", || self.kafka.call(&request, 0).error_code == 0);
        let reply = self.kafka.call(&request, 0);
        self.memory.producers.insert(String::new(), (reply.producer_id.0, 0));
    }

    /// One that has not been played yet, while there is one.
    fn version<R: Request>(&mut self) -> i16 {
        let all: Vec<i16> = self.versions[&R::KEY].clone().filter(|&version| version >= R::VERSIONS.min).collect();
        let any = self.pick(&all);
        all.into_iter().find(|&version| !self.played.contains(&(R::KEY, version))).unwrap_or(any)
    }

    /// Asks again while the answer only says that Kafka is not ready.
    fn play_and<R: Request + Debug>(
        &mut self,
        request: &R,
        version: i16,
        learn: impl FnOnce(&mut Self, &mut R::Response),
    ) -> Played
    where
        R::Response: Debug,
    {
        let waits = [Code::CoordinatorLoadInProgress, Code::ConcurrentTransactions, Code::NotCoordinator]
            .map(|code| code.code());
        let mut reply = crate::support::eventually("an answer", || {
            Some(self.kafka.call(request, version)).filter(|reply| !Tree::of(reply, &|_| false).has_error(&waits))
        });
        self.played.insert((R::KEY, version));
        learn(self, &mut reply);
        let is_foreign =
            |text: &str| text.starts_with("\"__") || text.starts_with("\"seed") && !text.contains(&self.prefix);
        let request = format!("v{version} {request:?}").replace(", unknown_tagged_fields: {}", "");
        Played { api: R::KEY.try_into().unwrap(), request, reply: Tree::of(&reply, &is_foreign) }
    }

    fn play<R: Request + Debug>(&mut self, request: &R, version: i16) -> Played
    where
        R::Response: Debug,
    {
        self.play_and(request, version, |_, _| ())
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// The first, but for one time in twelve.
    fn mostly<T: Clone>(&mut self, usual: T, others: &[T]) -> T {
        let other = self.pick(others);
        if self.random.u8(..12) == 0 { other } else { usual }
    }

    fn named(&mut self, names: &[&str]) -> String {
        self.prefix.clone() + self.pick(names)
    }

    /// The first two always exist, and the third comes and goes.
    fn topic(&mut self) -> String {
        let usual = self.named(&["t0", "t0", "t1", "t2"]);
        self.mostly(usual, &[self.prefix.clone() + "absent"])
    }

    fn lasting_topic(&mut self) -> String {
        let usual = self.named(&["t0", "t1"]);
        self.mostly(usual, &[self.prefix.clone() + "absent"])
    }

    fn topic_id(&self, topic: &str) -> Uuid {
        self.memory.topic_ids.get(topic).copied().unwrap_or(Uuid::from_u128(99))
    }

    fn partition(&mut self) -> i32 {
        let usual = self.pick(&[0, 0, 1]);
        self.mostly(usual, &[9, -1])
    }

    /// Kafka answers a change before every part of it has heard.
    fn await_topic(&mut self, topic: &str, partitions: i32) {
        wait_until("the topic", || self.kafka.partitions(topic) == partitions);
        (0..partitions)
            .for_each(|partition| wait_until("a leader", || self.kafka.try_offset_at(topic, partition, -1).is_ok()));
        let id = self.kafka.metadata(topic, false).topic_id;
        self.memory.topic_ids.insert(topic.into(), if partitions > 0 { id } else { self.topic_id("") });
        self.let_settle();
    }

    fn let_settle(&self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

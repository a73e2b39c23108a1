//! Consumer groups: what outlasts a crash, and how new partitions are handed out.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::support::kafka::*;
use crate::support::kinesis::shard_id;
use crate::support::{Node, on_every_backend, wait_until};

/// The only member of group "g", which assigns itself every partition of topic "t".
#[derive(Default)]
struct Member {
    id: StrBytes,
    generation: i32,
}

impl Member {
    /// Returns the partitions that the coordinator let it have.
    fn join(&mut self, kafka: &mut Kafka, assignor: &str) -> Vec<i32> {
        let join = (JoinGroupRequest::default().with_group_id(name("g")).with_member_id(self.id.clone()))
            .with_session_timeout_ms(60_000)
            .with_protocol_type(name("consumer"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(name(assignor))]);
        let joined = kafka.call(&join, 3);
        (self.id, self.generation) = (joined.member_id, joined.generation_id);
        let all = TopicPartition::default().with_topic(name("t")).with_partitions((0..kafka.partitions("t")).collect());
        let mut encoded = vec![0, 1];
        ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]).encode(&mut encoded, 1).unwrap();
        let own =
            SyncGroupRequestAssignment::default().with_member_id(self.id.clone()).with_assignment(Bytes::from(encoded));
        let sync = SyncGroupRequest::default().with_group_id(name("g")).with_member_id(self.id.clone());
        let mut given = kafka.call(&sync.with_generation_id(self.generation).with_assignments(vec![own]), 3).assignment;
        let version = given.get_i16();
        ConsumerProtocolAssignment::decode(&mut given, version).unwrap().assigned_partitions.remove(0).partitions
    }

    fn heartbeat(&self, kafka: &mut Kafka) -> Result<(), Code> {
        let request = HeartbeatRequest::default().with_group_id(name("g")).with_member_id(self.id.clone());
        outcome(kafka.call(&request.with_generation_id(self.generation), 3).error_code)
    }

    fn commit(&self, kafka: &mut Kafka, offset: i64) -> Result<(), Code> {
        let request = commit_request("g", "t", [(0, offset)]).with_member_id(self.id.clone());
        kafka.commit(&request.with_generation_id_or_member_epoch(self.generation))
    }
}

/// Key "b" has three records in partition 0, and after a split one in partition 1. The group has read one.
fn split_under_a_group(aws: &Node, broker: &Node) {
    let (kinesis, mut kafka) = (aws.kinesis(), broker.kafka());
    kafka.create("t", 1);
    (0..3).for_each(|n| drop(kinesis.put("t", "b", n.to_string())));
    kafka.commit(&commit_request("g", "t", [(0, 1)])).unwrap();
    kinesis.split("t", &shard_id(0), 1 << 127);
    kinesis.put("t", "b", "3");
    wait_until("a new partition", || kafka.partitions("t") == 2);
}

#[test]
fn members_and_commits_outlast_a_crash() {
    on_every_backend(|node, _| {
        let (mut kafka, mut member) = (node.kafka(), Member::default());
        kafka.create("t", 200);
        kafka.commit(&commit_request("g", "t", (0..200).map(|partition| (partition, 5)))).unwrap();
        member.join(&mut kafka, "range");
        member.commit(&mut kafka, 7).unwrap();
        node.restart();
        let mut kafka = node.kafka();
        assert_eq!([0, 199].map(|partition| kafka.committed("g", "t", partition)), [7, 5]);
        assert_eq!((member.heartbeat(&mut kafka), member.commit(&mut kafka, 8)), (Ok(()), Ok(())));
        assert_eq!(kafka.commit(&commit_request("g", "t", [(0, 0)])), Err(Code::UnknownMemberId));
    });
}

#[test]
fn a_new_partition_starts_at_its_beginning_once_its_ancestor_is_read() {
    let local = Node::start("");
    let aws = Node::rehearsal("");
    let gateway = Node::gateway(&aws, "", "");
    for (mut broker, aws) in [(local, None), (gateway, Some(&aws))] {
        split_under_a_group(aws.unwrap_or(&broker), &broker);
        let (mut kafka, mut member) = (broker.kafka(), Member::default());
        assert_eq!([kafka.committed("g", "t", 1), kafka.committed("another", "t", 1)], [0, -1]);
        assert_eq!(member.join(&mut kafka, "range"), [0]);
        member.commit(&mut kafka, 2).unwrap();
        broker.restart();
        let mut kafka = broker.kafka();
        assert_eq!(member.heartbeat(&mut kafka), Ok(()));
        member.commit(&mut kafka, 3).unwrap();
        wait_until("the release", || member.heartbeat(&mut kafka) == Err(Code::RebalanceInProgress));
        assert_eq!((member.join(&mut kafka, "range"), kafka.values("t", 1)), (vec![0, 1], vec!["3".into()]));
    }
}

#[test]
fn a_group_that_makes_no_progress_is_released_with_a_warning() {
    let node = Node::start("max_hold: 300ms");
    split_under_a_group(&node, &node);
    let (mut kafka, mut member) = (node.kafka(), Member::default());
    assert_eq!(member.join(&mut kafka, "cooperative-sticky"), [0]);
    node.await_log("keys may be out of order");
    assert_eq!(member.join(&mut kafka, "cooperative-sticky"), [0, 1]);
}

#[test]
fn an_unknown_assignor_is_never_held() {
    let node = Node::start("");
    split_under_a_group(&node, &node);
    assert_eq!(Member::default().join(&mut node.kafka(), "stream"), [0, 1]);
}

#[test]
fn the_offsets_topic_is_listed_once_groups_are_in_use_and_cannot_be_changed() {
    let node = Node::start("");
    let (mut kafka, topic) = (node.kafka(), "__consumer_offsets");
    let all = MetadataRequest::default().with_topics(None);
    assert!(kafka.call(&all, 12).topics.is_empty());
    kafka.call(&FindCoordinatorRequest::default().with_key(name("g")), 3);
    assert!(kafka.call(&all, 12).topics[0].is_internal);
    let written = kafka.produce(topic, 0, crate::support::batches::batch(["v"])).map(drop);
    assert_eq!([written, kafka.delete(topic), kafka.grow(topic, 2)], [Err(Code::InvalidTopicException); 3]);
    assert_eq!(kafka.bounds(topic, 0), (0, 0));
}

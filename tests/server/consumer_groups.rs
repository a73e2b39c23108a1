//! The consumer group protocol through restarts, and beside the classic one.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::*;

use crate::one;
use crate::support::kafka::*;
use crate::support::kinesis::*;
use crate::support::{Node, on_every_backend, wait_until};

struct Member(ConsumerGroupHeartbeatRequest);

impl Member {
    fn new(id: &str) -> Self {
        Self(one!(
            ConsumerGroupHeartbeatRequest,
            group_id = name("g"),
            member_id = name(id),
            rebalance_timeout_ms = 60_000,
            subscribed_topic_regex = Some(name("t.*")),
            topic_partitions = Some(Vec::new())
        ))
    }

    /// Returns the partitions that it then owns.
    fn beat(&mut self, node: &Node) -> Result<Vec<i32>, Code> {
        let reply = node.kafka().call(&self.0, 1);
        outcome(reply.error_code)?;
        let topics = reply.assignment.map(|given| given.topic_partitions).unwrap_or_default().into_iter();
        let owned: Vec<_> =
            topics.map(|t| one!(TopicPartitions, topic_id = t.topic_id, partitions = t.partitions)).collect();
        (self.0.member_epoch, self.0.topic_partitions) = (reply.member_epoch, Some(owned.clone()));
        Ok(owned.into_iter().flat_map(|topic| topic.partitions).collect())
    }

    fn commit(&self, node: &Node, epoch: i32, partition: i32, offset: i64) -> Result<(), Code> {
        let request = commit_request("g", "t", [(partition, offset)]).with_member_id(self.0.member_id.clone());
        outcome(
            node.kafka().call(&request.with_generation_id_or_member_epoch(epoch), 9).topics[0].partitions[0].error_code,
        )
    }
}

#[test]
fn a_rebalance_goes_on_through_crashes_and_a_former_owner_cannot_commit() {
    on_every_backend(|node, _| {
        node.kafka().create("t", 2);
        let (mut first, mut second) = (Member::new("a"), Member::new("b"));
        assert_eq!((first.beat(node), second.beat(node)), (Ok(vec![0, 1]), Ok(vec![])));
        let old_epoch = first.0.member_epoch;
        let kept = first.beat(node).unwrap();
        node.restart();
        assert_eq!((second.beat(node), first.beat(node)), (Ok(vec![]), Ok(kept.clone())));
        node.restart();
        assert_eq!(second.beat(node), Ok(vec![1 - kept[0]]));
        assert_eq!(first.commit(node, old_epoch, kept[0], 0), Ok(()));
        assert_eq!(first.commit(node, old_epoch, 1 - kept[0], 0), Err(Code::StaleMemberEpoch));
    });
}

#[test]
fn a_group_changes_its_protocol_only_while_empty_and_keeps_its_commits() {
    let node = Node::start("topics: [{topic: t}]");
    let protocols = vec![one!(join_group_request::JoinGroupRequestProtocol, name = name("range"))];
    let join = one!(
        JoinGroupRequest,
        group_id = name("g"),
        session_timeout_ms = 60_000,
        protocol_type = name("consumer"),
        protocols = protocols
    );
    let mut member = Member::new("a");
    member.beat(&node).unwrap();
    member.commit(&node, member.0.member_epoch, 0, 7).unwrap();
    assert_eq!(outcome(node.kafka().call(&join, 3).error_code), Err(Code::InconsistentGroupProtocol));
    member.0.member_epoch = -1;
    member.beat(&node).unwrap();
    assert_eq!(outcome(node.kafka().call(&join, 3).error_code), Ok(()));
    assert_eq!((Member::new("b").beat(&node), node.kafka().committed("g", "t", 0)), (Err(Code::GroupIdNotFound), 7));
}

#[test]
fn a_partition_from_a_split_is_held_back_until_its_parent_is_read() {
    let node = Node::start("");
    let (kinesis, mut member) = (node.kinesis(), Member::new("a"));
    // The MD5 of this key lies in the upper half.
    let put = || kinesis.put("t", "b", "v");
    kinesis.create("t", 1);
    put();
    assert_eq!(member.beat(&node), Ok(vec![0]));
    member.commit(&node, member.0.member_epoch, 0, 0).unwrap();
    kinesis.split("t", &shard_id(0), 1 << 127);
    put();
    assert_eq!((node.kafka().partitions("t"), member.beat(&node)), (2, Ok(vec![0])));
    member.commit(&node, member.0.member_epoch, 0, 1).unwrap();
    wait_until("the release", || member.beat(&node) == Ok(vec![0, 1]));
}

//! Fetch sessions.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::one;
use crate::support::Node;
use crate::support::batches::batch;
use crate::support::kafka::*;

fn opening(partitions: i32) -> FetchRequest {
    let mut request = fetch_request("t", 0, 0).with_session_epoch(0).with_max_wait_ms(0);
    let first = request.topics[0].partitions[0].clone();
    request.topics[0].partitions = (0..partitions).map(|index| first.clone().with_partition(index)).collect();
    request
}

/// Each partition of the reply, and whether it has records.
fn told(reply: &FetchResponse) -> Vec<(i32, bool)> {
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| (partition.partition_index, !partition.records.as_ref().unwrap().is_empty())).collect()
}

#[test]
fn only_changes_are_sent_and_a_wrong_epoch_or_id_is_refused() {
    let node = Node::start("topics: [{topic: t, partitions: 3}]");
    let kafka = &mut node.kafka();
    let opened = kafka.call(&opening(3), FETCH);
    assert_eq!(told(&opened).len(), 3);
    let next = |epoch| one!(FetchRequest, session_id = opened.session_id, session_epoch = epoch);
    assert_eq!(told(&kafka.call(&next(1), FETCH)), []);
    (1..3).for_each(|partition| _ = kafka.produce("t", partition, batch(["a"])).unwrap());
    assert_eq!(told(&kafka.call(&next(2), FETCH)), [(1, true), (2, true)]);
    let moved = next(3).with_topics(fetch_request("t", 1, 1).topics);
    let forgotten = vec![one!(ForgottenTopic, topic = name("t"), partitions = vec![2])];
    assert_eq!(told(&kafka.call(&moved.with_forgotten_topics_data(forgotten), FETCH)), []);

    assert_eq!(outcome(kafka.call(&next(3), FETCH).error_code), Err(Code::InvalidFetchSessionEpoch));
    assert_eq!(kafka.call(&next(-1), FETCH).session_id, 0);
    assert_eq!(outcome(kafka.call(&next(4), FETCH).error_code), Err(Code::FetchSessionIdNotFound));
}

#[test]
fn partitions_take_turns_when_a_reply_has_room_for_one() {
    let node = Node::start("topics: [{topic: t, partitions: 3}]");
    let kafka = &mut node.kafka();
    (0..3).for_each(|partition| _ = kafka.produce("t", partition, batch(["a"])).unwrap());
    let session_id = kafka.call(&opening(3).with_max_bytes(1), FETCH).session_id;
    let next = |epoch| one!(FetchRequest, session_id = session_id, session_epoch = epoch, max_bytes = 1);
    assert_eq!([1, 2, 3].map(|epoch| told(&kafka.call(&next(epoch), FETCH))), [[(1, true)], [(2, true)], [(0, true)]]);
}

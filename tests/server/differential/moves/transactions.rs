//! Transactions.

use crate::support::wait_until;
use kafka_protocol::messages::*;

use super::{Played, Player};
use crate::one;
use crate::support::kafka::*;

/// A transactional id, and what its producer claims to be.
fn claim(player: &mut Player) -> (String, (i64, i16)) {
    let id = player.named(&["x0", "x0", "x1"]);
    let (producer, epoch) = player.memory.producers.get(&id).copied().unwrap_or((i64::MAX, 0));
    (id, player.mostly((producer, epoch), &[(producer, (epoch - 1).max(0)), (producer, epoch + 1), (i64::MAX, epoch)]))
}

fn await_markers(player: &mut Player, id: &str) {
    let request = one!(DescribeTransactionsRequest, transactional_ids = vec![name(id)]);
    wait_until("the markers", || {
        !player.kafka.call(&request, 0).transaction_states[0].transaction_state.starts_with("Prepare")
    });
}

pub fn init(player: &mut Player) -> Played {
    let (version, (id, claimed)) = (player.version::<InitProducerIdRequest>(), claim(player));
    let (producer, epoch) = player.pick(&[(-1, -1), (-1, -1), claimed, (-1, 0)][..if version < 3 { 1 } else { 4 }]);
    let request = one!(
        InitProducerIdRequest,
        transactional_id = player.mostly(Some(name(&id)), &[None, Some(name(""))]),
        transaction_timeout_ms = player.mostly(900_000, &[0, 900_001]),
        producer_id = producer.into(),
        producer_epoch = epoch
    );
    player.play_and(&request, version, |player, reply| {
        if reply.error_code == 0 && request.transactional_id.is_some() {
            player.memory.producers.insert(id, (reply.producer_id.0, reply.producer_epoch));
        }
    })
}

pub fn produce(player: &mut Player) -> Played {
    let (id, claimed) = claim(player);
    super::records::produce_as(player, Some(&id), claimed)
}

pub fn add_partitions(player: &mut Player) -> Played {
    let (version, (id, (producer, epoch))) = (player.version::<AddPartitionsToTxnRequest>(), claim(player));
    let (topic, partitions) = (player.lasting_topic(), vec![0, player.mostly(1, &[9])]);
    let request = one!(
        AddPartitionsToTxnRequest,
        v3_and_below_transactional_id = name(&id),
        v3_and_below_producer_id = producer.into(),
        v3_and_below_producer_epoch = epoch,
        v3_and_below_topics = vec![one!(
            add_partitions_to_txn_request::AddPartitionsToTxnTopic,
            name = name(&topic),
            partitions = partitions
        )]
    );
    player.play(&request, version)
}

pub fn add_offsets(player: &mut Player) -> Played {
    let (version, (id, (producer, epoch))) = (player.version::<AddOffsetsToTxnRequest>(), claim(player));
    let group = name(&player.named(&["staged"]));
    player.play(
        &one!(
            AddOffsetsToTxnRequest,
            transactional_id = name(&id),
            producer_id = producer.into(),
            producer_epoch = epoch,
            group_id = group
        ),
        version,
    )
}

/// Each transactional id has a partition of its own, since Kafka orders commits by arrival and shardgate by their end.
pub fn commit_offsets(player: &mut Player) -> Played {
    let (version, (id, (producer, epoch))) = (player.version::<TxnOffsetCommitRequest>(), claim(player));
    let (topic, partition) = (player.lasting_topic(), player.mostly(i32::from(id.ends_with('1')), &[9]));
    let wanted = one!(
        txn_offset_commit_request::TxnOffsetCommitRequestPartition,
        partition_index = partition,
        committed_offset = player.random.i64(0..9)
    );
    let topic = one!(
        txn_offset_commit_request::TxnOffsetCommitRequestTopic,
        name = name(&topic),
        topic_id = player.topic_id(&topic),
        partitions = vec![wanted]
    );
    let group = name(&player.named(&["staged"]));
    let request = one!(
        TxnOffsetCommitRequest,
        transactional_id = name(&id),
        producer_id = producer.into(),
        producer_epoch = epoch,
        group_id = group,
        topics = vec![topic]
    );
    player.play(&request, version)
}

pub fn end(player: &mut Player) -> Played {
    let (version, (id, (producer, epoch))) = (player.version::<EndTxnRequest>(), claim(player));
    let request = one!(
        EndTxnRequest,
        transactional_id = name(&id),
        producer_id = producer.into(),
        producer_epoch = epoch,
        committed = player.random.bool()
    );
    player.play_and(&request, version, |player, reply| {
        await_markers(player, &id);
        if reply.error_code == 0 && version >= 5 {
            player.memory.producers.insert(id, (reply.producer_id.0, reply.producer_epoch));
        }
    })
}

pub fn describe(player: &mut Player) -> Played {
    let (version, id) = (player.version::<DescribeTransactionsRequest>(), claim(player).0);
    let request =
        one!(DescribeTransactionsRequest, transactional_ids = vec![name(&player.mostly(id, &[String::new()]))]);
    player.play(&request, version)
}

pub fn list(player: &mut Player) -> Played {
    let version = player.version::<ListTransactionsRequest>();
    let states = player.pick(&[&[][..], &["Ongoing"], &["Empty", "CompleteAbort", "Unheard"]]);
    let pattern = player.pick(&[None, Some(".*x1"), Some("x1"), Some("(")]).filter(|_| version >= 2);
    player.play(
        &one!(
            ListTransactionsRequest,
            state_filters = states.iter().map(|state| name(state)).collect(),
            transactional_id_pattern = pattern.map(name)
        ),
        version,
    )
}

pub fn describe_producers(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<DescribeProducersRequest>(), player.lasting_topic());
    let topics = vec![one!(
        describe_producers_request::TopicRequest,
        name = name(&topic),
        partition_indexes = vec![player.partition()]
    )];
    player.play(&one!(DescribeProducersRequest, topics = topics), version)
}

/// Only for partitions that do not exist: any other marker would leave Kafka's coordinator behind.
pub fn write_markers(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<WriteTxnMarkersRequest>(), player.lasting_topic());
    let topics =
        vec![one!(write_txn_markers_request::WritableTxnMarkerTopic, name = name(&topic), partition_indexes = vec![9])];
    player.play(
        &one!(
            WriteTxnMarkersRequest,
            markers = vec![one!(write_txn_markers_request::WritableTxnMarker, producer_id = 5.into(), topics = topics)]
        ),
        version,
    )
}

//! Writing and reading records.

use crate::support::batches::{decode, encode, record};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use super::{Played, Player};
use crate::one;
use crate::support::kafka::*;

/// Before any marker, and not by so much that Kafka would begin a segment for one, and end a fetch there.
static EARLIEST: LazyLock<i64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 60_000);

/// Without `id`, the producer is not transactional, and may not be idempotent either.
pub fn produce_as(player: &mut Player, id: Option<&str>, (producer_id, producer_epoch): (i64, i16)) -> Played {
    let (version, partition) = (player.version::<ProduceRequest>(), player.partition());
    let topic = if id.is_some() { player.lasting_topic() } else { player.topic() };
    let key = (producer_id, producer_epoch, topic.clone(), partition);
    let (next, count) = (player.memory.sequences.get(&key).copied().unwrap_or(0), player.pick(&[1, 3]));
    let sequence = player.mostly(next, &[(next - count).max(0), next + next.signum()]);
    let compression =
        player.pick(&[Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd]);
    let records: Vec<_> = (0..count)
        .map(|_| Record {
            transactional: id.is_some(),
            producer_id,
            producer_epoch,
            sequence: if producer_id < 0 { -1 } else { sequence },
            timestamp: *EARLIEST + player.random.i64(0..1000),
            ..record(player.pick(&[Some("a"), Some("b"), None]), player.random.u8(..).to_string())
        })
        .collect();
    let batch = encode(records, compression);
    let damaged = [&batch[..batch.len() - 1], &[!batch[batch.len() - 1]]].concat().into();
    let oversized = encode([record(None, vec![0; 1 << 20])], Compression::None);
    let batch = player.mostly(batch.clone(), &[damaged, [&batch[..], &batch].concat().into(), Bytes::new(), oversized]);
    let mut request = produce_request(&topic, [(partition, batch)]).with_transactional_id(id.map(name));
    request.acks = player.mostly(-1, &[1, 2]);
    request.topic_data[0].topic_id = player.topic_id(&topic);
    let mut played = player.play_and(&request, version, |player, reply| {
        if offset_of(reply).is_ok() {
            player.memory.sequences.insert(key, next.max(sequence + count));
        }
    });
    played.request = format!(
        "v{version} {topic}-{partition} {id:?} epoch {producer_epoch} sequence {sequence} of {next} acks {}",
        request.acks
    );
    played
}

pub fn produce(player: &mut Player) -> Played {
    let producer = player.pick(&[(-1, -1), player.memory.producers[""]]);
    produce_as(player, None, producer)
}

pub fn fetch(player: &mut Player) -> Played {
    let (version, topic, partition) = (player.version::<FetchRequest>(), player.topic(), player.partition());
    let offset = player.pick(&[0, 0, 1, 4, 9]);
    let mut request = fetch_request(&topic, partition, player.mostly(offset, &[-1, 100_000])).with_max_wait_ms(0);
    request.isolation_level = player.pick(&[0, 1]);
    request.topics[0].topic_id = player.topic_id(&topic);
    request.topics[0].partitions[0].partition_max_bytes = player.mostly(1 << 20, &[1]);
    request.topics[0].partitions[0].current_leader_epoch = player.mostly(-1, &[0, 5]);
    let (id, epoch) = player.memory.fetch_session;
    let in_session = player.mostly((id, epoch), &[(id, epoch + 3), (12345, 1), (id, -1)]);
    if version >= 7 {
        (request.session_id, request.session_epoch) = player.pick(&[(0, -1), (0, -1), (0, 0), in_session]);
    }
    player.play_and(&request, version, |player, reply| {
        if reply.session_id != 0 {
            player.memory.fetch_session = (reply.session_id, request.session_epoch + 1);
        }
        // A session may name a topic again after another.
        reply.responses.sort_by_key(|topic| {
            (topic.topic.clone(), player.memory.topic_ids.values().position(|&id| id == topic.topic_id))
        });
        reply.responses.dedup_by(|later, first| {
            let is_same = (&later.topic, later.topic_id) == (&first.topic, first.topic_id);
            if is_same {
                first.partitions.append(&mut later.partitions);
            }
            is_same
        });
        for found in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            let show = |r: Record| {
                let time = if r.control { 0 } else { r.timestamp };
                format!("{} {time} {:?} {:?} {} {};", r.offset, r.key, r.value, r.transactional, r.producer_epoch)
            };
            found.records =
                found.records.take().map(|bytes| decode(bytes).into_iter().map(show).collect::<String>().into());
        }
    })
}

pub fn list_offsets(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<ListOffsetsRequest>(), player.topic());
    let time = player.pick(&[-1, -1, -2, -3, 0, *EARLIEST + 500, *EARLIEST + 900, i64::MAX]);
    let wanted = one!(
        list_offsets_request::ListOffsetsPartition,
        partition_index = player.partition(),
        timestamp = player.mostly(time, &[-4, -5, -6, -9])
    );
    let topics = vec![one!(list_offsets_request::ListOffsetsTopic, name = name(&topic), partitions = vec![wanted])];
    let isolation_level = player.pick(&[0, i8::from(version >= 2)]);
    let request = one!(
        ListOffsetsRequest,
        replica_id = BrokerId(-1),
        topics = topics,
        isolation_level = isolation_level,
        timeout_ms = 5000
    );
    // A marker bears the time at which its broker wrote it.
    player.play_and(&request, version, |_, reply| {
        let found = &mut reply.topics[0].partitions[0];
        found.timestamp = found.timestamp.min(*EARLIEST + 1000);
    })
}

pub fn delete_records(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<DeleteRecordsRequest>(), player.named(&["t2", "t2", "absent"]));
    let wanted = one!(
        delete_records_request::DeleteRecordsPartition,
        partition_index = player.partition(),
        offset = player.pick(&[0, 1, -1, -2, 100_000])
    );
    let topics = vec![one!(delete_records_request::DeleteRecordsTopic, name = name(&topic), partitions = vec![wanted])];
    player.play(&one!(DeleteRecordsRequest, topics = topics, timeout_ms = 5000), version)
}

pub fn offset_for_leader_epoch(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<OffsetForLeaderEpochRequest>(), player.topic());
    let wanted = one!(
        offset_for_leader_epoch_request::OffsetForLeaderPartition,
        partition = player.partition(),
        current_leader_epoch = player.mostly(-1, &[0, 5]),
        leader_epoch = player.mostly(0, &[-1, 5])
    );
    let topics = vec![one!(
        offset_for_leader_epoch_request::OffsetForLeaderTopic,
        topic = name(&topic),
        partitions = vec![wanted]
    )];
    player.play(&one!(OffsetForLeaderEpochRequest, topics = topics), version)
}

//! Bytes that formats 1 and 2 wrote to streams and state tables. They must stay readable, so never regenerate them.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::marks::Mark;
use super::numbering::{Numbered, Position, Routes, ShardState};
use super::record::{Binding, Creation, Plan, SavedShard, TopicRecord};
use crate::aws::kinesis::{Identity, ShardRecord};
use crate::batch::Decision;
use crate::batch::testing::values;
use crate::layout::{HashRange, Layout};
use crate::sequencer::Aborted;
use crate::stored;
use crate::types::{Offset, PartitionId};
use crate::types::{SequenceNumber, ShardId, Timestamp, TopicId};

const TOPIC: TopicId = TopicId(uuid::Uuid::from_u128(7));

const KPL_RECORD: &str = "84mawgoBMBIBMBoHCAAQABoBYRoHCAAQABoBYop6YolTR1cAAAAAAAAAAAAAAAAAAAAHARABIkUiQwAAAAAAAAAA\
    AAAAQQAAAAACWLQf9wAAAAAAAQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAABQAAAAAAAAAAAAIAAQEAAQFBYOWRpJHZ\
    7jzWXzHybgrN/LCpTg==";
const KAFKA_RECORD: &str = "iVNHVwAAAAAAAAAAAAAAAAAAAAcBEAEYASJHIkUAAAAAAAAAAAAAADkAAAAAAjwXB3EAAAAAAAAAAAAAAAAAAAAA\
    AAAAAAAAAAAAAAAAAAUAAAAAAAIAAAABDgAAAAECYwD8xEF+";
const MARK: &str = "AZcAk4GlQWZ0ZXKhMgKBAJeTAwCBBZMAApKTAAIAkwIBApIBAcDOAJiWg8ySAADNE4iSzgABUYAAkwECzPfCwhDD\
    mso=";
const PLANNED: &str = "AYGnUGxhbm5lZJXEEAAAAAAAAAAAAAAAAAAAAAehc4GscmV0ZW50aW9uLm1zpDEwMDACkgED1Blo3g==";
const BOUND: &str = "AYGlQm91bmSYxBAAAAAAAAAAAAAAAAAAAAAHoXOSo2FybgTDgaxyZXRlbnRpb24ubXOkMTAwMJKSk8QQAAAAAAAA\
    AAQAAAAAAAAAAJLEEAAAAAAAAAAAAAAAAAAAAADEEH////////////////////+Qk8QQgAAAAAAAAAQAAAAAAAAA\
    AJLEEIAAAAAAAAAAAAAAAAAAAADEEP////////////////////+QkpKSxBAAAAAAAAAAAAAAAAAAAAAAxBB/////\
    ////////////////galQYXJ0aXRpb24AkpLEEIAAAAAAAAAAAAAAAAAAAADEEP////////////////////+BqVBh\
    cnRpdGlvbgEGA45cjVc=";
const SHARD: &str = "AZMAksQQAAAAAAAAAAAAAAAAAAAAAMQQ/////////////////////5KSksQQAAAAAAAAAAAAAAAAAAAAAMQQf///\
    /////////////////4GpUGFydGl0aW9uAJKSxBCAAAAAAAAAAAAAAAAAAAAAxBD/////////////////////galQ\
    YXJ0aXRpb24B+JAw9w==";
const KPL_MARKER: &str = "84mawhIUNzM3ODY5NzYyOTQ4MzgyMDY0NjSKem+JU0dXAAAAAAAAAAAAAAAAAAAABwIQARgBIlAiTgAAAAAAAAAA\
    AAAAQgAAAAACmYQBlQAwAAAAAAAAAAAAAAABAAAAAAAAAAEAAAAAAAAABQAA/////wAAAAEgAAAACAAAAAAMAAAA\
    AAAAAAdsVdkthMQ5/T0AjyqwwnPFGiN3";
const KAFKA_MARKER: &str = "iVNHVwAAAAAAAAAAAAAAAAAAAAcCEAEYAiJQIk4AAAAAAAAAAAAAAEIAAAAAApmEAZUAMAAAAAAAAAAAAAAAAQAA\
    AAAAAAABAAAAAAAAAAUAAP////8AAAABIAAAAAgAAAAADAAAAAAAAABqPZU9";

fn bytes(base64: &str) -> Bytes {
    BASE64_STANDARD.decode(base64).unwrap().into()
}

fn layout() -> Layout {
    Layout::new(&[HashRange::ALL], 2)
}

fn number(records: [Bytes; 2]) -> (Mark, Numbered) {
    let (layout, mut numbered) = (layout(), Numbered::default());
    let routes = Routes::new(TOPIC, HashRange::ALL, layout.ranges_in(HashRange::ALL), &layout);
    let state = ShardState { position: Position::From(Timestamp(0)), clock: Timestamp(0), partitions: BTreeMap::new() };
    let mut mark = Mark::first(state, Timestamp(5000), Duration::from_hours(24));
    for (data, n) in records.into_iter().zip(1..) {
        let record =
            ShardRecord { sequence: SequenceNumber(n.to_string()), arrival: Timestamp(n), partition_key: None, data };
        mark.state.number(&routes, &record, &mut numbered).unwrap();
        mark.span.add(&record);
    }
    mark.reserve_offsets();
    (mark, numbered)
}

fn topic_records() -> [TopicRecord; 2] {
    let (id, overrides) = (TOPIC, BTreeMap::from([("retention.ms".into(), "1000".into())]));
    let creation = Some(Creation { shards: 1, asked_at: Some(Timestamp(3)) });
    let plan = Plan { id, stream: "s".into(), overrides: overrides.clone(), partitions: Some(2), creation };
    let identity = Identity { arn: "arn".into(), created: Timestamp(4) };
    let (layout, start) = (layout(), Timestamp(6));
    let binding =
        Binding { id, stream: "s".into(), identity, is_owned: true, overrides, layout, start, wanted_partitions: 3 };
    [TopicRecord::Planned(plan), TopicRecord::Bound(binding)]
}

#[test]
fn envelopes_are_numbered_as_they_were() {
    let (mark, numbered) = number([KPL_RECORD, KAFKA_RECORD].map(bytes));
    let found: Vec<_> = numbered.batches.iter().map(|numbered| (numbered.offset.0, values(&numbered.batch))).collect();
    assert_eq!(found, [(0, vec!["a".into(), "b".into()]), (2, vec!["c".into()])]);
    assert_eq!(stored::decode(&bytes(MARK)), Ok(mark));
}

#[test]
fn topics_and_shards_are_read_as_they_were_saved() {
    assert_eq!([PLANNED, BOUND].map(|saved| stored::decode::<TopicRecord>(&bytes(saved)).unwrap()), topic_records());
    assert_eq!(stored::decode(&bytes(SHARD)), Ok(SavedShard::new(ShardId::default(), HashRange::ALL, &layout())));
}

#[test]
fn markers_and_aborts_of_format_2_are_read_as_they_were() {
    let (_, numbered) = number([KPL_MARKER, KAFKA_MARKER].map(bytes));
    let found: Vec<_> =
        numbered.batches.iter().map(|numbered| (numbered.offset.0, numbered.batch.decision())).collect();
    assert_eq!(found, [(0, Some(Decision::Abort)), (1, Some(Decision::Abort))]);
    let aborted = Aborted { producer: 1, first: Offset(2), marker: Offset(3), stable: Offset(4) };
    stored::assert_released("ApIFkZQBAgME6j4fuA==", &(PartitionId(5), vec![aborted]));
}

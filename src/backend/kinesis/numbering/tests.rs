use super::*;
use crate::batch::testing::{batch_of, stamped, values};
use crate::format::aggregate::{Aggregate, UserRecord};
use crate::format::{Address, DEFAULT_RECORD_BYTES};
use crate::stored;

const TOPIC: TopicId = TopicId(uuid::Uuid::from_u128(7));

/// A shard with two partitions. The key "a" hashes to the first, and "b" to the second.
struct Rig {
    routes: Routes,
    state: ShardState,
    shard: Vec<ShardRecord>,
    out: Numbered,
}

fn start() -> ShardState {
    ShardState { position: Position::From(Timestamp(0)), clock: Timestamp(0), partitions: BTreeMap::new() }
}

fn puts(format: Packing, batch: &Batch, epoch: u64, first_counter: u64) -> Vec<Bytes> {
    let address = Address { topic: TOPIC, partition: PartitionId(0), anchor: HashKey(0) };
    let pieces = format.split(&batch.validate(MAX_INFLATED_BYTES).unwrap(), DEFAULT_RECORD_BYTES).unwrap();
    let put = |(piece, counter)| format.encode(address, PutId { epoch, counter }, piece).into();
    pieces.chunks(1).zip(first_counter..).map(put).collect()
}

fn put(value: &str, epoch: u64, counter: u64) -> Bytes {
    puts(Packing::Kpl, &batch_of(0, [value]), epoch, counter).remove(0)
}

impl Rig {
    fn new() -> Self {
        Self::with(&Layout::new(&[HashRange::ALL], 2))
    }

    fn with(layout: &Layout) -> Self {
        let routes = Routes::new(TOPIC, HashRange::ALL, layout.ranges_in(HashRange::ALL), layout);
        Self { routes, state: start(), shard: Vec::new(), out: Numbered::default() }
    }

    fn land(&mut self, key: &str, data: impl Into<Bytes>, arrival: i64) -> Result<(), Blocked> {
        let sequence = SequenceNumber((self.shard.len() + 8).to_string());
        self.shard.push(ShardRecord {
            sequence,
            arrival: Timestamp(arrival),
            partition_key: Some(key.into()),
            data: data.into(),
        });
        self.state.number(&self.routes, self.shard.last().unwrap(), &mut self.out)
    }

    fn partition(&self, id: u32) -> Vec<String> {
        let batches = self.out.batches.iter().filter(|numbered| numbered.partition == PartitionId(id));
        batches.flat_map(|numbered| values(&numbered.batch)).map(|value| String::from_utf8(value).unwrap()).collect()
    }
}

#[test]
fn repeated_late_and_stale_puts_get_no_offsets() {
    let mut rig = Rig::new();
    for (value, epoch, counter) in
        [("one", 1, 1), ("one", 1, 1), ("two", 1, 3), ("late", 1, 2), ("new", 2, 1), ("stale", 1, 4)]
    {
        rig.land("0", put(value, epoch, counter), 0).unwrap();
    }
    assert_eq!(rig.partition(0), ["one", "two", "new"]);
    assert_eq!(rig.out.puts.last().unwrap().outcomes, None);
}

#[test]
fn a_producers_retry_through_a_new_gateway_gets_its_first_offset() {
    let mut rig = Rig::new();
    let batch = stamped(&batch_of(0, ["once"]), 9, 0, 0);
    rig.land("a", "native", 0).unwrap();
    for epoch in [1, 2] {
        rig.land("0", puts(Packing::Kafka, &batch, epoch, 1).remove(0), 0).unwrap();
        assert_eq!(rig.out.puts.last().unwrap().outcomes, Some(vec![Ok(Offset(1))]));
    }
    assert_eq!(rig.partition(0), ["native", "once"]);
}

#[test]
fn each_user_record_of_an_aggregate_goes_to_its_keys_partition() {
    let mut rig = Rig::new();
    let records = [("a", "1"), ("b", "2"), ("a", "3")]
        .map(|(key, data)| UserRecord { partition_key: key.into(), data: data.into() });
    rig.land("a", Aggregate { records: records.into(), private: Bytes::new() }.encode(HashKey(0)), 0).unwrap();
    assert_eq!([rig.partition(0), rig.partition(1)], [vec!["1", "3"], vec!["2"]]);
}

#[test]
fn a_record_for_a_dormant_range_changes_nothing() {
    let mut layout = Layout::new(&[HashRange::ALL], 1);
    layout.cut(HashKey(1 << 127), |_| Offset(0));
    let mut rig = Rig::with(&layout);
    assert_eq!(rig.land("b", "value", 5), Err(Blocked::Dormant(HashKey(1 << 127))));
    assert_eq!(rig.state, start());
}

#[test]
fn a_batch_in_pieces_appears_whole_or_not_at_all() {
    let batch = batch_of(0, vec!["x".repeat(600_000); 4]);
    for format in [Packing::Kpl, Packing::Kafka] {
        let pieces = puts(format, &batch, 1, 1);
        let outcome = |skipped: usize, delay: Duration| {
            let mut rig = Rig::new();
            for (index, piece) in pieces.iter().enumerate().filter(|&(index, _)| index != skipped) {
                assert!(rig.out.batches.is_empty());
                rig.land("0", piece.clone(), (delay.as_millis() as usize * index) as i64).unwrap();
            }
            rig.partition(0).len()
        };
        assert_eq!([outcome(99, Duration::ZERO), outcome(1, Duration::ZERO), outcome(99, PIECES_LIFETIME)], [4, 0, 0]);
    }
}

#[test]
fn resuming_from_a_saved_state_at_any_record_gives_the_same_offsets() {
    let large = batch_of(0, vec!["x".repeat(600_000); 2]);
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new();
        let mut saved = Vec::new();
        let mut pieces = Vec::new();
        for step in 0..40 {
            saved.push((stored::encode(&rig.state), rig.out.batches.len()));
            let (epoch, counter) = (1 + step / 15 - u64::from(step > 15 && random.u8(..9) == 0), step * 10);
            let idempotent = stamped(&batch_of(0, ["kafka"]), random.i64(0..2), 0, random.i32(0..4));
            let data = pieces.pop().unwrap_or_else(|| match random.u8(..12) {
                0 => {
                    pieces = puts(Packing::Kafka, &large, epoch, counter);
                    pieces.remove(0)
                }
                1..4 => "native".into(),
                4 if step > 0 => rig.shard[random.usize(..rig.shard.len())].data.clone(),
                _ => puts(Packing::Kpl, &idempotent, epoch, counter).remove(0),
            });
            let arrival = step as i64 * 3_000_000 + random.i64(0..5_000_000);
            rig.land(random.choice(["a", "b"]).unwrap(), data, arrival).unwrap();
        }
        for (bytes, numbered_before) in saved {
            let (mut state, mut out) = (stored::decode::<ShardState>(&bytes).unwrap(), Numbered::default());
            state.sweep();
            rig.shard.iter().for_each(|record| state.number(&rig.routes, record, &mut out).unwrap());
            assert!(out.batches == rig.out.batches[numbered_before..], "seed {seed}");
        }
    }
}

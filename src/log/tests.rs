use super::*;
use crate::batch::testing::{batch_of, values};
use crate::error::Error;

const ROLLING: Rolling = Rolling { bytes: 20_000, age: Duration::from_secs(3600) };
const EVERYTHING: ReadLimit = ReadLimit { bytes: usize::MAX, at_least_one: true };

fn append(log: &mut Log, batch: &Batch, original: &[u8], buffer_bytes: usize) -> Entry {
    let write = Write { batch, original, origin: Origin::Aggregate, shard: ShardId(3) };
    log.append(write, Timestamp(log.end().0), ROLLING, buffer_bytes, |_, _, _| ()).unwrap()
}

#[test]
fn every_offset_reads_back_from_files_and_buffers_alike() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut log = Log::new(folder.path().join("topic/0"), Offset(0));
    for _ in 0..600 {
        let first = log.end().0;
        let batch = batch_of(0, (first..first + random.i64(1..4)).map(|offset| offset.to_string()));
        append(&mut log, &batch, b"", *random.choice(&[0, 500, 4000, 4000]).unwrap());
    }
    assert!(log.summaries().count() > 2);
    let check = |log: &Log| {
        for offset in 0..log.end().0 {
            let limit = ReadLimit { bytes: 300, at_least_one: false };
            let loaded = log.read(Offset(offset), log.end(), limit).unwrap().unwrap().load().unwrap();
            let first = loaded.writes().next().unwrap();
            assert_eq!(values(&first.batch)[(offset - first.entry.offset.0) as usize], offset.to_string().as_bytes());
            assert!(loaded.into_batches().len() <= 300);
        }
    };
    check(&log);
    log.release_buffers().unwrap();
    check(&Log::restore(log.stem.clone(), log.start(), &log.summaries().copied().collect::<Vec<_>>()));
}

#[test]
fn an_original_is_kept_but_not_served_to_kafka() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = Log::new(folder.path().join("0"), Offset(0));
    let batch = batch_of(0, ["user record"]);
    append(&mut log, &batch, b"the aggregate", 0);
    let loaded = log.read(Offset(0), log.end(), EVERYTHING).unwrap().unwrap().load().unwrap();
    let stored = loaded.writes().next().unwrap();
    assert_eq!((&stored.original[..], stored.entry.shard), (&b"the aggregate"[..], ShardId(3)));
    assert_eq!(loaded.into_batches(), batch.bytes());
}

#[test]
fn searches_by_time_and_size_cross_segments() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = Log::new(folder.path().join("0"), Offset(0));
    let size =
        [10, 50, 20, 60, 30, 40].map(|time| append(&mut log, &batch_of(time, [[0; 9_000]]), b"", 0))[0].batch_bytes;
    let first_at = |log: &Log, time| log.find(|e| e.max_timestamp >= Timestamp(time)).unwrap().map(|e| e.offset.0);
    assert_eq!([15, 55, 61].map(|time| first_at(&log, time)), [Some(1), Some(3), None]);
    let keeping = |batches: u32, more: u32| log.start_keeping((batches * size + more).into()).unwrap().0;
    assert_eq!([keeping(0, 0), keeping(1, 0), keeping(2, 1), keeping(9, 0)], [6, 5, 3, 0]);

    assert_eq!(log.advance_start(Offset(5)).len(), 4);
    assert_eq!(first_at(&log, 15), Some(5));
}

#[test]
fn a_damaged_batch_is_reported_and_those_before_it_are_served() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = Log::new(folder.path().join("0"), Offset(0));
    let entries = ["a", "b", "c"].map(|value| append(&mut log, &batch_of(0, [value]), b"", 0));
    let path = log.data_path(Offset(0));
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[entries[1].position as usize + 7] ^= 1;
    std::fs::write(&path, bytes).unwrap();

    let load = |offset| log.read(Offset(offset), log.end(), EVERYTHING).unwrap().unwrap().load();
    assert_eq!(load(0).unwrap().writes().count(), 1);
    assert!(matches!(load(1), Err(Error::Unreadable(_))));
    assert_eq!(load(2).unwrap().writes().count(), 1);
}

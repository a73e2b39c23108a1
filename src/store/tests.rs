use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::FutureExt;

use super::*;
use crate::batch::testing::{batch_of, stamped, values};
use crate::log::{Origin, ReadLimit, Rolling, Write};
use crate::state::{Expect, Key, Page, StateStore};
use crate::types::Offset;
use crate::types::ShardId;

const ROLLING: Rolling = Rolling { bytes: 300_000, age: Duration::from_secs(3600) };

fn key(partition: u32) -> PartitionKey {
    PartitionKey { topic: TopicId(uuid::Uuid::from_u128(1)), partition: PartitionId(partition) }
}

/// A store without its threads: it flushes and checkpoints only when told, and dropping it is a crash.
fn open(folder: &Path) -> Result<Arc<Store>> {
    Store::open(folder, true, Clock::default()).inspect(|store| store.stop_threads())
}

fn append(store: &Store, partition: u32, batch: &crate::batch::Batch) -> Appended {
    let write = Write { batch, original: &[], origin: Origin::Kafka, shard: ShardId(0) };
    store.append(&store.partition(key(partition)), write, ROLLING).unwrap()
}

fn append_flushed(store: &Store, value: &[u8]) {
    append(store, 0, &batch_of(0, [value]));
    store.journal.flush().unwrap();
}

fn contents(store: &Store, partition: u32) -> (i64, Vec<Vec<u8>>) {
    let partition = store.partition(key(partition));
    let log = partition.log().unwrap();
    let (mut offset, mut all) = (log.start(), Vec::new());
    while let Some(extent) =
        log.read(offset, partition.end.get(), ReadLimit { bytes: 1 << 20, at_least_one: true }).unwrap()
    {
        for stored in extent.load().unwrap().writes() {
            offset = stored.entry.end_offset();
            all.extend(values(&stored.batch));
        }
    }
    (log.start().0, all)
}

fn newest_journal(folder: &Path) -> PathBuf {
    let files = fs::read_dir(folder.join("journal")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.metadata().unwrap().len() > 0).max().unwrap()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn random_work_survives_crashes_and_checkpoints() {
    for seed in 0..8 {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut store = open(folder.path()).unwrap();
        let mut model: [(i64, Vec<Vec<u8>>); 3] = Default::default();
        let mut last_sequence = None;
        for step in 0..150u8 {
            let partition = random.u32(..3);
            let (start, kept) = &mut model[partition as usize];
            match random.u8(..20) {
                0 => store.checkpoint().unwrap(),
                1 | 2 => {
                    store.journal.flush().unwrap();
                    append(&store, partition, &batch_of(0, [vec![0xee; *random.choice(&[5, 70_000]).unwrap()]]));
                    drop(store);
                    store = open(folder.path()).unwrap();
                }
                3 => {
                    store.journal.flush().unwrap();
                    *start += kept.drain(..random.usize(..=kept.len())).count() as i64;
                    store.advance_start(&store.partition(key(partition)), Offset(*start)).unwrap();
                }
                _ => {
                    kept.push(vec![step; *random.choice(&[10, 10, 20_000, 100_000]).unwrap()]);
                    let appended = append(&store, partition, &batch_of(0, kept.last()));
                    assert_eq!(appended.offset.0 + 1, *start + kept.len() as i64, "seed {seed}");
                    assert!(
                        appended.sequence > std::mem::replace(&mut last_sequence, appended.sequence),
                        "seed {seed}"
                    );
                }
            }
        }
        store.journal.flush().unwrap();
        assert!([0, 1, 2].map(|partition| contents(&store, partition)) == model, "seed {seed}");
    }
}

#[test]
fn readers_see_a_write_only_once_it_is_flushed() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append(&store, 0, &batch_of(0, ["a"]));
    assert!(contents(&store, 0).1.is_empty());
    store.journal.flush().unwrap();
    assert_eq!(contents(&store, 0).1, [b"a"]);
}

#[test]
fn a_repeat_is_recognised_from_the_journal_and_from_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    for (producer, size) in [(1, 10), (2, 100_000)] {
        let batch = stamped(&batch_of(0, [vec![0; size]]), producer, 0, 0);
        let store = open(folder.path()).unwrap();
        let first = append(&store, 0, &batch).offset;
        store.journal.flush().unwrap();
        for _ in 0..2 {
            let store = open(folder.path()).unwrap();
            let again = append(&store, 0, &batch);
            assert_eq!((again.offset, again.sequence), (first, None));
            store.checkpoint().unwrap();
        }
    }
}

#[test]
fn a_torn_write_is_dropped_wherever_it_was_cut() {
    for cut in [1, 30, 100, 170] {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path()).unwrap();
        append_flushed(&store, b"kept");
        append_flushed(&store, b"torn");
        edit(&newest_journal(folder.path()), |bytes| bytes.truncate(bytes.len() - cut));
        append_flushed(&open(folder.path()).unwrap(), b"next");
        assert_eq!(contents(&open(folder.path()).unwrap(), 0).1, [b"kept", b"next"]);
    }
}

#[test]
fn a_large_write_that_never_reached_its_segment_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append_flushed(&store, b"kept");
    append_flushed(&store, &[7; 100_000]);
    edit(&store.partition(key(0)).log().unwrap().data_path(Offset(0)), |bytes| bytes.truncate(50_000));
    assert_eq!(contents(&open(folder.path()).unwrap(), 0).1, [b"kept"]);
}

#[test]
fn damage_to_a_flushed_write_is_reported_and_not_cut_away() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append_flushed(&store, b"first");
    append_flushed(&store, b"second");
    let journal = newest_journal(folder.path());
    for at in [3, 60] {
        edit(&journal, |bytes| bytes[at] ^= 1);
        assert!(matches!(open(folder.path()), Err(Error::Unreadable(_))));
        edit(&journal, |bytes| bytes[at] ^= 1);
    }
    assert_eq!(contents(&open(folder.path()).unwrap(), 0).1.len(), 2);
}

#[test]
fn a_lost_database_is_reported_and_the_segments_are_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append_flushed(&store, b"record");
    store.close().unwrap();
    fs::remove_file(folder.path().join("checkpoint.db")).unwrap();
    assert!(matches!(open(folder.path()), Err(Error::Unreadable(_))));
    assert!(store.partition(key(0)).log().unwrap().data_path(Offset(0)).exists());
}

#[test]
fn a_dropped_topic_frees_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append_flushed(&store, &[1; 100_000]);
    store.retain_topics(|_| false);
    store.checkpoint().unwrap();
    assert_eq!(fs::read_dir(folder.path().join("topics")).unwrap().count(), 0);
    assert_eq!(contents(&open(folder.path()).unwrap(), 0), (0, vec![]));
}

#[tokio::test]
async fn state_reads_the_same_from_the_overlay_and_the_database() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let mut store = Store::open(folder.path(), false, Clock::default()).unwrap();
    store.stop_threads();
    let mut model = BTreeMap::new();
    for _ in 0..500 {
        let name = random.u8(..12).to_string();
        let key = Key::new("space", &name);
        match random.u8(..12) {
            0 => store.checkpoint().unwrap(),
            1 => {
                store = Store::open(folder.path(), false, Clock::default()).unwrap();
                store.stop_threads();
            }
            2..6 => store.delete(&key, model.remove(&name).into()).await.unwrap(),
            _ => {
                let before = model.get(&name).copied().into();
                model.insert(name.clone(), store.put(&key, Bytes::new(), before).await.unwrap());
                assert_eq!(store.put(&key, Bytes::new(), before).await, Err(Error::Conflict));
                store.put(&Key::new("space2", &name), Bytes::new(), Expect::Anything).await.unwrap();
            }
        }
        let list = async |page| -> Vec<_> {
            store.list("space", page).await.unwrap().into_iter().map(|(name, item)| (name, item.version)).collect()
        };
        let expected: Vec<_> = model.clone().into_iter().filter(|(other, _)| *other > name).take(3).collect();
        assert_eq!(list(Page::After { name: Some(&name), limit: 3 }).await, expected);
        assert_eq!(list(Page::Last).await.pop(), model.clone().pop_last());
    }
}

#[test]
fn writers_that_are_far_ahead_of_the_checkpoints_wait_for_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), false, Clock::default()).inspect(|store| store.stop_threads()).unwrap();
    let ticket = append(&store, 0, &batch_of(0, ["value"])).ticket;
    let settles = || store.settle(ticket, Durability::Flushed).now_or_never().is_some();
    assert!(settles());

    // The journal takes a write that went to its segment at its word.
    let partition = store.partition(key(0));
    let mut huge =
        crate::log::Entry { batch_bytes: 600 << 20, ..partition.log().unwrap().summaries().next().unwrap().last };
    store.journal.add_append(key(0), &mut huge, journal::Data::InPlace(&folder.path().into()), &partition.end);
    store.journal.flush().unwrap();
    assert!(!settles());
    store.checkpoint().unwrap();
    assert!(settles());
}

//! The local store on a disk that loses power, fills up, fails a flush or flips a bit.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ProduceResponse;

use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::node::http;
use crate::support::{Node, wait_until};

const CONFIG: &str = "topics: [{topic: t, partitions: 2, config: {segment.bytes: 1048576}}]";
const PAGE: usize = 4096;

/// What has been acknowledged: each partition's values, and the group's commit.
#[derive(Default)]
struct Promises {
    values: [Vec<String>; 2],
    commit: i64,
}

impl Promises {
    fn write(&mut self, kafka: &mut Kafka, random: &mut fastrand::Rng) -> Result<(), Code> {
        let (partition, value) = (random.usize(..2), value(random));
        assert_eq!(kafka.produce("t", partition as i32, batch([&value]))?, self.values[partition].len() as i64);
        self.values[partition].push(value);
        kafka.commit(&commit_request("g", "t", [(0, self.commit + 1)])).map(|()| self.commit += 1)
    }

    /// What was on its way may have been stored as well, and from now on counts as promised.
    fn check(&mut self, node: &Node) {
        let found =
            Self { values: [0, 1].map(|p| node.kafka().values("t", p)), commit: node.kafka().committed("g", "t", 0) };
        assert!((0..2).all(|p| found.values[p].starts_with(&self.values[p])) && found.commit >= self.commit);
        assert!(found.values.iter().flatten().all(|value| value.bytes().all(|byte| byte == value.as_bytes()[0])));
        *self = found;
    }
}

fn value(random: &mut fastrand::Rng) -> String {
    random.alphabetic().to_string().repeat(*random.choice(&[9, 9, 5000, 150_000]).unwrap())
}

fn on_simulated_disk() -> Node {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/disk/disk.c");
    let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", "disk.so", source];
    assert!(Command::new("cc").current_dir(&folder).args(flags).status().unwrap().success());
    ["flushed", "pinned"].into_iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
    Node::start_in(folder, CONFIG)
}

/// Leaves what had been flushed, and a random part of the rest. That is then all flushed.
fn cut_power(node: &mut Node, random: &mut fastrand::Rng) {
    node.kill();
    let (root, old) = (node.folder.path(), node.folder.path().join(format!("old-{}", random.u64(..))));
    fs::rename(node.data_dir(), &old).unwrap();
    survive(root, Some(&old), old.metadata().unwrap().ino(), &node.data_dir(), random);
}

fn survive(root: &Path, now: Option<&Path>, inode: u64, to: &Path, random: &mut fastrand::Rng) {
    let flushed = |inode: u64| root.join(format!("flushed/{inode}"));
    let mut entries: BTreeMap<String, (u64, bool)> = BTreeMap::new();
    for line in fs::read_to_string(flushed(inode)).unwrap_or_default().lines() {
        let [inode, kind, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        // A removal that was not flushed may have happened all the same.
        if now.is_none_or(|now| now.join(name).exists()) || random.bool() {
            entries.insert(name.into(), (inode.parse().unwrap(), kind == "d"));
        }
    }
    for entry in now.into_iter().flat_map(|now| now.read_dir().unwrap().flatten()).filter(|_| random.bool()) {
        let about = entry.metadata().unwrap();
        entries.insert(entry.file_name().into_string().unwrap(), (about.ino(), about.is_dir()));
    }
    fs::create_dir(to).unwrap();
    let mut listing = String::new();
    for (name, (inode, is_folder)) in entries {
        let (now, to) = (
            now.map(|now| now.join(&name)).filter(|now| now.metadata().is_ok_and(|m| m.ino() == inode)),
            to.join(&name),
        );
        if is_folder {
            survive(root, now.as_deref(), inode, &to, random);
        } else {
            let mut bytes = fs::read(flushed(inode)).unwrap_or_default();
            let latest = now.map_or(bytes.clone(), |now| fs::read(now).unwrap());
            bytes.resize(random.usize(bytes.len().min(latest.len())..=bytes.len().max(latest.len())), 0);
            for (page, newer) in bytes.chunks_mut(PAGE).zip(latest.chunks(PAGE)).filter(|_| random.u8(..4) > 0) {
                page.iter_mut().zip(newer).for_each(|(byte, newer)| *byte = *newer);
            }
            fs::write(&to, &bytes).unwrap();
            fs::write(flushed(to.metadata().unwrap().ino()), bytes).unwrap();
        }
        listing += &format!("{} {} {name}\n", to.metadata().unwrap().ino(), if is_folder { 'd' } else { 'f' });
    }
    fs::write(flushed(to.metadata().unwrap().ino()), listing).unwrap();
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn rounds(default: u64) -> u64 {
    std::env::var("SHARDGATE_TEST_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

#[test]
fn nothing_acknowledged_is_lost_when_the_power_fails() {
    for seed in 0..rounds(4) {
        let (mut node, mut promises, mut random) =
            (on_simulated_disk(), Promises::default(), fastrand::Rng::with_seed(seed));
        for _ in 0..8 {
            let mut kafka = node.kafka();
            (0..random.u8(1..8)).for_each(|_| promises.write(&mut kafka, &mut random).unwrap());
            let unanswered: Vec<_> = (0..6).map(|n| (n % 2, batch([value(&mut random)]))).collect();
            unanswered.into_iter().for_each(|write| kafka.write(&frame(&produce_request("t", [write]), PRODUCE, 0)));
            std::thread::sleep(Duration::from_micros(random.u64(..3000)));
            cut_power(&mut node, &mut random);
            node.restart();
            if random.bool() {
                // Again, during the checkpoint that follows a recovery.
                cut_power(&mut node, &mut random);
                node.restart();
            }
            promises.check(&node);
        }
    }
}

#[test]
fn a_full_disk_or_a_failed_flush_is_reported_and_loses_nothing() {
    for (seed, (fault, cause)) in
        [("full", "No space left"), ("broken", "Input/output error")].repeat(3).into_iter().enumerate()
    {
        let (mut node, mut promises, mut random) =
            (on_simulated_disk(), Promises::default(), fastrand::Rng::with_seed(seed as u64));
        (0..10).for_each(|_| promises.write(&mut node.kafka(), &mut random).unwrap());
        let switch = node.folder.path().join(fault);
        fs::write(&switch, "").unwrap();
        for size in [150_000, 9] {
            let reply: ProduceResponse =
                node.kafka().call(&produce_request("t", [(0, batch(["x".repeat(size)]))]), PRODUCE);
            assert_eq!(offset_of(&reply), Err(Code::KafkaStorageError));
        }
        let (status, reason) = http(node.http, "GET /readyz", &[], b"");
        assert!(status == 503 && String::from_utf8(reason).unwrap().contains(cause));
        promises.check(&node);

        fs::remove_file(switch).unwrap();
        cut_power(&mut node, &mut random);
        node.restart();
        promises.check(&node);
        promises.write(&mut node.kafka(), &mut random).unwrap();
    }
}

#[test]
fn a_flipped_bit_is_reported_and_never_served_or_passed_over() {
    let (mut node, mut promises, mut random) = (Node::start(CONFIG), Promises::default(), fastrand::Rng::with_seed(1));
    (0..12).for_each(|_| promises.write(&mut node.kafka(), &mut random).unwrap());
    node.restart();
    let journals = node.data_dir().join("local/journal");
    wait_until("a checkpoint", || files_in(&journals).len() == 1);
    (0..6).for_each(|_| promises.write(&mut node.kafka(), &mut random).unwrap());
    let (journal, length) =
        files_in(&journals).pop().map(|file| (file.clone(), file.metadata().unwrap().len())).unwrap();
    wait_until("the journal to be sealed", || journal.metadata().unwrap().len() > length);
    node.kill();
    let sound: Vec<_> = files_in(&node.data_dir())
        .into_iter()
        .map(|file| (fs::read(&file).unwrap(), file))
        .filter(|(bytes, _)| !bytes.is_empty())
        .collect();

    let (mut refused, mut reported) = (0, 0);
    for trial in 0..rounds(4) as usize * 40 {
        fs::remove_dir_all(node.data_dir()).unwrap();
        for (index, (bytes, file)) in sound.iter().enumerate() {
            let mut bytes = bytes.clone();
            if index == trial % sound.len() {
                // Most of a database's bytes are unused zeros.
                let at = std::iter::repeat_with(|| random.usize(..bytes.len()))
                    .take(20)
                    .find(|&at| bytes[at] != 0)
                    .unwrap_or(0);
                bytes[at] ^= 1 << random.u8(..8);
            }
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, bytes)).unwrap();
        }
        if !node.try_restart() {
            refused += 1;
            continue;
        }
        let (mut kafka, damaged) = (node.kafka(), &sound[trial % sound.len()].1);
        assert_eq!(kafka.committed("g", "t", 0), promises.commit, "{damaged:?}");
        for (partition, values) in (0..).zip(&promises.values) {
            assert_eq!(kafka.bounds("t", partition), (0, values.len() as i64), "{damaged:?}");
            for (offset, value) in (0..).zip(values) {
                let mut request = fetch_request("t", partition, offset);
                request.topics[0].partitions[0].partition_max_bytes = 1;
                let fetched = kafka.fetch(&request);
                match outcome(fetched.error_code) {
                    Ok(()) => assert!(text(&decode(fetched.records.unwrap())[0].value) == *value, "{damaged:?}"),
                    Err(code) => reported += usize::from(code == Code::CorruptMessage),
                }
            }
        }
        node.kill();
    }
    assert!(refused > 10 && reported > 10, "{refused} and {reported}");
}

//! Where Kinesis readers stand, as offsets, so that their lag can be told like a group's.
//!
//! Pollers and fan-out consumers have no checkpoints. Their read position stands in.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{Shard, TopicRecord};
use super::sequence_number::LocalSequenceNumber;
use super::shard_reader::{Cursor, PageLimit};
use super::topic::LocalTopic;
use crate::batch::{MAX_INFLATED_BYTES, Records};
use crate::checkpoints::{Checkpoint, ConsumerKind, Offsets};
use crate::error::{Error, Result};
use crate::format::aggregate::{Aggregate, UserRecord};
use crate::log::{Entry, Origin, ReadLimit};
use crate::state::{Expect, Item, Key, Version};
use crate::stored;
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

/// Past this many, the reader that has been silent longest is forgotten.
const MAX_READERS: usize = 100;
/// A poller cannot say goodbye. One that stays silent for as long as Kinesis can keep a record is gone.
const MIN_POLLER_LIFETIME: Duration = Duration::from_hours(24);

type Cursors = BTreeMap<ShardId, Cursor>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Readers {
    known: BTreeMap<(ConsumerKind, String), Reader>,
    #[serde(skip)]
    is_unsaved: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Reader {
    last_read: Timestamp,
    cursors: Cursors,
}

pub(super) fn readers_key(topic: TopicId) -> Key {
    Key::new("readers", topic.to_string())
}

impl LocalTopic {
    pub fn note_read(&self, kind: ConsumerKind, name: &str, shard: ShardId, cursor: Cursor) {
        let mut readers = self.readers.lock();
        let reader = readers.known.entry((kind, name.into())).or_default();
        reader.last_read = self.shared.clock.now();
        readers.is_unsaved |= reader.cursors.insert(shard, cursor) != Some(cursor);
        if readers.known.len() > MAX_READERS {
            let oldest = readers.known.values().map(|reader| reader.last_read).min();
            readers.known.extract_if(.., |_, reader| Some(reader.last_read) == oldest).next();
        }
    }

    /// Forgets the readers that have gone, and saves the rest so that a dead one's lag outlasts a restart.
    pub(super) fn save_readers(&self) -> Result<()> {
        let view = self.view.read();
        let mut readers = self.readers.lock();
        let silent_since =
            self.shared.clock.now() - view.settings.retention.unwrap_or_default().max(MIN_POLLER_LIFETIME) * 2;
        let before = readers.known.len();
        readers.known.retain(|(kind, name), reader| {
            reader.cursors.retain(|&shard, _| view.record.shard(shard).is_some());
            if *kind == ConsumerKind::FanOut {
                view.record.stream.consumers.contains_key(name)
            } else {
                reader.last_read > silent_since
            }
        });
        if (std::mem::take(&mut readers.is_unsaved) || readers.known.len() < before) && !view.is_deleted {
            let item = Item { value: stored::encode(&*readers), version: Version::random() };
            self.shared.store.change_state(&readers_key(view.record.id), Some(item), Expect::Anything)?;
        }
        Ok(())
    }

    pub(super) fn reader_offsets(&self) -> Vec<(ConsumerKind, String, Offsets)> {
        let (record, readers) = (self.record(), self.readers.lock().known.clone());
        let offsets = |reader: Reader| {
            let offset = |(partition, (_, cursor))| Some((partition, self.offset_at(partition, cursor).ok()?));
            positions(&record, &reader.cursors).into_iter().filter_map(offset).collect()
        };
        readers.into_iter().map(|((kind, name), reader)| (kind, name, offsets(reader))).collect()
    }

    pub(super) async fn kcl_offsets(&self, checkpoints: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets> {
        let (record, mut cursors, mut unfinished) = (self.record(), Cursors::new(), BTreeMap::new());
        for (&shard, checkpoint) in checkpoints.iter().filter(|&(&shard, _)| record.shard(shard).is_some()) {
            let sequence = match checkpoint {
                Checkpoint::TrimHorizon => 0,
                Checkpoint::Latest | Checkpoint::ShardEnd => u64::MAX,
                Checkpoint::After(place) => {
                    let foreign = || Error::Refused(format!("the checkpoint of {shard} is not from this stream"));
                    let sequence =
                        LocalSequenceNumber::locate(&place.sequence.0, record.id, shard, true).ok_or_else(foreign)?;
                    unfinished
                        .insert(shard, self.users_after(shard, sequence.saturating_sub(1), place.sub_sequence).await?);
                    sequence
                }
            };
            cursors.insert(shard, Cursor { sequence, not_before: Timestamp(0) });
        }
        let mut offsets = Offsets::new();
        for (partition, (shard, cursor)) in positions(&record, &cursors) {
            let next = self.offset_at(partition, cursor)?;
            let rest = unfinished.get(&shard).map_or(Ok(0), |users| self.share_of(partition, next, cursor, users))?;
            offsets.insert(partition, Offset(next.0 - rest as i64));
        }
        Ok(offsets)
    }

    /// The partition's first record that a reader at `cursor` has not been given.
    fn offset_at(&self, partition: PartitionId, cursor: Cursor) -> Result<Offset> {
        let partition = self.partition(partition);
        let log = partition.log()?;
        let is_ahead = |entry: &Entry| entry.end_sequence() > cursor.sequence && entry.arrival >= cursor.not_before;
        let Some(entry) = log.find(is_ahead)? else { return Ok(log.end()) };
        let is_bare = matches!(entry.origin, Origin::Native | Origin::Rewritten)
            || entry.origin == Origin::Kafka && self.packing().is_none();
        Ok(match cursor.sequence.saturating_sub(entry.sequence) {
            0 => entry.offset,
            read if is_bare => entry.offset + read.min(entry.count.into()) as u32,
            _ => entry.end_offset(),
        })
    }

    /// The user records that follow a checkpoint inside its aggregate.
    async fn users_after(&self, shard: ShardId, sequence: u64, sub_sequence: u64) -> Result<Vec<UserRecord>> {
        let page = self
            .read_shard(shard, Cursor { sequence, not_before: Timestamp(0) }, PageLimit { records: 1, bytes: 1 })
            .await?;
        let aggregate = page
            .records
            .first()
            .filter(|record| record.sequence == sequence)
            .and_then(|record| Aggregate::decode(&record.data));
        Ok(aggregate
            .into_iter()
            .flat_map(|aggregate| aggregate.records)
            .skip(sub_sequence.saturating_add(1) as usize)
            .collect())
    }

    /// How many of an aggregate's `users` are the last records before `next` in this partition.
    fn share_of(&self, partition: PartitionId, next: Offset, cursor: Cursor, users: &[UserRecord]) -> Result<usize> {
        let partition = self.partition(partition);
        let last = Some(Offset(next.0 - 1)).filter(|&last| !users.is_empty() && last >= Offset(0));
        let extent = last
            .map(|last| partition.log()?.read(last, next, ReadLimit { bytes: 0, at_least_one: true }))
            .transpose()?;
        let Some(stored) =
            extent.flatten().map(|extent| extent.load()).transpose()?.and_then(|loaded| loaded.writes().next())
        else {
            return Ok(0);
        };
        if stored.entry.origin == Origin::Kafka {
            return Ok(if stored.entry.end_sequence() >= cursor.sequence { users.len() } else { 0 });
        }
        // A key goes to one partition, so the keys tell which of the user records came here.
        let records = stored.batch.inflate(MAX_INFLATED_BYTES).unwrap_or_default();
        let keys: HashSet<&[u8]> = Records::new(&records).flatten().filter_map(|record| record.key).collect();
        Ok(users.iter().filter(|user| keys.contains(&user.partition_key[..])).count())
    }
}

/// For each partition that the reader has come to, the shard that it is reading it in, and where.
fn positions(record: &TopicRecord, cursors: &Cursors) -> BTreeMap<PartitionId, (ShardId, Cursor)> {
    let read: Vec<(&Shard, Cursor)> =
        cursors.iter().filter_map(|(&id, &cursor)| Some((record.shard(id)?, cursor))).collect();
    let mut positions = BTreeMap::new();
    for (shard, cursor) in read.into_iter().rev() {
        let end = shard.closed.map_or(u64::MAX, |closed| closed.sequence);
        let (is_finished, sequence) = (cursor.sequence >= end, cursor.sequence.clamp(shard.opened.sequence, end));
        for partition in record.layout.anchored_in(shard.keys) {
            // An ancestor that is not finished comes before whatever was read of its descendants.
            if !is_finished || !positions.contains_key(&partition) {
                positions.insert(partition, (shard.id, Cursor { sequence, ..cursor }));
            }
        }
    }
    positions
}

//! A shard as Kinesis readers see it: the writes to its partitions, merged by sequence number.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;

use super::native::decode_original;
use super::topic::LocalTopic;
use crate::batch::{BatchError, MAX_INFLATED_BYTES, Record, Records};
use crate::error::{Error, Result};
use crate::format::{self, Address, Packing, PutId};
use crate::log::{Entry, Extent, Origin, Stored};
use crate::sequencer::Aborted;
use crate::store::Partition;
use crate::types::{Offset, PartitionId, ShardId, Timestamp};

/// Where a reader stands: before the first record with this sequence number or a higher one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cursor {
    pub sequence: u64,
    /// Records that arrived earlier are passed over.
    pub not_before: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct PageLimit {
    pub records: usize,
    pub bytes: usize,
}

#[derive(Debug, Clone)]
pub struct StreamRecord {
    pub sequence: u64,
    pub arrival: Timestamp,
    /// UTF-8, and empty if the record has none.
    pub partition_key: Bytes,
    pub data: Bytes,
}

#[derive(Debug)]
pub struct ShardPage {
    pub records: Vec<StreamRecord>,
    pub bytes: usize,
    pub next: Cursor,
    /// The age of the next record, if there is one.
    pub behind: Option<Duration>,
    /// The shard is closed, and has nothing more.
    pub is_last: bool,
}

/// The part of a shard that one read covers.
struct Window {
    from: Cursor,
    /// Nothing from this sequence number on belongs to the shard, is flushed and may be read.
    end: u64,
    /// The shard has closed, and that is flushed too.
    is_closed: bool,
    partitions: Vec<(Address, Arc<Partition>)>,
}

/// One partition's share of a page.
struct Share {
    address: Address,
    log_start: Offset,
    extent: Extent,
    aborted: Vec<Aborted>,
}

impl LocalTopic {
    /// The cursor that skips everything written so far.
    pub async fn tip(&self) -> Cursor {
        self.shared.store.await_acknowledged().await;
        Cursor { sequence: self.shared.store.flushed_ticket().0, not_before: Timestamp(0) }
    }

    /// Has `waiter` notified when the shard may have more to read, or has closed.
    pub fn watch_shard(&self, shard: ShardId, waiter: &Arc<Notify>) {
        self.changed.register(waiter);
        for (_, partition) in self.window(shard, Cursor::default()).map(|window| window.partitions).unwrap_or_default()
        {
            partition.end.register(waiter);
        }
    }

    pub async fn read_shard(&self, shard: ShardId, from: Cursor, limit: PageLimit) -> Result<ShardPage> {
        self.shared.store.await_acknowledged().await;
        let mut window = self.window(shard, from)?;
        // With a format, readers see what they would on AWS, where nothing is hidden from them.
        let hides_uncommitted = self.packing().is_none();
        if hides_uncommitted {
            window.stop_at_open_transactions()?;
        }
        let (shares, mut covered) = window.locate(limit)?;
        let mut writes = Vec::new();
        for Share { address, log_start, extent, aborted } in shares {
            let wanted = extent.entries().len();
            let mut loaded: Vec<_> = extent.load_async().await?.writes().collect();
            // The load stopped at a damaged write. The next read reports it.
            if let Some(last) = loaded.last().filter(|_| loaded.len() < wanted) {
                covered = covered.min(last.entry.end_sequence());
            }
            loaded.retain(|stored| !hides_uncommitted || stored.is_delivered(&aborted));
            writes.extend(loaded.into_iter().map(|stored| (stored, address, log_start)));
        }
        writes.sort_by_key(|(stored, ..)| stored.entry.sequence);

        let (mut records, mut bytes, mut inflated) = (Vec::new(), 0, 0);
        'page: for (stored, address, log_start) in writes {
            // The records keep their whole decompressed batches in memory, headers and all.
            if inflated > MAX_INFLATED_BYTES {
                covered = covered.min(stored.entry.sequence);
                break;
            }
            let seen = self.as_records(&stored, address, log_start, &mut inflated);
            let seen = seen.map_err(|error| Error::Unreadable(error.to_string()))?;
            for record in seen.into_iter().filter(|record| record.sequence >= window.from.sequence) {
                let size = record.partition_key.len() + record.data.len();
                if record.sequence >= covered
                    || records.len() == limit.records
                    || bytes + size > limit.bytes && bytes > 0
                {
                    covered = covered.min(record.sequence);
                    break 'page;
                }
                bytes += size;
                records.push(record);
            }
        }
        window.from.sequence = window.from.sequence.max(covered);
        let behind = window.next_arrival()?.map(|arrival| self.shared.clock.now().since(arrival));
        if behind.is_none() {
            window.from.sequence = window.from.sequence.max(window.end);
        }
        let is_last = behind.is_none() && window.is_closed;
        Ok(ShardPage { records, bytes, next: Cursor { sequence: window.from.sequence, ..from }, behind, is_last })
    }

    fn window(&self, shard: ShardId, from: Cursor) -> Result<Window> {
        // Read before the view: a write below it is then in a partition and a shard that the view knows.
        let flushed = self.shared.store.flushed_ticket().0;
        let view = self.view.read();
        let shard = view.record.shard(shard).filter(|_| !view.is_deleted).ok_or(Error::UnknownTopic)?;
        let expired = view.settings.retention.map_or(Timestamp(0), |retention| self.shared.clock.now() - retention);
        let address = |(anchor, partition): (_, PartitionId)| Address { topic: view.record.id, partition, anchor };
        Ok(Window {
            from: Cursor {
                sequence: from.sequence.max(shard.opened.sequence),
                not_before: from.not_before.max(expired),
            },
            end: shard.closed.map_or(flushed, |closed| closed.sequence.min(flushed)),
            is_closed: shard.closed.is_some_and(|closed| closed.sequence < flushed),
            partitions: view
                .anchored_in(shard.keys)
                .map(address)
                .map(|a| (a, view.partitions[a.partition.index()].0.clone()))
                .collect(),
        })
    }

    /// What a Kinesis reader sees of one write.
    fn as_records(
        &self,
        stored: &Stored,
        address: Address,
        log_start: Offset,
        inflated: &mut usize,
    ) -> Result<Vec<StreamRecord>, BatchError> {
        let Stored { entry, batch, original } = stored;
        let record = |index: u64, partition_key, data| StreamRecord {
            sequence: entry.sequence + index,
            arrival: entry.arrival,
            partition_key,
            data,
        };
        let packing = self.packing().filter(|_| entry.origin == Origin::Kafka || batch.is_control());
        if entry.origin == Origin::Aggregate {
            return Ok(decode_original(original).map(|(key, data)| record(0, key, data)).into_iter().collect());
        }
        if let Some(packing) = packing {
            let puts = as_on_aws(packing, stored, address)?.into_iter().zip(0..);
            return Ok(puts.map(|(data, index)| record(index, address.partition.to_string().into(), data)).collect());
        }
        let records = batch.inflate(MAX_INFLATED_BYTES)?;
        *inflated += records.len();
        let is_retained = |record: &Record<'_>| entry.offset + record.offset_delta as u32 >= log_start;
        let bare = Records::new(&records).flatten().filter(is_retained).map(|bare| {
            let key = match entry.origin {
                Origin::Kafka | Origin::Rewritten => match format::partition_key(bare.key, address.partition) {
                    Cow::Borrowed(key) => records.slice_ref(key.as_bytes()),
                    Cow::Owned(replacement) => replacement.into(),
                },
                _ => records.slice_ref(bare.key.unwrap_or_default()),
            };
            record(bare.offset_delta as u64, key, records.slice_ref(bare.value.unwrap_or_default()))
        });
        Ok(bare.collect())
    }
}

/// The records that a gateway would have put for a Kafka batch.
fn as_on_aws(packing: Packing, stored: &Stored, address: Address) -> Result<Vec<Bytes>, BatchError> {
    // No size is refused here: the batch was checked when it was written.
    let pieces = packing.split(&stored.batch.validate(MAX_INFLATED_BYTES)?, usize::MAX).unwrap_or_default();
    let put = |(piece, counter)| packing.encode(address, PutId { epoch: 0, counter }, piece).into();
    Ok(pieces.chunks(1).zip(stored.entry.sequence..).map(put).collect())
}

impl Window {
    fn is_unread(&self, entry: &Entry, log_start: Offset) -> bool {
        entry.end_sequence() > self.from.sequence
            && entry.arrival >= self.from.not_before
            && entry.end_offset() > log_start
    }

    fn stop_at_open_transactions(&mut self) -> Result<()> {
        for (_, partition) in &self.partitions {
            let contents = partition.lock()?;
            if let Some(open) = contents.sequencer.oldest_open()
                && let Some(first) = contents.log.find(|entry| entry.offset >= open.first)?
                && first.sequence < self.end
            {
                (self.end, self.is_closed) = (first.sequence, false);
            }
        }
        Ok(())
    }

    /// About a page of entries, and the sequence number below which none is missing from them.
    fn locate(&self, limit: PageLimit) -> Result<(Vec<Share>, u64)> {
        let (mut shares, mut covered) = (Vec::new(), if limit.records == 0 { self.from.sequence } else { self.end });
        for (address, partition) in &self.partitions {
            let contents = partition.lock()?;
            let log = &contents.log;
            let mut tally = Tally::new(self.from, limit);
            let extent = log.read_while(
                |entry| self.is_unread(entry, log.start()),
                |entry| entry.sequence < covered && tally.take(entry),
            )?;
            if let Some(extent) = extent {
                let last = extent.entries()[extent.entries().len() - 1];
                let following = log.find(|entry| entry.offset > last.offset)?;
                covered = following.map_or(covered, |entry| covered.min(entry.sequence));
                let aborted = extent.aborted(&contents.aborts);
                shares.push(Share { address: *address, log_start: log.start(), extent, aborted });
            }
        }
        // Each partition offered a whole page, and only the earliest of all that is worth loading.
        let mut entries: Vec<&Entry> = shares.iter().flat_map(|share| share.extent.entries()).collect();
        entries.sort_by_key(|entry| entry.sequence);
        let mut tally = Tally::new(self.from, limit);
        covered =
            entries.into_iter().find(|entry| !tally.take(entry)).map_or(covered, |entry| covered.min(entry.sequence));
        shares.retain_mut(|share| share.extent.keep_while(|entry| entry.sequence < covered));
        Ok((shares, covered))
    }

    fn next_arrival(&self) -> Result<Option<Timestamp>> {
        let mut arrivals = Vec::new();
        for (_, partition) in self.partitions.iter().filter(|_| self.from.sequence < self.end) {
            let log = partition.log()?;
            let next = log.find(|entry| self.is_unread(entry, log.start()))?;
            arrivals.extend(next.filter(|entry| entry.sequence < self.end).map(|entry| entry.arrival));
        }
        Ok(arrivals.into_iter().min())
    }
}

/// Counts entries until they make a page.
struct Tally {
    from: u64,
    room: PageLimit,
}

impl Tally {
    fn new(from: Cursor, room: PageLimit) -> Self {
        Self { from: from.sequence, room }
    }

    fn take(&mut self, entry: &Entry) -> bool {
        let has_room = self.room.records > 0 && self.room.bytes > 0;
        let unread = u64::from(entry.count).saturating_sub(self.from.saturating_sub(entry.sequence)) as usize;
        let records = match entry.origin {
            Origin::Aggregate => usize::from(entry.original_bytes > 0),
            Origin::Control => 0,
            _ => unread,
        };
        self.room.records = self.room.records.saturating_sub(records);
        self.room.bytes = self.room.bytes.saturating_sub(entry.batch_bytes as usize);
        has_room
    }
}

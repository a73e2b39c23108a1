//! Hands a delivery the committed records of its partitions, each partition's in order.

use std::collections::VecDeque;
use std::time::Duration;

use super::Record;
use super::leaders::{Stretch, Write};
use super::run::Run;
use crate::batch::{Batch, MAX_INFLATED_BYTES, Records};
use crate::checkpoints::Offsets;
use crate::error::{Error, Result};
use crate::topics::Topic;
use crate::types::{Offset, PartitionId, TopicId};

pub const READ_BYTES: usize = 4 << 20;
pub const WAIT: Duration = Duration::from_secs(1);
/// So a trickle is read in handfuls, and does not cost a look at every partition for each record.
const PAUSE: Duration = Duration::from_millis(5);

pub struct Source<'a> {
    run: &'a Run,
    topic: TopicId,
    /// Every record below these has been handed out.
    pub reached: Offsets,
    /// Nothing is handed out from here on, or from any other partition.
    pub until: Option<Offsets>,
    /// Partitions that the topic gains are read too.
    is_whole: bool,
    bytes: usize,
    /// Still compressed.
    fetched: VecDeque<(PartitionId, VecDeque<Write>, Offset)>,
    /// The next read begins after it, so that a busy partition starves none.
    last_served: PartitionId,
    is_trickling: bool,
}

impl<'a> Source<'a> {
    pub fn whole(run: &'a Run, topic: TopicId, reached: Offsets) -> Self {
        Self {
            run,
            topic,
            reached,
            until: None,
            is_whole: true,
            bytes: READ_BYTES,
            fetched: VecDeque::new(),
            last_served: PartitionId(0),
            is_trickling: false,
        }
    }

    pub fn single(run: &'a Run, topic: TopicId, place: (PartitionId, Offset), bytes: usize) -> Self {
        Self { is_whole: false, bytes, ..Self::whole(run, topic, [place].into()) }
    }

    /// Whether the last read found less than it had room for, and all of that has been handed out.
    pub fn is_caught_up(&self) -> bool {
        self.is_trickling && self.fetched.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.until
            .as_ref()
            .is_some_and(|until| until.iter().all(|(partition, end)| self.reached.get(partition) >= Some(end)))
    }

    /// Some records, or none if there are none within about `wait`.
    pub async fn take(&mut self, wait: Duration) -> Result<Vec<Record>> {
        if self.fetched.is_empty() {
            self.fetch(wait).await?;
        }
        let (mut records, mut weight) = (Vec::new(), 0);
        while weight < self.bytes
            && let Some((partition, writes, next)) = self.fetched.front_mut()
        {
            let end = self.until.as_ref().and_then(|until| until.get(partition).copied()).unwrap_or(Offset(i64::MAX));
            let reached = self.reached.entry(*partition).or_default();
            if let Some(write) = writes.pop_front() {
                weight += unpack(*partition, write, *reached..end, &mut records)?;
            }
            *reached = writes.front().map_or(*next, |write| write.offset).min(end);
            // The rest of a batch that `until` cuts is fetched again.
            if writes.is_empty() || *reached >= end {
                self.fetched.pop_front();
            }
        }
        Ok(records)
    }

    async fn fetch(&mut self, wait: Duration) -> Result<()> {
        tokio::task::yield_now().await;
        if self.is_trickling {
            tokio::time::sleep(PAUSE).await;
        }
        // The end of a backlog is worth knowing of at once.
        let wait = if self.is_trickling { wait } else { Duration::ZERO };
        let topic = self.run.leaders.catalog.get_by_id(self.topic).ok_or(Error::UnknownTopic)?;
        for partition in topic.partition_ids().skip(self.reached.len()).filter(|_| self.is_whole) {
            self.reached.entry(partition).or_default();
        }
        let is_wanted = |(partition, offset): &(PartitionId, Offset)| match &self.until {
            Some(until) => until.get(partition) > Some(offset),
            None => !self.is_whole || is_released(&topic, *partition, &self.reached),
        };
        let mut from: Vec<_> =
            self.reached.iter().map(|(&partition, &offset)| (partition, offset)).filter(is_wanted).collect();
        let served = from.partition_point(|place| place.0 <= self.last_served);
        from.rotate_left(served);

        let (mut bytes, mut failure) = (0, None);
        for (partition, stretch) in self.run.leaders.read(&topic, from, self.bytes, wait).await {
            let Ok(Stretch { writes, next, has_expired }) = stretch.map_err(|error| failure = Some(error)) else {
                continue;
            };
            if has_expired {
                self.run.note_expired(partition, self.reached[&partition], next);
            }
            bytes += writes.iter().map(|write| write.batch.len()).sum::<usize>();
            self.last_served = partition;
            self.fetched.push_back((partition, writes.into(), next));
        }
        self.is_trickling = bytes < self.bytes / 4;
        // One partition's trouble holds up no other.
        if let Some(error) = failure {
            if !error.is_transient() {
                self.run.report(&error);
            }
            if self.fetched.is_empty() {
                tokio::time::sleep(WAIT / 10).await;
            }
        }
        Ok(())
    }
}

/// A partition that was cut from others waits for what those hold of its keys, so that each key stays in order.
pub fn is_released(topic: &Topic, partition: PartitionId, reached: &Offsets) -> bool {
    let mut ancestors = topic.ancestry.get(&partition).into_iter().flatten();
    ancestors.all(|ancestor| reached.get(&ancestor.partition).copied().unwrap_or_default() >= ancestor.native_end)
}

/// Returns the weight of the records that it has added.
fn unpack(
    partition: PartitionId,
    write: Write,
    wanted: std::ops::Range<Offset>,
    out: &mut Vec<Record>,
) -> Result<usize> {
    let unreadable = |error: crate::batch::BatchError| Error::Unreadable(error.to_string());
    let (bytes, mut total) = (Batch::from_log(write.batch).inflate(MAX_INFLATED_BYTES).map_err(unreadable)?, 0);
    for record in Records::new(&bytes) {
        let record = record.map_err(unreadable)?;
        let (offset, weight) = (write.offset + record.offset_delta as u32, Record::weigh(record.content_bytes()));
        if wanted.contains(&offset) {
            let [key, data] = [record.key, record.value].map(|part| bytes.slice_ref(part.unwrap_or_default()));
            out.push(Record { partition, offset, arrival: write.arrival, key, data, weight });
            total += weight;
        }
    }
    Ok(total)
}

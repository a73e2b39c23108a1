//! Reads a shard from a mark, and tells which offset each of its user records has.
//!
//! This is what joins a Kafka group's offsets to KCL's sequence and sub-sequence numbers.

use std::collections::{BTreeMap, VecDeque};

use super::marks::Mark;
use super::numbering::{Blocked, Numbered, Routes};
use super::poller::Poller;
use super::shard::Shard;
use super::topic::KinesisTopic;
use crate::aws::kinesis::ShardRecord;
use crate::checkpoints::Place;
use crate::error::{Error, Result};
use crate::format::{self, Contents, Put};
use crate::types::{Offset, PartitionId};

const PAGE_RECORDS: usize = 2000;

/// A record as KCL delivers it.
#[derive(Debug, Clone)]
pub struct Slot {
    pub place: Place,
    /// None for a record that Kafka consumers never see, such as the repeat of a put.
    pub offset: Option<(PartitionId, Offset)>,
}

pub struct Trace<'a> {
    topic: &'a KinesisTopic,
    shard: &'a Shard,
    pub routes: Routes,
    pub progress: Mark,
    poller: Poller,
    unnumbered: VecDeque<ShardRecord>,
    is_exhausted: bool,
    /// For each unfinished batch, the slots of its records so far.
    pieces: BTreeMap<PartitionId, Vec<usize>>,
}

impl<'a> Trace<'a> {
    pub fn new(topic: &'a KinesisTopic, shard: &'a Shard, from: &Mark) -> Self {
        let (routes, progress) = (topic.routes(shard, &topic.binding()), from.clone());
        let (poller, unnumbered, pieces) = Default::default();
        Self { topic, shard, routes, progress, poller, unnumbered, is_exhausted: false, pieces }
    }

    /// The slots of the next record, or of the next few if a batch is spread over them. Empty at the tip.
    pub async fn next(&mut self) -> Result<Vec<Slot>> {
        let mut slots = Vec::new();
        self.pieces.clear();
        while slots.is_empty() || self.progress.state.has_unfinished_batch() {
            match self.unnumbered.pop_front() {
                Some(record) if self.progress.state.position.is_before(&record) => self.number(&record, &mut slots)?,
                Some(_) => {}
                None if self.is_exhausted => break,
                None => {
                    let page = self.poller.next(self.topic, self.shard, &self.progress, PAGE_RECORDS).await?;
                    self.is_exhausted = page.is_last || page.is_at_tip() && page.records.len() < PAGE_RECORDS;
                    (self.progress.is_final, self.unnumbered) = (page.is_last, page.records.into());
                }
            }
        }
        Ok(slots)
    }

    fn number(&mut self, record: &ShardRecord, slots: &mut Vec<Slot>) -> Result<()> {
        let blocked = |_: Blocked| {
            Error::Failed(format!("a running gateway must number {} first", self.topic.subject(self.shard)))
        };
        let mut numbered = Numbered::default();
        self.progress.state.number(&self.routes, record, &mut numbered).map_err(blocked)?;
        let first = slots.len();
        let keys = match format::decode(self.topic.id, &record.data, |partition| {
            self.routes.partitions.contains(&partition)
        }) {
            Contents::Put(put) => {
                self.trace_put(&put, record, &numbered, slots);
                return Ok(());
            }
            Contents::Aggregate(users) => users.into_iter().map(|user| Some(user.partition_key)).collect(),
            _ => vec![record.partition_key.clone().map(Into::into)],
        };
        let mut next: BTreeMap<_, _> = numbered.batches.iter().map(|batch| (batch.partition, batch.offset)).collect();
        for key in keys {
            let partition = self.routes.partition_for(key.as_deref()).map_err(blocked)?;
            let offset = next.get_mut(&partition).map(|next| std::mem::replace(next, *next + 1));
            slots.push(Slot {
                place: place(record, slots.len() - first),
                offset: offset.map(|offset| (partition, offset)),
            });
        }
        Ok(())
    }

    fn trace_put(&mut self, put: &Put, record: &ShardRecord, numbered: &Numbered, slots: &mut Vec<Slot>) {
        let first = slots.len();
        let mut outcomes = numbered.puts.first().and_then(|put| put.outcomes.as_ref()).map(|outcomes| outcomes.iter());
        let mut accepted = numbered.batches.iter().map(|batch| batch.offset).peekable();
        for part in &put.parts {
            let own = slots.len()..slots.len() + part.user_records;
            slots.extend(own.clone().map(|at| Slot { place: place(record, at - first), offset: None }));
            let Some(outcomes) = &mut outcomes else { continue };
            let batch = self.pieces.entry(put.partition).or_default();
            batch.truncate(if part.index == 0 { 0 } else { batch.len() });
            batch.extend(own);
            let outcome = part.is_last.then(|| outcomes.next()).flatten();
            if let Some(base) = accepted.next_if(|&offset| outcome == Some(&Ok(offset))) {
                batch.iter().zip(0..).for_each(|(&at, delta)| slots[at].offset = Some((put.partition, base + delta)));
            }
        }
    }
}

fn place(record: &ShardRecord, sub_sequence: usize) -> Place {
    Place { sequence: record.sequence.clone(), sub_sequence: sub_sequence as u64 }
}

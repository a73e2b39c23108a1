//! Turns a group's offsets into KCL checkpoints, and back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::marks::Mark;
use super::numbering::Position;
use super::poller::{Poller, last_retained};
use super::shard::Shard;
use super::topic::KinesisTopic;
use super::trace::Trace;
use crate::aws::kinesis::StartAt;
use crate::checkpoints::{Checkpoint, Lease, Offsets, PartitionPosition, Place, Positions, checkpoint_of};
use crate::error::{Error, Result};
use crate::format::aggregate::Aggregate;
use crate::format::{Format, Packing};
use crate::types::{Offset, PartitionId, ShardId};

const REMEMBERED_CHECKPOINTS: usize = 32;

impl KinesisTopic {
    /// A partition with no commit counts as unread.
    pub async fn positions(&self, commits: &Offsets) -> Result<Positions> {
        self.check_readable_by_kcl().await?;
        let next =
            |id: PartitionId| commits.get(&id).copied().unwrap_or_default().max(self.partition(id).stream_start());
        let (shards, mut leases) = (self.shards(), Vec::<Lease>::new());
        for shard in &shards {
            let parents: Vec<ShardId> =
                self.parents_of(shard.saved.keys, shard.id()).iter().map(|parent| parent.id()).collect();
            let is_reached =
                leases.iter().all(|lease| !parents.contains(&lease.shard) || lease.checkpoint == Checkpoint::ShardEnd);
            let (checkpoint, covered) = match is_reached {
                true => self.checkpoint_before_unread(shard, &next).await?,
                false => (Checkpoint::TrimHorizon, self.offsets_at(shard, &shard.ends().oldest)),
            };
            let newest = shard.newest();
            let read_here =
                |id: PartitionId| if newest.is_final { next(id).min(newest.state.next_offset(id)) } else { next(id) };
            let repeats = covered
                .into_iter()
                .map(|(id, from)| (read_here(id).0 - from.max(self.partition(id).stream_start()).0).max(0))
                .sum();
            leases.push(Lease { shard: shard.id(), keys: shard.saved.keys, parents, checkpoint, repeats });
        }
        let mut partitions = Vec::new();
        for (partition, _) in self.binding().layout.partitions() {
            let offset = commits.get(&partition).copied();
            partitions.push(PartitionPosition {
                partition,
                offset,
                last_read: self.place_before(partition, next(partition)).await?,
            });
        }
        Ok(Positions { partitions, leases })
    }

    /// For each partition, its first record after the checkpoints.
    pub async fn translate(&self, checkpoints: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets> {
        self.check_readable_by_kcl().await?;
        let (shards, mut offsets, mut settled) = (self.shards(), Offsets::new(), BTreeSet::new());
        let ranges: Vec<_> = shards.iter().map(|shard| (shard.id(), shard.saved.keys)).collect();
        for (shard, &range) in shards.iter().zip(&ranges) {
            let checkpoint = &checkpoint_of(range, &ranges, checkpoints);
            for (partition, offset) in self.remembered_offsets_in(shard, checkpoint).await? {
                if !settled.contains(&partition) {
                    offsets.insert(partition, offset);
                    settled.extend((*checkpoint != Checkpoint::ShardEnd).then_some(partition));
                }
            }
        }
        Ok(offsets)
    }

    async fn check_readable_by_kcl(&self) -> Result<()> {
        self.verify_stream().await?;
        self.reload_shards(
            self.shards().into_iter().filter(|shard| !shard.is_finished() && !self.holds(shard)).collect(),
        )
        .await?;
        if self.format == Some(Format::Packed(Packing::Kafka)) {
            return Err(Error::Refused(format!("topic '{}' has format `kafka`, which KCL cannot unpack", self.name)));
        }
        match self.shards().iter().find(|shard| !shard.is_finished() && shard.newest().read_up_to <= self.horizon()) {
            Some(shard) => Err(Error::Failed(format!("a running gateway must number {} first", self.subject(shard)))),
            None => Ok(()),
        }
    }

    /// The position just before the shard's earliest unread record, and each partition's first offset after it.
    async fn checkpoint_before_unread(
        &self,
        shard: &Shard,
        next: &impl Fn(PartitionId) -> Offset,
    ) -> Result<(Checkpoint, Offsets)> {
        let is_read = |mark: &Mark| mark.state.partitions.keys().all(|&id| mark.state.next_offset(id) <= next(id));
        let from = self.mark_where(shard, is_read).await?;
        let mut covered = self.offsets_at(shard, &from);
        if from.is_final {
            return Ok((Checkpoint::ShardEnd, covered));
        }
        let (mut trace, mut last) = (Trace::new(self, shard, &from), None);
        loop {
            let slots = trace.next().await?;
            if slots.is_empty() && trace.progress.is_final {
                return Ok((Checkpoint::ShardEnd, covered));
            }
            // A batch that is unfinished at the tip may yet be accepted, so its records are unread.
            let mut is_done = slots.is_empty() || trace.progress.state.has_unfinished_batch();
            for slot in slots.into_iter().take(if is_done { 0 } else { usize::MAX }) {
                is_done = slot.offset.is_some_and(|(id, offset)| offset >= next(id));
                if is_done {
                    break;
                }
                covered.extend(slot.offset.map(|(id, offset)| (id, offset + 1)));
                last = Some(slot.place);
            }
            if is_done {
                let last = if last.is_some() { last } else { self.last_place_of(shard, &from).await? };
                return Ok((last.map_or(Checkpoint::TrimHorizon, Checkpoint::After), covered));
            }
        }
    }

    /// Lag is worked out again and again from checkpoints that have not moved.
    async fn remembered_offsets_in(&self, shard: &Shard, checkpoint: &Checkpoint) -> Result<Offsets> {
        let Checkpoint::After(place) = checkpoint else { return self.offsets_in(shard, checkpoint).await };
        let remembered =
            shard.translated.lock().iter().find(|(known, _)| known == place).map(|(_, offsets)| offsets.clone());
        if let Some(offsets) = remembered {
            return Ok(offsets);
        }
        let offsets = self.offsets_in(shard, checkpoint).await?;
        let mut translated = shard.translated.lock();
        translated.push_front((place.clone(), offsets.clone()));
        translated.truncate(REMEMBERED_CHECKPOINTS);
        Ok(offsets)
    }

    async fn offsets_in(&self, shard: &Shard, checkpoint: &Checkpoint) -> Result<Offsets> {
        let is_processed = |place: &Place| match checkpoint {
            Checkpoint::TrimHorizon => false,
            Checkpoint::After(last) => place <= last,
            Checkpoint::Latest | Checkpoint::ShardEnd => true,
        };
        let is_before = |mark: &Mark| match &mark.state.position {
            Position::From(_) => true,
            Position::After(sequence) => is_processed(&Place { sequence: sequence.clone(), sub_sequence: u64::MAX }),
        };
        let from = self.mark_where(shard, is_before).await?;
        let (mut trace, mut unread) = (Trace::new(self, shard, &from), Offsets::new());
        let mut is_past = from.is_final || *checkpoint == Checkpoint::TrimHorizon;
        while !is_past {
            let slots = trace.next().await?;
            is_past = slots.last().is_none_or(|last| !is_processed(&last.place));
            for (partition, offset) in
                slots.into_iter().filter(|slot| !is_processed(&slot.place)).filter_map(|slot| slot.offset)
            {
                unread.entry(partition).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
            }
        }
        let first_unread =
            |&id: &PartitionId| (id, unread.get(&id).copied().unwrap_or(trace.progress.state.next_offset(id)));
        Ok(trace.routes.partitions.iter().map(first_unread).collect())
    }

    /// Where the record before `offset` lies, if it is still retained.
    async fn place_before(&self, partition: PartitionId, offset: Offset) -> Result<Option<(ShardId, Place)>> {
        let (wanted, is_before) =
            (Some((partition, Offset(offset.0 - 1))), |mark: &Mark| mark.state.next_offset(partition) < offset);
        let Some(shard) = self.chain(partition).into_iter().rfind(|shard| is_before(&shard.ends().oldest)) else {
            return Ok(None);
        };
        let mut trace = Trace::new(self, &shard, &*self.mark_where(&shard, is_before).await?);
        loop {
            let slots = trace.next().await?;
            if let Some(found) = slots.iter().find(|slot| slot.offset == wanted) {
                return Ok(Some((shard.id(), found.place.clone())));
            }
            if slots.is_empty() || !is_before(&trace.progress) {
                return Ok(None);
            }
        }
    }

    /// The last mark for which `holds` is true and that splits no batch, or else the oldest.
    async fn mark_where(&self, shard: &Shard, holds: impl Fn(&Mark) -> bool) -> Result<Arc<Mark>> {
        let ends = shard.ends();
        let mut mark = match holds(&ends.oldest) {
            true => shard.marks.search(ends.oldest.clone(), ends.newest, holds).await?,
            false => ends.oldest.clone(),
        };
        while mark.state.has_unfinished_batch() && mark.number > ends.oldest.number {
            mark = shard.marks.get(mark.number - 1).await?;
        }
        Ok(mark)
    }

    /// The last user record that a mark covers, unless it may have expired.
    async fn last_place_of(&self, shard: &Shard, mark: &Mark) -> Result<Option<Place>> {
        let Some(sequence) = last_retained(self, mark) else { return Ok(None) };
        let mut poller = Poller::starting_at(StartAt::At(sequence.clone()));
        loop {
            let page = poller.next(self, shard, mark, 1).await?;
            if !page.records.is_empty() || page.is_last || page.is_at_tip() {
                let record = page.records.first().filter(|record| record.sequence == sequence);
                let users =
                    record.map(|record| Aggregate::decode(&record.data).map_or(1, |aggregate| aggregate.records.len()));
                return Ok(users.map(|users| Place { sequence, sub_sequence: users as u64 - 1 }));
            }
        }
    }

    fn offsets_at(&self, shard: &Shard, mark: &Mark) -> Offsets {
        self.binding().layout.anchored_in(shard.saved.keys).map(|id| (id, mark.state.next_offset(id))).collect()
    }
}

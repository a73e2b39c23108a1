//! Turns what was fetched into the batches to send. No I/O and no clock.

use super::book::Track;
use super::ledger::Origin;
use crate::batch::{Batch, BatchError, Joiner, MAX_INFLATED_BYTES, ProducerStamp, Records};
use crate::types::Offset;

/// A partition has few requests in flight, so smaller batches are joined. Others go as they are, still compressed.
const SMALL_BYTES: usize = 16 << 10;
const JOINED_BYTES: usize = 256 << 10;
/// The ledger's entry for one round has to fit in a batch.
const MAX_POINTS: usize = 20_000;

pub struct Packer<'a> {
    pub origin: Origin,
    /// Batches that came from there stay out.
    pub target: Origin,
    pub max_batch_bytes: usize,
    pub track: &'a mut Track,
}

#[derive(Default)]
pub struct Packed {
    pub batches: Vec<Batch>,
    pub new_points: usize,
    /// Where to go on, if that is before the end of what was fetched.
    pub stopped_at: Option<Offset>,
}

impl Packer<'_> {
    /// Adds the offsets of the records from `from` on to the track.
    pub fn pack(self, fetched: &[(Offset, Batch)], from: Offset) -> Result<Packed, BatchError> {
        let (mut packed, mut joiner, mut count) = (Packed::default(), None::<Joiner>, self.track.end);
        let (room, mut batches) = (JOINED_BYTES.min(self.max_batch_bytes / 2), Vec::new());
        'batches: for (base, batch) in
            fetched.iter().filter(|(_, batch)| batch.producer().is_none_or(|stamp| stamp.id != self.target.0))
        {
            let is_alone = batch.bytes().len() >= SMALL_BYTES.min(room) || fetched.len() == 1;
            if is_alone && *base >= from && batch.is_as_produced() {
                packed.new_points += usize::from(self.track.push(*base, batch.count().into()));
                batches.extend(joiner.take().and_then(Joiner::finish).into_iter().chain([batch.clone()]));
                continue;
            }
            let (codec, records) = (batch.codec()?, batch.inflate(MAX_INFLATED_BYTES)?);
            for record in Records::new(&records) {
                let record = record?;
                let offset = Offset(base.0.saturating_add(record.offset_delta));
                if packed.new_points >= MAX_POINTS {
                    packed.stopped_at = Some(offset);
                    break 'batches;
                }
                if offset >= from {
                    let size = record.content_bytes();
                    batches.extend(
                        joiner
                            .take_if(|joiner| joiner.codec() != codec || joiner.size_bytes() + size > room)
                            .and_then(Joiner::finish),
                    );
                    joiner.get_or_insert_with(|| Joiner::new(codec)).push(&record, batch.timestamp_of(&record));
                    packed.new_points += usize::from(self.track.push(offset, 1));
                }
            }
        }
        for batch in batches.into_iter().chain(joiner.and_then(Joiner::finish)) {
            packed.batches.push(batch.stamped(ProducerStamp {
                id: self.origin.0,
                epoch: 0,
                first_sequence: count as i32 & i32::MAX,
            }));
            count += i64::from(batch.count());
        }
        Ok(packed)
    }
}

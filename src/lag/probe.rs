//! Finds a KCL application's age with no gateway and no state: it reads the record after each checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::kcl::{Application, Standing};
use super::row::Unknown;
use crate::aws::kinesis::{ShardRecord, StartAt, Stream};
use crate::aws::{AwsError, Kind};
use crate::checkpoints::{Checkpoint, checkpoint_of};
use crate::error::{Error, Result};
use crate::format::aggregate::Aggregate;
use crate::trouble::Trouble;
use crate::types::{ShardId, Timestamp};

/// With the pause, a shard gets at most one of its five reads a second, and two in an interval.
const READS_PER_LOOK: usize = 2;
const READ_PAUSE: Duration = Duration::from_secs(1);
const CONCURRENT_SHARDS: usize = 32;

/// The search for one shard's oldest unread record. It goes on from look to look until the checkpoint moves.
struct Probe {
    checkpoint: Checkpoint,
    iterator: Option<String>,
    found: Result<Option<Timestamp>, Unknown>,
    is_final: bool,
}

pub async fn keep_probing(application: Arc<Application>, stream: Stream) {
    let (trouble, mut probes) = (Trouble::default(), BTreeMap::new());
    loop {
        application.look(&trouble, |checkpoints| probe_all(&stream, checkpoints, &mut probes)).await;
    }
}

async fn probe_all(
    stream: &Stream,
    checkpoints: BTreeMap<ShardId, Checkpoint>,
    probes: &mut BTreeMap<ShardId, Probe>,
) -> Result<Standing> {
    let facts =
        stream.describe().await?.ok_or_else(|| Error::Failed(format!("stream '{}' does not exist", stream.name)))?;
    let shards: Vec<_> = stream.list_shards().await?.into_iter().map(|shard| (shard.id, shard.keys)).collect();
    let mut earlier = std::mem::take(probes);
    for &shard in &shards {
        let checkpoint = checkpoint_of(shard, &shards, &checkpoints);
        if checkpoint != Checkpoint::ShardEnd {
            let kept = earlier.remove(&shard.0).filter(|probe| probe.checkpoint == checkpoint);
            probes.insert(
                shard.0,
                kept.unwrap_or(Probe { checkpoint, iterator: None, found: Err(Unknown::Reading), is_final: false }),
            );
        }
    }
    let searches: Vec<_> = probes.iter_mut().map(|(&shard, probe)| probe.search(stream, shard)).collect();
    let outcomes: Vec<_> = stream::iter(searches).buffer_unordered(CONCURRENT_SHARDS).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    Ok(Standing::Arrivals {
        shards: probes.iter().map(|(&shard, probe)| (shard, probe.found)).collect(),
        retention: facts.retention,
    })
}

impl Probe {
    async fn search(&mut self, stream: &Stream, shard: ShardId) -> Result<(), AwsError> {
        match self.try_search(stream, shard).await {
            Err(error) if matches!(error.kind, Kind::Throttled | Kind::ExpiredIterator) => {
                self.found = Err(Unknown::Reading);
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn try_search(&mut self, stream: &Stream, shard: ShardId) -> Result<(), AwsError> {
        let start = match &self.checkpoint {
            _ if self.is_final => return Ok(()),
            Checkpoint::After(place) => StartAt::At(place.sequence.clone()),
            Checkpoint::TrimHorizon => StartAt::Oldest,
            Checkpoint::Latest | Checkpoint::ShardEnd => {
                self.found = Err(Unknown::NoCommit);
                return Ok(());
            }
        };
        let mut iterator = match self.iterator.take() {
            Some(iterator) => iterator,
            None => stream.iterator(shard, &start).await?,
        };
        for read in 0..READS_PER_LOOK {
            tokio::time::sleep(READ_PAUSE * read as u32).await;
            // The checkpoint's own record, which may be an aggregate with more to it, and the next.
            let page = stream.read(&mut iterator, 2).await;
            let page =
                page.inspect_err(|error| self.iterator = (error.kind == Kind::Throttled).then(|| iterator.clone()))?;
            let unread = page.records.iter().find(|record| self.is_unread(record)).map(|record| record.arrival);
            self.is_final = unread.is_some() || page.is_last;
            self.found = if self.is_final || page.is_at_tip() { Ok(unread) } else { Err(Unknown::Reading) };
            if self.found.is_ok() {
                break;
            }
        }
        self.iterator = Some(iterator);
        Ok(())
    }

    fn is_unread(&self, record: &ShardRecord) -> bool {
        let Checkpoint::After(place) = &self.checkpoint else { return true };
        let has_more = || {
            Aggregate::decode(&record.data)
                .is_some_and(|aggregate| aggregate.records.len() as u64 - 1 > place.sub_sequence)
        };
        record.sequence > place.sequence || record.sequence == place.sequence && has_more()
    }
}

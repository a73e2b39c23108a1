//! Kinesis, with one stream. It keeps only the promises that AWS makes: entries of a call are stored in any order,
//! arrival times are not in order, and a page may be short or empty.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::types::StreamStatus;
use shardgate::aws::kinesis::*;
use shardgate::aws::{AwsError, Kind};
use shardgate::layout::{HashKey, HashRange};
use shardgate::types::{SequenceNumber, ShardId, Timestamp};

use crate::world::{self, Link, World};

#[derive(Default)]
pub struct StreamState {
    created: Option<Timestamp>,
    retention: Duration,
    shards: Vec<(ListedShard, Vec<ShardRecord>)>,
    next_sequence: u64,
}

#[derive(Clone)]
pub struct Simulated(pub World, pub usize);

impl StreamState {
    pub fn store(&mut self, entry: PutEntry, now: Timestamp) -> Option<ShardId> {
        let key = entry.hash_key.unwrap_or_else(|| HashKey::of(entry.partition_key.as_bytes()));
        let (shard, records) = self.shards.iter_mut().find(|(shard, _)| shard.is_open && shard.keys.contains(key))?;
        self.next_sequence += 1;
        let (sequence, arrival) =
            (SequenceNumber(self.next_sequence.to_string()), Timestamp(now.0 - fastrand::i64(0..50)));
        records.push(ShardRecord {
            sequence,
            arrival,
            partition_key: Some(entry.partition_key),
            data: entry.data.into(),
        });
        Some(shard.id)
    }

    pub fn reshard(&mut self) {
        let mut open: Vec<HashRange> =
            self.shards.iter().filter(|(shard, _)| shard.is_open).map(|(shard, _)| shard.keys).collect();
        open.sort();
        match fastrand::choice(0..open.len()) {
            Some(at) if at + 1 < open.len() && fastrand::bool() => {
                self.replace(&[HashRange { first: open[at].first, last: open[at + 1].last }])
            }
            Some(at) => self.split(open[at], open[at].middle()),
            None => {}
        }
    }

    fn split(&mut self, keys: HashRange, at: HashKey) {
        self.replace(&[HashRange { last: HashKey(at.0 - 1), ..keys }, HashRange { first: at, ..keys }]);
    }

    fn replace(&mut self, children: &[HashRange]) {
        for &keys in children {
            self.shards.iter_mut().for_each(|(shard, _)| shard.is_open &= !shard.keys.overlaps(keys));
            self.shards.push((ListedShard { id: ShardId(self.shards.len() as u32), keys, is_open: true }, Vec::new()));
        }
    }

    fn position(&self, shard: ShardId, start: &StartAt) -> usize {
        let records = &self.shards[shard.0 as usize].1;
        let is_reached = |record: &ShardRecord| match start {
            StartAt::Oldest => true,
            StartAt::Time(time) => record.arrival >= *time,
            StartAt::At(sequence) => record.sequence >= *sequence,
            StartAt::After(sequence) => record.sequence > *sequence,
        };
        records.iter().position(is_reached).unwrap_or(records.len())
    }
}

impl Simulated {
    async fn call<T>(&self, effect: impl FnOnce(&mut world::Facts) -> T + Send + 'static) -> Result<T> {
        self.0.call(self.1, Link::Kinesis, effect).await
    }
}

#[async_trait]
impl Service for Simulated {
    fn stream(&self, name: &str) -> Stream {
        Stream { name: name.into(), calls: Arc::new(self.clone()) }
    }

    async fn check_reachable(&self) -> Result<()> {
        self.call(|_| ()).await
    }

    async fn list_streams(&self) -> Result<Vec<String>> {
        unreachable!("no mapping is a pattern")
    }
}

#[async_trait]
impl StreamCalls for Simulated {
    async fn describe(&self) -> Result<Option<Facts>> {
        self.call(|facts| {
            Some(Facts {
                identity: Identity { arn: "arn".into(), created: facts.stream.created? },
                status: StreamStatus::Active,
                retention: facts.stream.retention,
                max_record_bytes: 1 << 20,
                is_on_demand: false,
                is_encrypted: false,
                ignores_hash_keys: false,
            })
        })
        .await
    }

    async fn create(&self, shards: u32) -> Result<()> {
        self.call(move |facts| {
            if facts.stream.created.is_some() {
                return Err(AwsError { kind: Kind::InUse, message: "the stream exists".into() });
            }
            (facts.stream.created, facts.stream.retention) = (Some(facts.now()), Duration::from_hours(24));
            facts.stream.replace(&HashRange::ALL.divide(shards));
            Ok(())
        })
        .await?
    }

    async fn delete(&self) -> Result<()> {
        unreachable!("no topic is deleted")
    }

    async fn change_retention(&self, _: Duration, to: Duration) -> Result<()> {
        self.call(move |facts| facts.stream.retention = to).await
    }

    async fn encrypt(&self, _: &str) -> Result<()> {
        unreachable!("no mapping has a key")
    }

    async fn split(&self, shard: ShardId, at: HashKey) -> Result<()> {
        self.call(move |facts| match facts.stream.shards[shard.0 as usize].0.clone() {
            ListedShard { keys, is_open: true, .. } => {
                facts.stream.split(keys, at);
                Ok(())
            }
            _ => Err(AwsError { kind: Kind::Invalid, message: "the shard is closed".into() }),
        })
        .await?
    }

    async fn list_shards(&self) -> Result<Vec<ListedShard>> {
        self.call(|facts| facts.stream.shards.iter().map(|(shard, _)| shard.clone()).collect()).await
    }

    async fn put(&self, entries: Vec<PutEntry>) -> Result<Vec<Result<Option<ShardId>>>> {
        self.call(|facts| {
            let mut entries: Vec<_> = entries.into_iter().enumerate().collect();
            let (mut results, now) = (vec![Ok(None); entries.len()], facts.now());
            fastrand::shuffle(&mut entries);
            for (index, entry) in entries {
                let failure =
                    facts.is_unlucky().then(|| if fastrand::bool() { Kind::Throttled } else { Kind::Unknown });
                let is_stored = failure.is_none_or(|kind| kind == Kind::Unknown && fastrand::bool());
                let shard = is_stored.then(|| facts.stream.store(entry, now)).flatten();
                results[index] =
                    failure.map_or(Ok(shard), |kind| Err(AwsError { kind, message: "an entry failed".into() }));
            }
            results
        })
        .await
    }

    async fn iterator(&self, shard: ShardId, start: &StartAt) -> Result<String> {
        let start = start.clone();
        self.call(move |facts| format!("{} {}", shard.0, facts.stream.position(shard, &start))).await
    }

    async fn read(&self, iterator: &mut String, limit: usize) -> Result<Page> {
        let [shard, from] = iterator.split(' ').map(|number| number.parse().unwrap()).collect::<Vec<usize>>()[..]
        else {
            panic!()
        };
        let read = self.call(move |facts| {
            let (listed, records) = &facts.stream.shards[shard];
            let end =
                records.len().min(from + if facts.is_unlucky() { fastrand::usize(..=limit.min(3)) } else { limit });
            let behind = records
                .get(end)
                .map_or(Duration::ZERO, |next| facts.now().since(next.arrival) + Duration::from_millis(1));
            Page { records: records[from..end].into(), behind, is_last: !listed.is_open && end == records.len() }
        });
        read.await.inspect(|page| *iterator = format!("{shard} {}", from + page.records.len()))
    }

    async fn describe_consumer(&self, _: &str, name: &str) -> Result<Option<String>> {
        self.call(|_| ()).await.map(|()| Some(name.into()))
    }

    async fn register_consumer(&self, _: &str, _: &str) -> Result<()> {
        unreachable!("the consumer exists")
    }

    async fn subscribe(&self, _: &str, shard: ShardId, start: &StartAt) -> Result<Events> {
        let subscription = (self.clone(), self.iterator(shard, start).await?);
        Ok(Box::pin(futures_util::stream::try_unfold(subscription, async |(this, mut iterator)| {
            tokio::time::sleep(Duration::from_millis(70)).await;
            let page = this.read(&mut iterator, 100).await?;
            let continuation = page.records.last().map(|record| record.sequence.clone());
            Ok(Some(((page, continuation), (this, iterator))))
        })))
    }
}

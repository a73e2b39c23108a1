//! Estimates how long a gateway will take to read a stream up to its tip.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::aws::AwsError;
use crate::aws::kinesis::{ListedShard, StartAt, Stream};
use crate::types::{ShardId, Timestamp};

const SHARD_READ_BYTES_PER_SECOND: f64 = (2 << 20) as f64;
const SAMPLED_SHARDS: usize = 4;
const SAMPLED_RECORDS: usize = 1000;
/// An idle stretch can take hundreds of empty pages, and a check should not.
const MAX_PAGES: usize = 5;
/// A shard allows five reads a second to all its readers together.
const PAGE_INTERVAL: Duration = Duration::from_millis(400);

/// Shards are read side by side, so the slowest of a few stands for all.
pub async fn estimate(
    stream: &Stream,
    shards: &[ListedShard],
    from: Timestamp,
    now: Timestamp,
) -> Result<Duration, AwsError> {
    let sampled = shards.iter().filter(|shard| shard.is_open).take(SAMPLED_SHARDS);
    let estimates = try_join_all(sampled.map(|shard| estimate_shard(stream, shard.id, from, now))).await?;
    Ok(estimates.into_iter().max().unwrap_or_default())
}

async fn estimate_shard(
    stream: &Stream,
    shard: ShardId,
    from: Timestamp,
    now: Timestamp,
) -> Result<Duration, AwsError> {
    let mut iterator = stream.iterator(shard, &StartAt::Time(from)).await?;
    for _ in 0..MAX_PAGES {
        let page = stream.read(&mut iterator, SAMPLED_RECORDS).await?;
        let bytes = page.records.iter().map(|record| record.data.len()).sum::<usize>() as f64;
        if let Some((first, last)) = page.records.first().zip(page.records.last()) {
            // No shard can have been written faster than half of what it can be read at.
            let rate = (bytes / last.arrival.since(first.arrival).as_secs_f64().max(0.001))
                .min(SHARD_READ_BYTES_PER_SECOND / 2.0);
            let backlog = bytes + if page.is_at_tip() { 0.0 } else { rate * now.since(last.arrival).as_secs_f64() };
            return Ok(Duration::from_secs_f64(backlog / (SHARD_READ_BYTES_PER_SECOND - rate)));
        }
        if page.is_at_tip() || page.is_last {
            break;
        }
        sleep(PAGE_INTERVAL).await;
    }
    Ok(Duration::ZERO)
}

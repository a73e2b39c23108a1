//! Looks at a live topic: how fast it grows, and what its records are like. It reads, and joins no group.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::batch::{Batch, MAX_INFLATED_BYTES, Records};
use crate::clock::Clock;
use crate::kafka::client::{Client, Configs, Listed, Position, Result, persist};
use crate::types::Offset;

/// The past is looked at in this many stretches, and the busiest counts.
const STRETCHES: u32 = 24;
const SAMPLED_PARTITIONS: usize = 8;
const SAMPLED_RECORDS: i64 = 5000;
const SAMPLE_BYTES: i32 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Survey {
    pub topic: Listed,
    pub configs: Configs,
    /// Records a second of each partition, at its busiest.
    pub peaks: Vec<f64>,
    /// Of all partitions together.
    pub peak: f64,
    pub average: f64,
    pub retained_records: i64,
    pub sample: Sample,
}

#[derive(Debug, Default)]
pub struct Sample {
    pub records: u64,
    pub batches: u64,
    pub stored_bytes: u64,
    pub inflated_bytes: u64,
    pub largest_record: usize,
    pub has_transactions: bool,
}

/// `window` is how far back timestamps are looked at, and `live` how long the ends are watched.
pub async fn survey(client: &Client, topic: Listed, window: Duration, live: Duration) -> Result<Survey> {
    let (name, now) = (&topic.name, Clock::default().now());
    let offsets = |position| persist(PATIENCE, move || client.offsets(name, 0..topic.partitions, position));
    let known = |offsets: Vec<Option<Offset>>| {
        offsets.into_iter().map(|offset| offset.unwrap_or_default().0).collect::<Vec<_>>()
    };
    let (starts, ends, began) =
        (known(offsets(Position::Start).await?), known(offsets(Position::End).await?), Instant::now());
    let (mut marks, stretch) = (vec![ends.clone()], window / STRETCHES);
    for back in 1..=STRETCHES {
        let found = offsets(Position::Time(now - stretch * back)).await?;
        marks.push(found.iter().zip(&ends).map(|(found, &end)| found.map_or(end, |found| found.0.min(end))).collect());
    }
    let mut sample = Sample::default();
    let mut fullest: Vec<usize> = (0..ends.len()).filter(|&index| ends[index] > starts[index]).collect();
    fullest.sort_by_key(|&index| starts[index] - ends[index]);
    for index in fullest.into_iter().take(SAMPLED_PARTITIONS) {
        let from = Offset(starts[index].max(ends[index] - SAMPLED_RECORDS));
        let fetched =
            persist(PATIENCE, || client.fetch(name, index as i32, from, SAMPLE_BYTES, Duration::from_secs(2))).await?;
        fetched.batches.iter().for_each(|(_, batch)| sample.add(batch));
    }
    sleep_until(began + live).await;
    let (later, watched) = (known(offsets(Position::End).await?), began.elapsed().max(Duration::from_secs(1)));

    let rates = |newer: &[i64], older: &[i64], time: Duration| {
        newer.iter().zip(older).map(|(a, b)| (a - b).max(0) as f64 / time.as_secs_f64()).collect()
    };
    let mut stretches: Vec<Vec<f64>> = marks.windows(2).map(|pair| rates(&pair[0], &pair[1], stretch)).collect();
    let total = |rates: &Vec<f64>| rates.iter().sum::<f64>();
    // A young topic's empty past says nothing about its average.
    let aged: Vec<f64> = stretches.iter().map(total).rev().skip_while(|&rate| rate == 0.0).collect();
    stretches.push(rates(&later, &ends, watched));
    let live_rate = stretches.last().map_or(0.0, total);
    Ok(Survey {
        peaks: (0..ends.len()).map(|index| stretches.iter().map(|rates| rates[index]).fold(0.0, f64::max)).collect(),
        peak: stretches.iter().map(total).fold(0.0, f64::max),
        average: if aged.len() > 1 {
            aged.iter().sum::<f64>() / aged.len() as f64
        } else {
            live_rate.max(aged.iter().sum())
        },
        retained_records: ends.iter().zip(&starts).map(|(end, start)| end - start).sum(),
        configs: persist(PATIENCE, || client.configs(name)).await?,
        sample,
        topic,
    })
}

impl Sample {
    fn add(&mut self, batch: &Batch) {
        let Ok(records) = batch.inflate(MAX_INFLATED_BYTES) else { return };

        self.largest_record =
            Records::new(&records).flatten().map(|record| record.content_bytes()).fold(self.largest_record, usize::max);
        self.records += u64::from(batch.count());
        self.batches += 1;
        self.stored_bytes += batch.bytes().len() as u64;
        self.inflated_bytes += records.len() as u64;
        self.has_transactions |= batch.is_transactional();
    }
}

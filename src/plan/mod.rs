//! Works out from surveys what a Kafka cluster would need on Kinesis, and writes that as a mapping file.

pub mod survey;

use std::fmt::Write;

use serde::Deserialize;

use self::survey::Survey;
use crate::backend::kinesis::{is_archived, stream_retention};
use crate::error::Result;
use crate::format::{DEFAULT_RECORD_BYTES, Packing};
use crate::topics::settings::{Overrides, Settings};

pub const DEFAULT_PRICES: &str = include_str!("prices.yaml");
const SHARD_BYTES_PER_SECOND: f64 = (1 << 20) as f64;
/// A shard is sized to be this full at the busiest time that was seen.
const FILL: f64 = 0.7;
const MONTH_HOURS: f64 = 730.0;
const PUT_UNIT_BYTES: f64 = 25_000.0;
/// What `kpl` adds to each record.
const KPL_RECORD_BYTES: f64 = 12.0;
/// A partition has one put in flight, and one takes about 20 ms.
const PUTS_PER_PARTITION: f64 = 50.0;
const MARKS_PER_SECOND: f64 = 0.1;
/// Clients commit every five seconds by default.
const COMMITS_PER_SECOND: f64 = 0.2;
const GATEWAYS: f64 = 2.0;

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    shard_hour: f64,
    million_put_units: f64,
    fan_out_shard_hour: f64,
    fan_out_gb: f64,
    extended_retention_shard_hour: f64,
    long_term_gb_month: f64,
    archive_gb_month: f64,
    million_table_writes: f64,
    million_table_reads: f64,
}

/// What is not about one topic.
pub struct Setting<'a> {
    pub prices: Prices,
    pub running_groups: usize,
    pub region: Option<&'a str>,
    pub archive: &'a str,
}

struct Sizing<'a> {
    survey: &'a Survey,
    config: Overrides,
    settings: Settings,
    keeps_batches: bool,
    /// In the stream, in the chosen format.
    record_bytes: f64,
    shards: u32,
}

/// So an empty price file changes nothing.
impl Default for Prices {
    fn default() -> Self {
        yaml_serde::from_str(DEFAULT_PRICES).expect("the built-in prices are valid")
    }
}

impl Prices {
    pub fn are_sound(self) -> bool {
        let Self {
            shard_hour: a,
            million_put_units: b,
            fan_out_shard_hour: c,
            fan_out_gb: d,
            extended_retention_shard_hour: e,
            ..
        } = self;
        [
            a,
            b,
            c,
            d,
            e,
            self.long_term_gb_month,
            self.archive_gb_month,
            self.million_table_writes,
            self.million_table_reads,
        ]
        .iter()
        .all(|price| (0.0..1e9).contains(price))
    }
}

impl<'a> Sizing<'a> {
    fn new(survey: &'a Survey) -> Result<Self> {
        let (config, sample) = (survey.configs.portable(), &survey.sample);
        let keeps_batches =
            sample.has_transactions || sample.largest_record > Packing::room(DEFAULT_RECORD_BYTES) - 1024;
        let per_record = |bytes: u64| bytes as f64 / sample.records.max(1) as f64;
        let record_bytes = if keeps_batches {
            per_record(sample.stored_bytes)
        } else {
            per_record(sample.inflated_bytes) + KPL_RECORD_BYTES
        };
        let partitions = survey.topic.partitions as u32;
        let needed = (survey.peak * record_bytes / SHARD_BYTES_PER_SECOND / FILL).ceil() as u32;
        // Neighbouring partitions share a shard, so the busiest run of them has to fit too.
        let fits = |shards: &u32| {
            let load = |run: &[f64]| {
                run.iter().map(|rate| (rate * record_bytes).min(SHARD_BYTES_PER_SECOND * FILL)).sum::<f64>()
            };
            partitions.is_multiple_of(*shards)
                && survey
                    .peaks
                    .chunks((partitions / shards) as usize)
                    .all(|run| load(run) <= SHARD_BYTES_PER_SECOND * FILL)
        };
        let shards = (needed.clamp(1, partitions)..partitions).find(fits).unwrap_or(partitions);
        Ok(Self { survey, settings: Settings::new(config.clone())?, config, keeps_batches, record_bytes, shards })
    }

    fn monthly_cost(&self, prices: &Prices) -> f64 {
        let (Survey { average, sample, topic, retained_records, .. }, shards) = (self.survey, f64::from(self.shards));
        let (bytes_per_second, days) =
            (average * self.record_bytes, stream_retention(&self.settings).as_secs_f64() / 86_400.0);
        let puts = (average * sample.batches as f64 / sample.records.max(1) as f64)
            .min(f64::from(topic.partitions) * PUTS_PER_PARTITION);
        let units = puts.max(bytes_per_second / PUT_UNIT_BYTES + puts / 2.0);
        let extended = if days > 1.0 { prices.extended_retention_shard_hour } else { 0.0 };
        let archived_bytes =
            if is_archived(&self.settings) { *retained_records as f64 * self.record_bytes } else { 0.0 };
        shards * MONTH_HOURS * (prices.shard_hour + prices.fan_out_shard_hour + extended)
            + millions(units) * prices.million_put_units
            + millions(bytes_per_second) / 1000.0 * prices.fan_out_gb
            + millions(puts.min(shards * MARKS_PER_SECOND) * 2.0) * prices.million_table_writes
            + bytes_per_second * 86_400.0 * (days - 7.0).max(0.0) / 1e9 * prices.long_term_gb_month
            + archived_bytes / 1e9 * prices.archive_gb_month
    }

    /// What will not carry over as it is.
    fn cautions(&self) -> Vec<String> {
        let (Survey { sample, peaks, configs, .. }, mut cautions) = (self.survey, Vec::new());
        if self.settings.compaction.is_some() {
            cautions.push(
                "compaction: Kinesis readers see every record, and the archive is priced as if it kept them all".into(),
            );
        } else if is_archived(&self.settings) {
            cautions.push(
                "retention: records over 7 days old are only in the archive, where Kinesis readers do not see them"
                    .into(),
            );
        }
        if sample.has_transactions {
            cautions.push("transactions: format `kafka` keeps them, but Kinesis readers cannot unpack it".into());
        }
        if sample.largest_record > Packing::room(DEFAULT_RECORD_BYTES) - 1024 {
            cautions.push(format!(
                "large records: one has {} bytes, which only format `kafka` can split",
                sample.largest_record
            ));
        } else if self.settings.max_message_bytes > 2 * DEFAULT_RECORD_BYTES && !self.keeps_batches {
            cautions.push("large records: the topic allows them, and format `kpl` refuses one over 1 MiB".into());
        }
        let hot: Vec<String> = (0..)
            .zip(peaks)
            .filter(|(_, rate)| *rate * self.record_bytes > SHARD_BYTES_PER_SECOND)
            .map(|(index, _): (u32, _)| index.to_string())
            .collect();
        if !hot.is_empty() {
            cautions.push(format!(
                "hot partitions: {} took over the 1 MiB a second that one shard can; add partitions",
                hot.join(", ")
            ));
        }
        if !self.keeps_batches && sample.inflated_bytes > 2 * sample.stored_bytes {
            let ratio = sample.inflated_bytes / sample.stored_bytes;
            cautions.push(format!(
                "compression: format `kafka` would keep it, for 1/{ratio} of the bytes, if only Kafka clients read"
            ));
        }
        let left: Vec<&str> =
            configs.set_on_topic.keys().filter(|name| !self.config.contains_key(*name)).map(String::as_str).collect();
        if !left.is_empty() {
            cautions.push(format!("configs left out: {}", left.join(", ").escape_debug()));
        }
        cautions
    }
}

pub fn mapping_file(surveys: &[Survey], setting: &Setting<'_>) -> Result<String> {
    let (topics, prices) = (surveys.iter().map(Sizing::new).collect::<Result<Vec<_>>>()?, &setting.prices);
    // Each gateway writes a beat and reads the others' every second, and each commit is a write and a read.
    let table = millions(GATEWAYS + setting.running_groups as f64 * COMMITS_PER_SECOND)
        * (prices.million_table_writes + prices.million_table_reads);
    let streams: f64 = topics.iter().map(|topic| topic.monthly_cost(prices)).sum();
    let ledger = MONTH_HOURS * (prices.shard_hour + prices.fan_out_shard_hour + prices.extended_retention_shard_hour);
    let (quoted, shards) =
        (|text: &str| serde_json::json!(text).to_string(), topics.iter().map(|topic| topic.shards).sum::<u32>());
    let mut file = format!(
        "# {} topics on {shards} shards: about ${:.0} a month, of which ${table:.0} is for groups and {GATEWAYS} gateways' leases.\n\
         # That leaves out the gateways' machines, data transfer and Kinesis readers.\nbackend:\n  type: kinesis\n",
        topics.len(),
        streams + table,
    );
    setting.region.inspect(|region| _ = writeln!(file, "  region: {}", quoted(region)));
    if topics.iter().any(|topic| is_archived(&topic.settings)) {
        let _ = writeln!(file, "archive: {} # several gateways need s3://BUCKET/PREFIX here", quoted(setting.archive));
    }
    file += "topics:\n";
    for topic in &topics {
        let Survey { topic: listed, peak, average, .. } = topic.survey;
        let [peak, average] = [peak, average].map(|rate| rate * topic.record_bytes / 1e6);
        let _ = writeln!(
            file,
            "  # {peak:.2} MB/s at its peak, {average:.2} on average: about ${:.0} a month",
            topic.monthly_cost(prices)
        );
        topic.cautions().iter().for_each(|caution| _ = writeln!(file, "  # CAUTION, {caution}"));
        let (format, config) = (if topic.keeps_batches { "kafka" } else { "kpl" }, &topic.config);
        let _ = writeln!(
            file,
            "  - topic: {}\n    partitions: {}\n    shards: {}\n    format: {format}",
            quoted(&listed.name),
            listed.partitions,
            topic.shards
        );
        if !config.is_empty() {
            let _ = writeln!(file, "    config: {}", serde_json::json!(config));
        }
    }
    let _ = writeln!(
        file,
        "  # Where `shardgate mirror` keeps its place: ${ledger:.0} a month on top, until this topic is deleted.\n  - {{topic: {}, partitions: 1, format: kafka, config: {{retention.ms: 31536000000}}}}",
        crate::mirror::LEDGER_TOPIC
    );
    Ok(file)
}

/// A rate a second, as millions a month.
fn millions(per_second: f64) -> f64 {
    per_second * 3600.0 * MONTH_HOURS / 1e6
}

//! `shardgate plan`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{kafka_client, print};
use crate::error::{AtPath, Error, Result};
use crate::mirror::{LEDGER_TOPIC, Pattern};
use crate::net::HostPort;
use crate::objects::Location;
use crate::plan::survey::survey;
use crate::plan::{self, DEFAULT_PRICES, Prices, Setting};

const CONCURRENT_SURVEYS: usize = 64;

#[derive(Debug, Args)]
pub struct Plan {
    /// Brokers of the Kafka cluster, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required_unless_present = "print_prices")]
    bootstrap: Vec<HostPort>,
    #[command(flatten)]
    login: super::Login,
    /// The topics to plan for; * matches any run of characters
    #[arg(long, value_name = "PATTERN", num_args = 1.., default_value = "*")]
    topic: Vec<String>,
    /// How far back to look for the busiest time, by the records' timestamps
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    window: Duration,
    /// How long to watch live traffic
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    watch: Duration,
    /// The region to name in the file [default: none, which leaves it to the AWS SDK]
    #[arg(long)]
    region: Option<String>,
    /// S3 or a folder, for topics that outlast their streams
    #[arg(long, value_name = "LOCATION", default_value = "archive")]
    archive: String,
    /// A price list, as --print-prices writes one
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Print the built-in price list, to edit it
    #[arg(long)]
    print_prices: bool,
    /// A new file to write the plan to, beside standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Plan {
    pub async fn run(self) -> Result<()> {
        if self.print_prices {
            print(DEFAULT_PRICES);
            return Ok(());
        }
        if self.window < Duration::from_secs(1) {
            return Err(Error::InvalidSetting("--window must be at least 1s".into()));
        }
        self.archive.parse::<Location>().map_err(Error::InvalidSetting)?;
        let (prices, client) =
            (Prices::load(self.prices.as_deref())?, kafka_client(self.bootstrap, self.login.login.as_deref())?);
        let mut topics = client.topics().await?;
        topics.retain(|topic| {
            topic.name != LEDGER_TOPIC && self.topic.iter().any(|pattern| Pattern::new(pattern).matches(&topic.name))
        });
        if topics.is_empty() {
            return Err(Error::Refused(format!("no topic of the cluster matches {}", self.topic.join(" or "))));
        }
        let surveys = stream::iter(topics)
            .map(|topic| survey(&client, topic, self.window, self.watch))
            .buffered(CONCURRENT_SURVEYS);
        let (surveys, groups): (Vec<_>, _) = (surveys.try_collect().await?, client.groups().await?);
        let running_groups = groups.into_values().filter(|&is_running| is_running).count();
        let file = plan::mapping_file(
            &surveys,
            &Setting { prices, running_groups, region: self.region.as_deref(), archive: &self.archive },
        )?;
        if let Some(path) = &self.out {
            // An earlier plan may have been edited since.
            fs::File::create_new(path).and_then(|mut out| out.write_all(file.as_bytes())).at(path)?;
        }
        print(&file);
        Ok(())
    }
}

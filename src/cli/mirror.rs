//! `shardgate mirror`.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use tokio::time::{sleep, timeout};

use super::{announce, kafka_client, print, stop_signal};
use crate::access::{Access, AccessConfig};
use crate::config::loopback;
use crate::error::{Error, Result};
use crate::http;
use crate::mirror::{self, MirrorConfig, Pattern};
use crate::net::{HostPort, Listener};
use crate::tasks::Tasks;

const DEFAULT_HTTP_PORT: u16 = 9309;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const SAVE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub struct Mirror {
    /// Brokers of the source, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required = true)]
    from: Vec<HostPort>,
    /// Brokers of the target
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required = true)]
    to: Vec<HostPort>,
    /// The topics to copy; * matches any run of characters
    #[arg(long, value_name = "PATTERN", num_args = 1.., required = true)]
    topic: Vec<String>,
    /// The groups whose offsets are translated
    #[arg(long, value_name = "PATTERN", num_args = 1.., default_value = "*")]
    group: Vec<String>,
    /// A YAML file that says how to log in to the source: `tls`, `user`, `password` and `mechanism`
    #[arg(long, value_name = "FILE")]
    from_login: Option<PathBuf>,
    /// The same, for the target
    #[arg(long, value_name = "FILE")]
    to_login: Option<PathBuf>,
    /// Where /sync, /status.json and /metrics are served [default: 127.0.0.1:9309, or a free port]
    #[arg(long, value_name = "ADDR")]
    http: Option<HostPort>,
    /// Allow that address to be beyond loopback
    #[arg(long)]
    allow_anonymous: bool,
    /// Stop once what the source holds now has been copied, and the groups translated
    #[arg(long)]
    once: bool,
}

impl Mirror {
    pub async fn run(self) -> Result<()> {
        let (stop, tasks) = (stop_signal()?, Tasks::default());
        let listener = match Listener::bind(
            self.http.as_ref().unwrap_or(&loopback(DEFAULT_HTTP_PORT)),
            self.allow_anonymous,
        )
        .await
        {
            Err(_) if self.http.is_none() => Listener::bind(&loopback(0), false).await?,
            bound => bound?,
        };
        let [topics, groups] =
            [&self.topic, &self.group].map(|patterns| patterns.iter().map(|pattern| Pattern::new(pattern)).collect());
        let (from, to) =
            (kafka_client(self.from, self.from_login.as_deref())?, kafka_client(self.to, self.to_login.as_deref())?);
        let mut stop = pin!(stop);
        let mirror = tokio::select! {
            mirror = mirror::Mirror::start(from, to, MirrorConfig { topics, groups }, tasks.clone()) => mirror?,
            () = &mut stop => return Ok(()),
        };
        announce("http", listener.address);
        http::mirror::serve(listener, Access::open(&AccessConfig::default(), PathBuf::new())?, mirror.clone(), &tasks);
        let report = async {
            loop {
                sleep(REPORT_INTERVAL).await;
                print(&format!("{}\n", mirror.progress()));
            }
        };
        let outcome = tokio::select! {
            () = stop => Ok(mirror.progress()),
            synced = mirror.sync(), if self.once => synced,
            never = report => never,
        };
        tasks.shut_down().await;
        // Without it the next start only takes longer.
        let _ = timeout(SAVE_PATIENCE, mirror.save()).await;
        let progress = outcome?;
        print(&format!("{progress}\n"));
        progress.groups.iter().for_each(|(group, standing)| {
            print(&format!("group '{}': {}\n", group.escape_debug(), <&str>::from(standing)))
        });
        match self.once && progress.topics.is_empty() {
            true => Err(Error::Refused(format!("no topic of the source matches {}", self.topic.join(" or ")))),
            false => Ok(()),
        }
    }
}

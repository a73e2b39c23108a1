//! `shardgate lag`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use hyper::Method;

use super::table::table;
use crate::error::Result;
use crate::http::client;
use crate::lag::{Row, sort_by_age};
use crate::net::HostPort;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, Args)]
pub struct Lag {
    /// The running server's HTTP port
    #[arg(long, env = "SHARDGATE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:9308")]
    http: HostPort,
    /// Print JSON, with null for what is not known
    #[arg(long)]
    json: bool,
    /// Print again every second
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    login: super::Login,
}

impl Lag {
    pub async fn run(self) -> Result<()> {
        let clear = if self.watch && !self.json && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        loop {
            let mut rows: Vec<Row> =
                client::call(&self.login.dialer()?, &self.http, Method::GET, "/lag.json", &()).await?;
            sort_by_age(&mut rows);
            let text = if self.json { serde_json::json!(rows).to_string() + "\n" } else { as_table(&rows) };
            // A reader that has gone, as in a pipe to `head`, is no error.
            if write!(std::io::stdout(), "{clear}{text}").is_err() || !self.watch {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

fn as_table(rows: &[Row]) -> String {
    let count = |count: Option<i64>| count.map_or("-".into(), |count| count.to_string());
    let time = |seconds: Option<f64>| match seconds {
        None => "-".into(),
        Some(seconds @ ..60.0) => format!("{seconds:.1}s"),
        Some(seconds) => {
            humantime::format_duration(Duration::from_secs(seconds as u64)).to_string().split(' ').take(2).collect()
        }
    };
    let cells = |row: &Row| {
        [
            // A group's name must not be able to steer the terminal.
            row.consumer
                .chars()
                .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
                .collect(),
            <&str>::from(row.kind).into(),
            row.topic.to_string(),
            row.partition.clone(),
            count(row.lag_records),
            time(row.age_seconds),
            time(row.headroom_seconds),
            count(row.expired_records),
            row.unknown.map_or("", <&str>::from).into(),
        ]
    };
    table(
        ["CONSUMER", "KIND", "TOPIC", "PARTITION", "LAG", "AGE", "HEADROOM", "EXPIRED", "UNKNOWN"],
        rows.iter().map(cells),
    )
}

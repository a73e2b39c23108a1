//! `shardgate checkpoints`.

use std::path::PathBuf;
use std::sync::Arc;

use aws_config::SdkConfig;
use clap::{Args, Subcommand};
use hyper::Method;
use serde_json::json;

use super::table::table;
use crate::aws::dynamodb::DynamoDb;
use crate::aws::leases::LeaseTable;
use crate::backend::kinesis::{KinesisBackend, Parts};
use crate::checkpoints::{Checkpoint, Offsets, PartitionPosition, Positions};
use crate::clock::Clock;
use crate::cluster::{Cluster, Member};
use crate::config::{BackendConfig, Config, KinesisConfig, StateConfig};
use crate::error::{Error, Result};
use crate::groups::Saved;
use crate::handover::{self, Action, GroupAccess, Request, Response};
use crate::live::Live;
use crate::net::HostPort;
use crate::state::State;
use crate::tasks::Tasks;
use crate::topics::Mappings;
use crate::{aws, http};

#[derive(Debug, Subcommand)]
pub enum Checkpoints {
    /// Show a group's position as offsets, and as shard and sequence number
    Show {
        #[command(flatten)]
        subject: Subject,
        #[arg(long)]
        json: bool,
    },
    /// Write a stopped group's position into a KCL lease table, which is created if absent
    Export(Transfer),
    /// Commit a stopped KCL application's checkpoints as a group's offsets
    Import(Transfer),
}

#[derive(Debug, Args)]
pub struct Subject {
    /// The gateway's config file
    #[arg(long, env = "SHARDGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    #[arg(long)]
    group: String,
    #[arg(long)]
    topic: String,
    /// The running gateway's HTTP port, used if its state is local [default: the config's]
    #[arg(long, env = "SHARDGATE_HTTP", value_name = "ADDR")]
    http: Option<HostPort>,
    #[command(flatten)]
    login: super::Login,
}

#[derive(Debug, Args)]
pub struct Transfer {
    #[command(flatten)]
    subject: Subject,
    /// The KCL application's lease table
    #[arg(long, value_name = "TABLE")]
    kcl_table: String,
    /// Say what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

struct Session {
    subject: Subject,
    config: Config,
    kinesis: KinesisConfig,
    aws: SdkConfig,
}

impl Checkpoints {
    /// Returns what to print.
    pub async fn run(self) -> Result<String> {
        match self {
            Self::Show { subject, json } => {
                let positions = Session::open(subject).await?.positions(Action::Show).await?;
                Ok(if json {
                    as_json(&positions)
                } else {
                    partition_table(&positions) + "\n" + &lease_table(&positions)
                })
            }
            Self::Export(Transfer { subject, kcl_table, dry_run }) => {
                let session = Session::open(subject).await?;
                let table = session.lease_table(&kcl_table);
                let found = table.rows_at_rest().await?;
                let positions = session.positions(Action::Export).await?;
                if !dry_run {
                    table.replace(found, &positions.leases).await?;
                }
                let repeats: i64 = positions.leases.iter().map(|lease| lease.repeats).sum();
                Ok(format!(
                    "{}{} table '{kcl_table}'; {repeats} records will repeat\n",
                    lease_table(&positions),
                    outcome(dry_run)
                ))
            }
            Self::Import(Transfer { subject, kcl_table, dry_run }) => {
                let session = Session::open(subject).await?;
                let table = session.lease_table(&kcl_table);
                let rows = table.rows_at_rest().await?.filter(|rows| !rows.is_empty());
                let rows = rows
                    .ok_or_else(|| Error::Refused(format!("table '{kcl_table}' does not exist, or holds no leases")))?;
                match session
                    .ask(Action::Import { checkpoints: table.checkpoints(&rows)?, is_dry_run: dry_run })
                    .await?
                {
                    Response::Imported(offsets) => Ok(format!(
                        "{}{} group '{}'\n",
                        offset_table(&offsets),
                        outcome(dry_run),
                        session.subject.group
                    )),
                    Response::Positions(_) => Err(unexpected()),
                }
            }
        }
    }
}

impl Session {
    async fn open(subject: Subject) -> Result<Self> {
        let config = Config::load(&subject.config)?;
        let BackendConfig::Kinesis(kinesis) = config.backend.clone() else {
            return Err(Error::Refused("checkpoints need a config with `backend: {type: kinesis}`".into()));
        };
        Ok(Self { aws: aws::load_config(kinesis.region.as_deref()).await?, subject, config, kinesis })
    }

    fn lease_table(&self, name: &str) -> LeaseTable {
        LeaseTable::new(&self.aws, name, self.kinesis.state.endpoint())
    }

    async fn positions(&self, action: Action) -> Result<Positions> {
        match self.ask(action).await? {
            Response::Positions(positions) => Ok(positions),
            Response::Imported(_) => Err(unexpected()),
        }
    }

    /// State in DynamoDB is read where it is, whether or not a gateway is running. Local state is the gateway's alone.
    async fn ask(&self, action: Action) -> Result<Response> {
        let request = Request { group: self.subject.group.clone(), topic: self.subject.topic.clone(), action };
        let StateConfig::DynamoDb { table, endpoint } = &self.kinesis.state else {
            let address = self.subject.http.as_ref().unwrap_or(&self.config.http);
            return http::client::call(&self.subject.login.dialer()?, address, Method::PUT, "/checkpoints", &request)
                .await
                .map_err(|error| match error {
                    Error::Failed(cause) => Error::Failed(format!("{cause}. Local state needs a running gateway")),
                    other => other,
                });
        };
        let (state, clock) =
            (State::new(Arc::new(DynamoDb::new(&self.aws, table, endpoint.as_deref()))), Clock::default());
        let parts = Parts {
            kinesis: self.kinesis.client(&self.aws, &clock),
            state: state.clone(),
            catalog: Arc::default(),
            cluster: Cluster::alone(Member::default()),
            mappings: Live::new(Mappings(self.config.mappings.clone())),
            // An observer caches nothing.
            cache_folder: PathBuf::new(),
            archive: None,
            clock: clock.clone(),
            tasks: Tasks::default(),
            options: self.kinesis.options,
        };
        let topic = KinesisBackend::observe(parts, &request.topic).await?;
        let group = GroupAccess::Saved(Saved::new(state, request.group.clone()));
        handover::carry_out(request, topic, group, &clock).await
    }
}

fn unexpected() -> Error {
    Error::Failed("the gateway answered another question".into())
}

fn outcome(dry_run: bool) -> &'static str {
    if dry_run { "dry run: nothing was written to" } else { "written to" }
}

fn partition_table(positions: &Positions) -> String {
    let row = |PartitionPosition { partition, offset, last_read }: &PartitionPosition| {
        let last_read =
            last_read.clone().map_or("-".into(), |(shard, place)| format!("{shard} {}", Checkpoint::After(place)));
        [partition.to_string(), offset.map_or("-".into(), |offset| offset.to_string()), last_read]
    };
    table(["PARTITION", "NEXT OFFSET", "LAST RECORD READ"], positions.partitions.iter().map(row))
}

fn lease_table(positions: &Positions) -> String {
    let rows = positions
        .leases
        .iter()
        .map(|lease| [lease.shard.to_string(), lease.repeats.to_string(), lease.checkpoint.to_string()]);
    table(["SHARD", "REPEATS", "KCL CHECKPOINT"], rows)
}

fn offset_table(offsets: &Offsets) -> String {
    table(
        ["PARTITION", "NEXT OFFSET"],
        offsets.iter().map(|(partition, offset)| [partition.to_string(), offset.to_string()]),
    )
}

fn as_json(positions: &Positions) -> String {
    let partitions = positions.partitions.iter().map(|position| {
        let (shard, place) = position.last_read.clone().unzip();
        json!({
            "partition": position.partition,
            "offset": position.offset,
            "shard": shard.map(|shard| shard.to_string()),
            "sequence_number": place.as_ref().map(|place| &place.sequence),
            "sub_sequence_number": place.as_ref().map(|place| place.sub_sequence),
        })
    });
    let shards = positions.leases.iter().map(|lease| {
        let (checkpoint, sub_sequence) = lease.checkpoint.as_kcl();
        json!({"shard": lease.shard.to_string(), "checkpoint": checkpoint, "sub_sequence_number": sub_sequence, "repeats": lease.repeats})
    });
    format!("{:#}\n", json!({"partitions": partitions.collect::<Vec<_>>(), "shards": shards.collect::<Vec<_>>()}))
}

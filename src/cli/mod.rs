//! The command line.

mod check;
mod checkpoints;
mod lag;
mod mirror;
mod monitor;
mod plan;
mod serve;
mod table;

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::checkpoints::Checkpoints;
use self::lag::Lag;
use self::monitor::Monitor;
use self::serve::Serve;
use crate::dial::{Dialer, LoginConfig};
use crate::error::{Error, Result};
use crate::kafka::client::Client;
use crate::net::HostPort;

/// The SDK's own warnings repeat what shardgate reports with more context.
const DEFAULT_LOG: &str = "error,shardgate=info";

/// A gateway between the Kafka and Kinesis protocols. With no command, it serves.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker or the gateway
    Serve(Serve),
    /// Show how far behind each consumer of a running server is
    Lag(Lag),
    /// Export the ages of KCL applications, without serving anything else
    Monitor(Monitor),
    /// Move a position between a Kafka group and a KCL application
    #[command(subcommand)]
    Checkpoints(Checkpoints),
    /// Read a live Kafka cluster, and write a mapping file for it with a cost estimate
    Plan(plan::Plan),
    /// Test a config against AWS without changing anything, and print the least IAM policy
    Check(check::Check),
    /// Copy topics between two Kafka endpoints, keep following them, and translate groups' offsets
    Mirror(mirror::Mirror),
}

#[tokio::main]
pub async fn main() -> ExitCode {
    // After a panic, a crash and its recovery are safer than going on with one task missing.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::blocking::is_contained() {
            report(panic);
            std::process::abort();
        }
    }));
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("SHARDGATE_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    log.with_ansi(std::io::stderr().is_terminal()).with_writer(std::io::stderr).init();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(serve) => serve.run().await,
        Command::Lag(lag) => lag.run().await,
        Command::Monitor(monitor) => monitor.run().await,
        Command::Checkpoints(command) => command.run().await.map(|report| print(&report)),
        Command::Plan(plan) => plan.run().await,
        Command::Check(check) => check.run().await,
        Command::Mirror(mirror) => mirror.run().await,
    };
    outcome.inspect_err(|error| eprintln!("shardgate: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Listens from now on, and is ready at the first SIGINT or SIGTERM.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (listen_for(SignalKind::interrupt())?, listen_for(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
    })
}

fn listen_for(kind: SignalKind) -> Result<tokio::signal::unix::Signal> {
    signal(kind).map_err(|error| Error::Failed(format!("cannot handle signals: {error}")))
}

#[derive(Debug, Args)]
struct Login {
    /// A YAML file that says how to log in: `tls`, `user` and `password`
    #[arg(long, env = "SHARDGATE_LOGIN", value_name = "FILE")]
    login: Option<PathBuf>,
}

impl Login {
    fn dialer(&self) -> Result<Dialer> {
        Dialer::new(&LoginConfig::load(self.login.as_deref())?)
    }
}

fn announce(protocol: &str, address: SocketAddr) {
    print(&format!("{protocol} listening on {address}\n"));
}

/// A reader that has gone, as in a pipe to `head`, is no error.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn kafka_client(bootstrap: Vec<HostPort>, login: Option<&Path>) -> Result<Client> {
    Ok(Client::new(bootstrap, Arc::new(Dialer::new(&LoginConfig::load(login)?)?), crate::mirror::REPLY_PATIENCE))
}

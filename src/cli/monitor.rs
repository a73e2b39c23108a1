//! `shardgate monitor`: the ages of KCL applications on Kinesis, with read-only permissions and no state.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clap::Args;

use super::{announce, stop_signal};
use crate::access::Access;
use crate::aws;
use crate::clock::Clock;
use crate::config::{BackendConfig, Config};
use crate::error::{Error, Result};
use crate::http::{self, Site};
use crate::lag::{Lag, probe};
use crate::net::{HostPort, Listener};
use crate::server::kcl_applications;
use crate::tasks::Tasks;
use crate::topics::Mappings;

#[derive(Debug, Args)]
pub struct Monitor {
    /// A YAML file with a Kinesis `backend` and the applications under `kcl`
    #[arg(long, env = "SHARDGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Where /metrics and the status page are served [default: 127.0.0.1:9308]
    #[arg(long, env = "SHARDGATE_HTTP", value_name = "ADDR")]
    http: Option<HostPort>,
}

impl Monitor {
    pub async fn run(self) -> Result<()> {
        let config = Config::load(&self.config)?;
        let (BackendConfig::Kinesis(backend), false) = (&config.backend, config.kcl.is_empty()) else {
            return Err(Error::InvalidSetting(
                "monitoring needs `backend: {type: kinesis}` and at least one entry under `kcl`".into(),
            ));
        };
        let (stop, clock, tasks) = (stop_signal()?, Clock::default(), Tasks::default());
        let listener = Listener::bind(self.http.as_ref().unwrap_or(&config.http), config.may_be_public()).await?;
        let kinesis = backend.client(&aws::load_config(backend.region.as_deref()).await?, &clock);
        let (applications, mappings) = (kcl_applications(&config).await?, Mappings(config.mappings.clone()));
        for application in &applications {
            tasks.spawn(probe::keep_probing(
                application.clone(),
                kinesis.stream(&mappings.stream_for(&application.topic)),
            ));
        }
        announce("http", listener.address);
        let site = Site::new(Lag::start(None, applications, clock, &tasks), config.max_series);
        let access = Access::open(&config.access, config.data_dir.unwrap_or_default().join("tls"))?;
        tasks.spawn(access.clone().keep_renewing());
        http::serve(listener, access, Arc::new(OnceLock::from(Arc::new(site))), &tasks);
        stop.await;
        Ok(())
    }
}

//! Deliveries: consumers that the gateway runs itself, as Firehose and Lambda would.
//!
//! Each is run by the gateway that holds the lease on its name.

mod book;
mod buffer;
mod buffered;
mod convert;
pub mod firehose;
mod function;
mod keys;
mod leaders;
mod naming;
mod orc;
mod post;
mod record;
mod render;
mod run;
mod schema;
mod send;
mod source;
mod spec;
mod template;
mod transform;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::book::Book;
pub use self::convert::{Columnar, Conversion};
pub use self::keys::KeyPath;
use self::leaders::Leaders;
pub use self::naming::Naming;
use self::record::Record;
pub use self::run::Run;
pub use self::spec::{Allowance, DeliveriesConfig, Function, Pipeline, Protocol, Service, Spec, Work, parse_url};
pub use self::template::Template;
use crate::clock::Clock;
use crate::cluster::{Holding, Holdings, Tenant};
use crate::error::{Error, Result};
use crate::live::Live;
use crate::state::{Expect, Item, Key};
use crate::topics::Catalog;
use crate::trouble::Trouble;
use crate::types::Timestamp;

/// Each may hold its buffer in memory.
const MAX_CREATED: usize = 100;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Deliveries {
    config: Live<DeliveriesConfig>,
    holdings: Holdings,
    leaders: Arc<Leaders>,
    clock: Clock,
    created: Mutex<BTreeMap<String, Arc<Created>>>,
    running: Mutex<BTreeMap<String, Arc<Run>>>,

    /// Creations and deletions go one at a time.
    turn: tokio::sync::Mutex<()>,
    trouble: Trouble,
}

/// A delivery stream that was made through the Firehose API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Created {
    /// As JSON.
    pub request: String,
    pub topic: String,
    pub time: Timestamp,
}

impl Deliveries {
    pub async fn load(
        config: Live<DeliveriesConfig>,
        holdings: Holdings,
        catalog: Arc<Catalog>,
        clock: Clock,
        tasks: &crate::tasks::Tasks,
    ) -> Result<Arc<Self>> {
        let (leaders, (created, running, turn, trouble)) =
            (Leaders::new(holdings.cluster.clone(), catalog), Default::default());
        let this = Arc::new(Self { config, holdings, leaders, clock, created, running, turn, trouble });
        Holdings::start(&this).await?;
        this.supervise();
        tasks.spawn(this.clone().keep_supervising());
        Ok(this)
    }

    /// Those that this gateway runs, in order of name.
    pub fn running(&self) -> Vec<Arc<Run>> {
        self.running.lock().values().cloned().collect()
    }

    pub fn created(&self) -> BTreeMap<String, Arc<Created>> {
        self.created.lock().clone()
    }

    pub fn find(&self, name: &str) -> Option<Arc<Created>> {
        self.created.lock().get(name).cloned()
    }

    /// Refuses a request that is not supported, or whose destination the config does not allow.
    pub fn translate(&self, created: &Created) -> Result<Spec> {
        let request = serde_json::from_str(&created.request).map_err(|error| Error::Unreadable(error.to_string()))?;
        self.config.get().firehose.translate(&request, &created.topic).map_err(Error::InvalidSetting)
    }

    /// `prepare` makes the topic, once the name is known to be free.
    pub async fn create(&self, created: Created, prepare: impl Future<Output = Result<()>>) -> Result<()> {
        let (spec, _turn) = (self.translate(&created)?, self.turn.lock().await);
        let name = spec.name.clone();
        if self.find(&name).is_some() || self.config.get().declared.iter().any(|spec| spec.name == name) {
            return Err(Error::TopicExists(firehose::own_topic(&name)));
        }
        if self.created.lock().len() >= MAX_CREATED {
            return Err(Error::Refused(format!("there may be {MAX_CREATED} delivery streams")));
        }
        let state = &self.holdings.of(&name)?.state;
        prepare.await?;
        state.delete(&Book::key(&spec), Expect::Anything).await?;
        state.save(&Key::new(Self::SPACE, &name), &created, Expect::Absent).await?;
        self.created.lock().insert(name, Arc::new(created));
        self.supervise();
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let (_turn, state) = (self.turn.lock().await, &self.holdings.of(name)?.state);
        state.delete(&Key::new(Self::SPACE, name), Expect::Anything).await?;
        self.created.lock().remove(name);
        self.supervise();
        Ok(())
    }

    /// Starts and stops deliveries until those run here that should.
    pub fn supervise(&self) {
        let mut running = self.running.lock();
        let mut wanted = BTreeMap::new();
        for (name, created) in self.created() {
            match self.translate(&created) {
                Ok(spec) => _ = wanted.insert(name, spec),
                Err(error) => self.trouble.report(&format!("delivery stream '{name}' is stopped"), &error),
            }
        }
        for spec in &self.config.get().declared {
            match self.find(&spec.name) {
                Some(_) => {
                    tracing::error!("delivery '{}' is not run: a Firehose delivery stream has that name", spec.name)
                }
                None => _ = wanted.insert(spec.name.clone(), spec.clone()),
            }
        }
        running
            .extract_if(.., |name, run| wanted.get(name) != Some(&run.spec) || run.tasks.is_stopped())
            .for_each(|(_, run)| run.tasks.stop());
        for (name, spec) in wanted {
            if let (false, Ok(holding)) = (running.contains_key(&name), self.holdings.of(&name)) {
                let run = Run::start(
                    spec,
                    self.leaders.clone(),
                    holding.state.clone(),
                    self.clock.clone(),
                    holding.tasks.child(),
                );
                running.insert(name, run);
            }
        }
    }

    /// Leases move only where there are several gateways.
    async fn keep_supervising(self: Arc<Self>) {
        while self.holdings.cluster.is_shared() {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.supervise();
        }
    }
}

#[async_trait]
impl Tenant for Deliveries {
    const SPACE: &'static str = "firehose";

    fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    fn evict(&self, is_lost: &dyn Fn(&str) -> bool) {
        self.created.lock().retain(|name, _| !is_lost(name));
        self.running.lock().extract_if(.., |name, _| is_lost(name)).for_each(|(_, run)| run.tasks.stop());
    }

    async fn restore(self: Arc<Self>, name: String, item: Item, _: Arc<Holding>) -> Result<()> {
        self.created.lock().insert(name, Arc::new(item.decode()?.value));
        Ok(())
    }
}

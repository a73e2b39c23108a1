//! Everything that a protocol front end serves. It holds no wire types.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::time::timeout;
use uuid::Uuid;

use crate::access::Access;
use crate::clock::Clock;
use crate::cluster::{Cluster, Holdings};
use crate::delivery::{Deliveries, DeliveriesConfig};
use crate::error::Result;
use crate::groups::Groups;
use crate::live::Live;
use crate::producer_ids::ProducerIds;
use crate::state::{Key, State};
use crate::tasks::Tasks;
use crate::topics::{Backend, Catalog, Policy, Topic, Topics};
use crate::transactions;
use crate::transactions::Transactions;
use crate::trouble::Trouble;

pub struct Broker {
    pub cluster_id: String,
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub producer_ids: Arc<ProducerIds>,
    pub transactions: Arc<Transactions>,
    pub deliveries: Arc<Deliveries>,
    pub clock: Clock,
    pub data_dir: PathBuf,
}

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// What a broker is built from.
pub struct Parts {
    pub backend: Arc<dyn Backend>,
    pub catalog: Arc<Catalog>,
    pub policy: Policy,
    pub deliveries: Live<DeliveriesConfig>,
    pub state: State,
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
    /// How long a group may make no progress before it is given a partition that was held back.
    pub max_hold: Duration,
    /// Topics that the mappings give no size are created too.
    pub creates_all: bool,
    pub clock: Clock,
    pub data_dir: PathBuf,
    pub tasks: Tasks,
}

impl Broker {
    /// Returns once every declared topic exists.
    pub async fn open(parts: Parts) -> Result<Arc<Self>> {
        let Parts {
            backend,
            catalog,
            policy,
            deliveries,
            state,
            cluster,
            access,
            max_hold,
            creates_all,
            clock,
            data_dir,
            tasks,
        } = parts;
        let topics = Topics::new(catalog.clone(), backend, policy);
        topics.declare(creates_all).await?;
        // Only now, because the others stop serving this gateway's share as soon as it joins.
        cluster.join(&tasks).await?;
        tasks.spawn(topics.clone().keep_discovering());
        let holdings = || Holdings::new(cluster.clone(), state.clone(), tasks.clone());
        let groups = Groups::load(holdings()).await?;
        tasks.spawn(groups.clone().keep_releasing_holds(catalog.clone(), max_hold));
        if !groups.list().is_empty() {
            catalog.show_internal();
        }
        let producer_ids = Arc::new(ProducerIds::new(state.clone(), clock.clone()));
        let transactions = Transactions::load(transactions::Parts {
            holdings: holdings(),
            topics: topics.clone(),
            producer_ids: producer_ids.clone(),
            clock: clock.clone(),
            tasks: tasks.clone(),
        })
        .await?;
        let deliveries = Deliveries::load(deliveries, holdings(), catalog, clock.clone(), &tasks).await?;
        let cluster_id = state.save_once(&Key::new("cluster", "id"), URL_SAFE_NO_PAD.encode(Uuid::new_v4())).await?;
        let broker = Arc::new(Self {
            cluster_id,
            cluster,
            access,
            topics,
            groups,
            producer_ids,
            transactions,
            deliveries,
            clock,
            data_dir,
        });
        if broker.cluster.is_shared() {
            tasks.spawn(broker.clone().keep_refreshing());
        }
        Ok(broker)
    }

    /// Why a client could not produce and consume now. Empty if it could.
    pub fn obstacles(&self) -> Vec<String> {
        self.cluster.obstacle().into_iter().chain(self.topics.backend.obstacles()).collect()
    }

    async fn keep_refreshing(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), "following the other gateways' topics");
        loop {
            let (before, outcome) = (self.topics.catalog.all(), self.topics.refresh().await);
            for topic in before.iter().filter(|topic| self.topics.catalog.get_by_id(topic.id).is_none()) {
                if matches!(self.topics.find_unless_deleted(topic.id).await, Ok(None)) {
                    self.groups.forget_topic(topic.id);
                }
            }
            drop(before);
            match &outcome {
                Ok(()) => trouble.clear(subject),
                Err(error) => trouble.report(subject, error),
            }
            let is_passing = outcome.is_err_and(|error| error.is_transient());
            let _ =
                timeout(if is_passing { RETRY_INTERVAL } else { REFRESH_INTERVAL }, self.cluster.has_news.notified())
                    .await;
        }
    }

    /// Deletes a topic, and every group's commits on it.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.topics.delete(topic).await?;
        self.groups.forget_topic(topic.id);
        Ok(())
    }
}

//! Puts a running server together from its config, and takes it apart again.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use crate::aws::dynamodb::DynamoDb;
use crate::aws::kinesis::Kinesis;
use crate::backend::kinesis::{KinesisBackend, Parts};
use crate::backend::local::LocalBackend;
use crate::broker::Broker;
use crate::clock::Clock;
use crate::config::{BackendConfig, Config, DEFAULT_STATE_TABLE, KinesisConfig, StateConfig};
use crate::error::{Error, Result};
use crate::folder::DataFolder;
use crate::groups::Groups;
use crate::net::Listener;
use crate::producer_ids::ProducerIds;
use crate::state::{Key, State};
use crate::store::Store;
use crate::tasks::Tasks;
use crate::topics::{Backend, Catalog, Mappings, Policy, Topics};
use crate::{aws, blocking, http, kafka};

pub struct Server {
    pub kafka: Vec<SocketAddr>,
    pub http: SocketAddr,
    clock: Clock,
    tasks: Tasks,
    catalog: Arc<Catalog>,
    store: Option<Arc<Store>>,
    gateway: Option<Arc<KinesisBackend>>,
    folder: DataFolder,
}

impl Server {
    /// Returns once every declared topic exists and clients are being served.
    pub async fn start(config: Config, clock: Clock) -> Result<Self> {
        // Ports come first, so that a second gateway started by mistake fails before it takes anything over.
        let mut listeners = Vec::new();
        for listener in &config.kafka {
            listeners.push(Listener::bind(&listener.address, config.allow_anonymous).await?);
        }
        let http = Listener::bind(&config.http, config.allow_anonymous).await?;
        let mut server = Self {
            kafka: listeners.iter().map(|listener| listener.address).collect(),
            http: http.address,
            clock,
            tasks: Tasks::default(),
            catalog: Arc::default(),
            store: None,
            gateway: None,
            folder: config.data_dir.as_deref().map_or_else(DataFolder::temporary, DataFolder::open)?,
        };
        let started = Arc::new(OnceLock::new());
        http::serve(http, started.clone(), &server.tasks);
        let broker = match server.open_broker(&config).await {
            Ok(broker) => broker,
            Err(error) => return server.stop().await.and(Err(error)),
        };
        for (listener, configured) in listeners.into_iter().zip(config.kafka) {
            kafka::serve(listener, configured.advertise.or(config.advertise.clone()), broker.clone(), &server.tasks);
        }
        started.get_or_init(|| broker);
        Ok(server)
    }

    /// Returns only if the server must not go on.
    pub async fn failure(&self) -> Error {
        match &self.gateway {
            Some(gateway) => gateway.superseded().await,
            None => pending().await,
        }
    }

    pub async fn stop(self) -> Result<()> {
        self.tasks.shut_down().await;
        self.catalog.clear();
        blocking::run(move || self.store.as_ref().map_or(Ok(()), |store| store.close()).map(|()| drop(self.folder)))
            .await
    }

    async fn open_broker(&mut self, config: &Config) -> Result<Arc<Broker>> {
        let (mappings, is_local) =
            (Arc::new(Mappings(config.mappings.clone())), config.backend == BackendConfig::Local);
        let (backend, state) = match &config.backend {
            BackendConfig::Local => self.open_local(config.fsync).await?,
            BackendConfig::Kinesis(kinesis) => self.open_kinesis(kinesis, config.fsync, mappings.clone()).await?,
        };
        let auto_create = config.auto_create.unwrap_or(is_local);
        let topics = Topics::new(
            self.catalog.clone(),
            backend,
            Policy { mappings, auto_create, default_partitions: config.default_partitions },
        );
        topics.declare(is_local).await?;
        self.tasks.spawn(topics.clone().keep_discovering());
        Ok(Arc::new(Broker {
            cluster_id: state.save_once(&Key::new("cluster", "id"), URL_SAFE_NO_PAD.encode(Uuid::new_v4())).await?,
            topics,
            groups: Groups::load(state.clone(), self.tasks.clone()).await?,
            producer_ids: ProducerIds::new(state),
            clock: self.clock.clone(),
            data_dir: self.folder.path().into(),
        }))
    }

    async fn open_local(&mut self, fsync: bool) -> Result<(Arc<dyn Backend>, State)> {
        let store = self.store.insert(Store::open(&self.folder.local(), fsync, self.clock.clone())?);
        let backend = LocalBackend::open(store.clone(), self.catalog.clone(), self.clock.clone()).await?;
        self.tasks.spawn(backend.clone().keep_enforcing_retention());
        Ok((backend, State::new(store.clone())))
    }

    async fn open_kinesis(
        &mut self,
        config: &KinesisConfig,
        fsync: bool,
        mappings: Arc<Mappings>,
    ) -> Result<(Arc<dyn Backend>, State)> {
        let aws = aws::load_config(config.region.as_deref()).await?;
        let state = match &config.state {
            StateConfig::Local => State::new(
                self.store.insert(Store::open(&self.folder.gateway_state(), fsync, self.clock.clone())?).clone(),
            ),
            StateConfig::DynamoDb { table, endpoint } => {
                let table = table.as_deref().unwrap_or(DEFAULT_STATE_TABLE);
                State::new(Arc::new(DynamoDb::open(&aws, table, endpoint.as_deref()).await?))
            }
        };
        let parts = Parts {
            kinesis: Kinesis::new(&aws, config.endpoint.as_deref()),
            state: state.clone(),
            catalog: self.catalog.clone(),
            mappings,
            cache_folder: self.folder.fresh_cache()?,
            clock: self.clock.clone(),
            tasks: self.tasks.clone(),
            options: config.options,
        };
        Ok((self.gateway.insert(KinesisBackend::open(parts).await?).clone(), state))
    }
}

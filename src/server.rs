//! Puts a running server together from its config, and takes it apart again.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use crate::aws::dynamodb::DynamoDb;
use crate::aws::leases::LeaseTable;
use crate::backend::kinesis::{KinesisBackend, Parts};
use crate::backend::local::LocalBackend;
use crate::broker::Broker;
use crate::clock::Clock;
use crate::config::{BackendConfig, Config, DEFAULT_KINESIS_PORT, KinesisConfig, StateConfig, loopback};
use crate::error::{Error, Result};
use crate::folder::DataFolder;
use crate::groups::Groups;
use crate::http::Site;
use crate::lag::Lag;
use crate::lag::kcl::Application;
use crate::net::Listener;
use crate::objects::Objects;
use crate::producer_ids::ProducerIds;
use crate::rehearsal::Rehearsal;
use crate::state::{Key, State};
use crate::store::Store;
use crate::tasks::Tasks;
use crate::topics::{Backend, Catalog, Mappings, Policy, Topics};
use crate::transactions::{self, Transactions};
use crate::{aws, blocking, http, kafka, kinesis, tls};

pub struct Server {
    pub kafka: Vec<SocketAddr>,
    pub kinesis: Option<SocketAddr>,
    pub http: SocketAddr,
    clock: Clock,
    tasks: Tasks,
    catalog: Arc<Catalog>,
    store: Option<Arc<Store>>,
    local: Option<Arc<LocalBackend>>,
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
        let kinesis = bind_kinesis(&config).await?;
        let http = Listener::bind(&config.http, config.allow_anonymous).await?;
        let mut server = Self {
            kafka: listeners.iter().map(|listener| listener.address).collect(),
            kinesis: kinesis.as_ref().map(|listener| listener.address),
            http: http.address,
            clock,
            tasks: Tasks::default(),
            catalog: Arc::default(),
            store: None,
            local: None,
            gateway: None,
            folder: config.data_dir.as_deref().map_or_else(DataFolder::temporary, DataFolder::open)?,
        };
        let tls = config.tls.as_ref().map(|tls| tls::acceptor(tls, &server.folder.tls())).transpose()?;
        let site = Arc::new(OnceLock::new());
        http::serve(http, site.clone(), &server.tasks);
        let opened = async { Ok((kcl_applications(&config).await?, server.open_broker(&config).await?)) };
        let (applications, (broker, state)) = match opened.await {
            Ok(opened) => opened,
            Err(error) => return server.stop().await.and(Err(error)),
        };
        for (listener, configured) in listeners.into_iter().zip(config.kafka) {
            kafka::serve(listener, configured.advertise.or(config.advertise.clone()), broker.clone(), &server.tasks);
        }
        let rehearsal = config.rehearsal.map(|config| Arc::new(Rehearsal::new(config, server.clock.clone(), state)));
        if let Some((listener, backend)) = kinesis.zip(server.local.clone()) {
            kinesis::serve(
                listener,
                tls,
                kinesis::Service::new(broker.clone(), backend, rehearsal.clone(), server.tasks.clone()),
            );
        }
        for application in &applications {
            server.tasks.spawn(application.clone().keep_translating(server.catalog.clone()));
        }
        let lag = Lag::start(Some(broker.clone()), applications, server.clock.clone(), &server.tasks);
        let (kafka_address, gateway) = (server.kafka[0].to_string(), server.gateway.clone());
        site.get_or_init(|| {
            Arc::new(Site {
                broker: Some(broker),
                kafka_address,
                gateway,
                rehearsal,
                ..Site::new(lag, config.max_series)
            })
        });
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

    async fn open_broker(&mut self, config: &Config) -> Result<(Arc<Broker>, State)> {
        let (mappings, is_local) =
            (Arc::new(Mappings(config.mappings.clone())), config.backend == BackendConfig::Local);
        let (backend, state) = match &config.backend {
            BackendConfig::Local => self.open_local(config.fsync, mappings.clone()).await?,
            BackendConfig::Kinesis(kinesis) => {
                let archive = match &config.archive {
                    Some(archive) => Some(Objects::open(archive, kinesis.region.as_deref()).await?),
                    None => None,
                };
                self.open_kinesis(kinesis, config.fsync, mappings.clone(), archive).await?
            }
        };
        let policy = Policy {
            mappings,
            auto_create: config.auto_create.unwrap_or(is_local),
            default_partitions: config.default_partitions,
        };
        let topics = Topics::new(self.catalog.clone(), backend, policy);
        topics.declare(is_local).await?;
        self.tasks.spawn(topics.clone().keep_discovering());
        let groups = Arc::new(Groups::load(state.clone(), self.store.is_none(), self.tasks.clone()).await?);
        self.tasks.spawn(groups.clone().keep_releasing_holds(self.catalog.clone(), config.max_hold));
        if !groups.list().is_empty() {
            self.catalog.show_internal();
        }
        let producer_ids = Arc::new(ProducerIds::new(state.clone()));
        let transactions = Transactions::load(transactions::Parts {
            state: state.clone(),
            catalog: self.catalog.clone(),
            groups: groups.clone(),
            producer_ids: producer_ids.clone(),
            clock: self.clock.clone(),
            tasks: self.tasks.clone(),
        });
        let broker = Broker {
            cluster_id: state.save_once(&Key::new("cluster", "id"), URL_SAFE_NO_PAD.encode(Uuid::new_v4())).await?,
            topics,
            groups,
            producer_ids,
            transactions: transactions.await?,
            clock: self.clock.clone(),
            data_dir: self.folder.path().into(),
        };
        Ok((Arc::new(broker), state))
    }

    async fn open_local(&mut self, fsync: bool, mappings: Arc<Mappings>) -> Result<(Arc<dyn Backend>, State)> {
        let store = self.store.insert(Store::open(&self.folder.local(), fsync, self.clock.clone())?);
        let state = State::new(store.clone());
        Rehearsal::restore_clock(&self.clock, &state).await?;
        let backend = LocalBackend::open(store.clone(), self.catalog.clone(), mappings, self.clock.clone()).await?;
        self.tasks.spawn(backend.clone().keep_enforcing_retention());
        self.tasks.spawn(backend.clone().keep_compacting());
        Ok((self.local.insert(backend).clone(), state))
    }

    async fn open_kinesis(
        &mut self,
        config: &KinesisConfig,
        fsync: bool,
        mappings: Arc<Mappings>,
        archive: Option<Objects>,
    ) -> Result<(Arc<dyn Backend>, State)> {
        let aws = aws::load_config(config.region.as_deref()).await?;
        let state = match &config.state {
            StateConfig::Local => State::new(
                self.store.insert(Store::open(&self.folder.gateway_state(), fsync, self.clock.clone())?).clone(),
            ),
            StateConfig::DynamoDb { table, endpoint } => {
                let store = DynamoDb::new(&aws, table, endpoint.as_deref());
                store.ensure_table().await?;
                State::new(Arc::new(store))
            }
        };
        let parts = Parts {
            kinesis: config.client(&aws, &self.clock),
            state: state.clone(),
            catalog: self.catalog.clone(),
            mappings,
            cache_folder: self.folder.fresh_cache()?,
            archive,
            clock: self.clock.clone(),
            tasks: self.tasks.clone(),
            options: config.options,
        };
        Ok((self.gateway.insert(KinesisBackend::open(parts).await?).clone(), state))
    }
}

/// A lease table is in the backend's region, and at its state's endpoint, unless it says otherwise.
pub async fn kcl_applications(config: &Config) -> Result<Vec<Arc<Application>>> {
    let (region, endpoint) = match &config.backend {
        BackendConfig::Kinesis(backend) => (backend.region.as_deref(), backend.state.endpoint()),
        BackendConfig::Local => (None, None),
    };
    let mut applications = Vec::new();
    for kcl in &config.kcl {
        let aws = aws::load_config(kcl.region.as_deref().or(region)).await?;
        applications
            .push(Application::new(kcl, LeaseTable::new(&aws, &kcl.table, kcl.endpoint.as_deref().or(endpoint))));
    }
    Ok(applications)
}

async fn bind_kinesis(config: &Config) -> Result<Option<Listener>> {
    if config.backend != BackendConfig::Local {
        return match config.rehearsal.is_some() || config.tls.is_some() {
            true => Err(Error::InvalidSetting(
                "a rehearsal and `tls` concern the Kinesis API, which only the local backend serves".into(),
            )),
            false => Ok(None),
        };
    }
    let bound =
        Listener::bind(config.kinesis.as_ref().unwrap_or(&loopback(DEFAULT_KINESIS_PORT)), config.allow_anonymous)
            .await;
    match bound {
        // Other emulators use the same port, and someone who came for Kafka should not have to care.
        Err(error) if config.kinesis.is_none() => {
            tracing::warn!("{error}; the Kinesis API gets a free port instead");
            Listener::bind(&loopback(0), false).await.map(Some)
        }
        bound => bound.map(Some),
    }
}

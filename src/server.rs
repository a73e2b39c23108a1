//! Puts a running server together from its config, and takes it apart again.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryFutureExt;
use tokio::time::timeout;
use uuid::Uuid;

use crate::access::Access;
use crate::aws::dynamodb::DynamoDb;
use crate::aws::leases::LeaseTable;
use crate::backend::kinesis::{KinesisBackend, Parts};
use crate::backend::local::LocalBackend;
use crate::broker::Broker;
use crate::clock::Clock;
use crate::cluster::network::Network;
use crate::cluster::{Cluster, Member};
use crate::config::{BackendConfig, Config, DEFAULT_KINESIS_PORT, KafkaListener, KinesisConfig, StateConfig, loopback};
use crate::delivery::DeliveriesConfig;
use crate::error::Result;
use crate::folder::DataFolder;
use crate::http::Site;
use crate::lag::Lag;
use crate::lag::kcl::Application;
use crate::live::Live;
use crate::net::{HostPort, Listener};
use crate::objects::Objects;
use crate::rehearsal::Rehearsal;
use crate::state::State;
use crate::store::Store;
use crate::tasks::Tasks;
use crate::topics::{Backend, Catalog, Mappings, Policy};
use crate::{aws, blocking, broker, http, kafka, kinesis};

/// How long a stopping server waits for the writes that it has admitted. Other gateways wait for its leases meanwhile.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);
const HANDOVER_PATIENCE: Duration = Duration::from_millis(600);

pub struct Server {
    pub kafka: Vec<SocketAddr>,
    pub kinesis: Option<SocketAddr>,
    pub http: SocketAddr,
    config: Config,
    clock: Clock,
    tasks: Tasks,
    catalog: Arc<Catalog>,
    mappings: Live<Mappings>,
    deliveries: Live<DeliveriesConfig>,
    access: Arc<Access>,
    cluster: Option<Arc<Cluster>>,
    broker: Option<Arc<Broker>>,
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
            listeners.push(Listener::bind(&listener.address, config.may_be_public()).await?);
        }
        let kinesis = bind_kinesis(&config).await?;
        let http = Listener::bind(&config.http, config.may_be_public()).await?;
        let folder = config.data_dir.as_deref().map_or_else(DataFolder::temporary, DataFolder::open)?;
        let mut server = Self {
            kafka: listeners.iter().map(|listener| listener.address).collect(),
            kinesis: kinesis.as_ref().map(|listener| listener.address),
            http: http.address,
            clock,
            tasks: Tasks::default(),
            catalog: Arc::default(),
            mappings: Live::new(Mappings(config.mappings.clone())),
            deliveries: Live::new(config.deliveries.clone()),
            access: Access::open(&config.access, folder.tls())?,
            cluster: None,
            broker: None,
            store: None,
            local: None,
            gateway: None,
            folder,
            config,
        };
        let site = Arc::new(OnceLock::new());
        http::serve(http, server.access.clone(), site.clone(), &server.tasks);
        match server.serve(listeners, kinesis).await {
            Ok(opened) => drop(site.set(Arc::new(opened))),
            Err(error) => return server.stop().await.and(Err(error)),
        }
        Ok(server)
    }

    /// Takes in the config's mappings, deliveries, users and certificates. A config that is refused changes nothing.
    pub fn reload(&self, config: Result<Config>) {
        let apply = |config: Config| {
            let mappings = Mappings(config.mappings.clone());
            self.gateway.as_ref().map_or(Ok(()), |gateway| gateway.check_mappings(&mappings))?;
            self.access.reload(&config.access)?;
            self.mappings.set(mappings);
            self.deliveries.set(config.deliveries.clone());
            if (Config {
                mappings: self.config.mappings.clone(),
                access: self.config.access.clone(),
                deliveries: self.config.deliveries.clone(),
                ..config
            }) != self.config
            {
                tracing::warn!(
                    "only mappings, deliveries, users, TLS and the audit log are reloaded: the other changes need a restart"
                );
            }
            Ok(())
        };
        let outcome = config.and_then(apply);
        self.access.record("reload", &outcome);
        if let Err(error) = outcome {
            return tracing::error!("the config has not been reloaded: {error}");
        }
        let (Some(broker), creates_all) = (self.broker.clone(), self.local.is_some()) else { return };
        self.tasks.spawn(async move {
            let declared = broker.topics.refresh().and_then(|()| broker.topics.declare(creates_all)).await;
            broker.deliveries.supervise();
            match declared {
                Ok(()) => tracing::info!("the config has been reloaded"),
                Err(error) => tracing::error!("the config has been reloaded, but a topic is not as it says: {error}"),
            }
        });
    }

    /// Answers the writes that have been admitted, and hands the leases to the other gateways.
    pub async fn stop(self) -> Result<()> {
        let has_heirs = self.cluster.as_ref().is_some_and(|cluster| cluster.view().members.len() > 1);
        self.tasks.drain(if has_heirs { HANDOVER_PATIENCE } else { DRAIN_PATIENCE }).await;
        if let Some(gateway) = &self.gateway {
            let _ = timeout(HANDOVER_PATIENCE, gateway.hand_over()).await;
        }
        if let Some(cluster) = &self.cluster {
            cluster.leave().await;
        }
        self.tasks.shut_down().await;
        self.catalog.clear();
        blocking::run(move || self.store.as_ref().map_or(Ok(()), |store| store.close()).map(|()| drop(self.folder)))
            .await
    }

    async fn serve(&mut self, listeners: Vec<Listener>, kinesis: Option<Listener>) -> Result<Site> {
        let config = self.config.clone();
        let applications = kcl_applications(&config).await?;
        let (backend, state, cluster) = match &config.backend {
            BackendConfig::Local => self.open_local().await?,
            BackendConfig::Kinesis(kinesis) => self.open_kinesis(kinesis).await?,
        };
        let (is_local, mappings) = (self.local.is_some(), self.mappings.clone());
        let broker = Broker::open(broker::Parts {
            backend,
            catalog: self.catalog.clone(),
            policy: Policy {
                mappings,
                auto_create: config.auto_create.unwrap_or(is_local),
                default_partitions: config.default_partitions,
            },
            deliveries: self.deliveries.clone(),
            state: state.clone(),
            cluster,
            access: self.access.clone(),
            max_hold: config.max_hold,
            creates_all: is_local,
            clock: self.clock.clone(),
            data_dir: self.folder.path().into(),
            tasks: self.tasks.clone(),
        });
        let broker = self.broker.insert(broker.await?).clone();
        self.tasks.spawn(self.access.clone().keep_renewing());
        for (index, (listener, configured)) in listeners.into_iter().zip(config.kafka).enumerate() {
            kafka::Port::new(broker.clone(), index, self.tasks.clone())
                .listen(listener, configured.advertise.or(config.advertise.clone()));
        }
        let rehearsal = config.rehearsal.map(|config| Arc::new(Rehearsal::new(config, self.clock.clone(), state)));
        if let Some((listener, backend)) = kinesis.zip(self.local.clone()) {
            kinesis::serve(
                listener,
                kinesis::Service::new(broker.clone(), backend, rehearsal.clone(), self.tasks.clone()),
            );
        }
        for application in &applications {
            self.tasks.spawn(application.clone().keep_translating(broker.clone()));
        }
        let lag = Lag::start(Some(broker.clone()), applications, self.clock.clone(), &self.tasks);
        let (kafka_address, gateway) = (self.kafka[0].to_string(), self.gateway.clone());
        Ok(Site { broker: Some(broker), kafka_address, gateway, rehearsal, ..Site::new(lag, config.max_series) })
    }

    async fn open_local(&mut self) -> Result<(Arc<dyn Backend>, State, Arc<Cluster>)> {
        let store = self.store.insert(Store::open(&self.folder.local(), self.config.fsync, self.clock.clone())?);
        let state = State::new(store.clone());
        Rehearsal::restore_clock(&self.clock, &state).await?;
        let backend =
            LocalBackend::open(store.clone(), self.catalog.clone(), self.mappings.clone(), self.clock.clone()).await?;
        self.tasks.spawn(backend.clone().keep_enforcing_retention());
        self.tasks.spawn(backend.clone().keep_compacting());
        Ok((self.local.insert(backend).clone(), state, Cluster::alone(Member::default())))
    }

    async fn open_kinesis(&mut self, config: &KinesisConfig) -> Result<(Arc<dyn Backend>, State, Arc<Cluster>)> {
        let aws = aws::load_config(config.region.as_deref()).await?;
        let archive = match &self.config.archive {
            Some(archive) => Some(Objects::open(archive, config.region.as_deref()).await?),
            None => None,
        };
        let kinesis = config.client(&aws, &self.clock);
        kinesis.check_reachable().await?;
        let (state, cluster) = match &config.state {
            StateConfig::Local => {
                let store = Store::open(&self.folder.gateway_state(), self.config.fsync, self.clock.clone())?;
                (State::new(self.store.insert(store).clone()), Cluster::alone(Member::default()))
            }
            StateConfig::DynamoDb { table, endpoint } => {
                let store = DynamoDb::new(&aws, table, endpoint.as_deref());
                store.ensure_table().await?;
                let state = State::new(Arc::new(store));
                (state.clone(), self.open_cluster(state).await?)
            }
        };
        let parts = Parts {
            kinesis,
            state: state.clone(),
            cluster: cluster.clone(),
            catalog: self.catalog.clone(),
            mappings: self.mappings.clone(),
            cache_folder: self.folder.fresh_cache()?,
            archive,
            clock: self.clock.clone(),
            tasks: self.tasks.clone(),
            options: config.options,
        };
        Ok((self.gateway.insert(KinesisBackend::open(parts).await?).clone(), state, cluster))
    }

    async fn open_cluster(&mut self, state: State) -> Result<Arc<Cluster>> {
        let beside_kafka = KafkaListener { address: HostPort { port: 0, ..self.kafka[0].into() }, advertise: None };
        let peer = self.config.peer.clone().unwrap_or(beside_kafka);
        // Only a holder of the cluster's certificate is served there.
        let listener = Listener::bind(&peer.address, true).await?;
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let reachable = |bound: SocketAddr, advertise: Option<&HostPort>| match advertise {
            Some(told) => HostPort { port: if told.port == 0 { bound.port() } else { told.port }, ..told.clone() },
            None if bound.ip().is_unspecified() => HostPort { host: machine.clone(), port: bound.port() },
            None => bound.into(),
        };
        let kafka = self.kafka.iter().zip(&self.config.kafka);
        let kafka: Vec<_> = kafka
            .map(|(&bound, own)| reachable(bound, own.advertise.as_ref().or(self.config.advertise.as_ref())))
            .collect();
        let as_kafka = listener.address.ip().is_unspecified().then(|| HostPort { port: 0, ..kafka[0].clone() });
        let peer = reachable(listener.address, peer.advertise.or(as_kafka).as_ref());
        let (me, network) = (
            Member { run: Uuid::new_v4().as_u64_pair().1, machine, kafka, peer },
            Network::open(&state, self.tasks.clone()).await?,
        );
        let cluster = self.cluster.insert(Cluster::shared_through(state, me, network.clone()));
        network.serve(listener, cluster.clone());
        Ok(cluster.clone())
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
        return config.check_rehearsal().map(|()| None);
    }
    let bound =
        Listener::bind(config.kinesis.as_ref().unwrap_or(&loopback(DEFAULT_KINESIS_PORT)), config.may_be_public())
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

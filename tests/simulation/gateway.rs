//! One gateway process: the real code on a runtime of its own, which can be paused or dropped.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use shardgate::access::{Access, AccessConfig};
use shardgate::backend::kinesis::{self, KinesisBackend, Options, ReadMode};
use shardgate::broker::{self, Broker};
use shardgate::clock::Clock;
use shardgate::cluster::{Cluster, Envelope, Member, Transport};
use shardgate::config::loopback;
use shardgate::dial::{Dial, Duplex};
use shardgate::error::{Error, Result};
use shardgate::format::{Format, Packing};
use shardgate::kafka::Port;
use shardgate::live::Live;
use shardgate::net::HostPort;
use shardgate::state::State;
use shardgate::tasks::Tasks;
use shardgate::topics::{Catalog, Mapping, Mappings, Policy};
use shardgate::types::Timestamp;
use tokio::runtime::{Handle, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::clients::{PARTITIONS, TOPIC};
use crate::kinesis::Simulated;
use crate::table::Table;
use crate::world::{self, Link, STEP_MS, World};

/// AWS refuses calls from a clock that is further off.
const MAX_SKEW_MS: i64 = 280_000;

/// How a running gateway is reached.
#[derive(Clone)]
pub struct Door {
    runtime: Handle,
    cluster: Arc<Cluster>,
    kafka: Option<(Arc<Port>, Arc<Access>)>,
}

pub struct Gateway {
    world: World,
    index: usize,
    process: Option<Process>,
    /// Until then the gateway is down, or paused if it has a process.
    wakes_at: Timestamp,
    missed_ms: u64,
}

struct Process {
    runtime: Runtime,
    catalog: Arc<Catalog>,
    /// Timers do not all run at the same rate.
    step: Duration,
    stop: Arc<tokio::sync::Notify>,
    main: JoinHandle<Result<()>>,
    rest_after_exit: Duration,
}

impl Gateway {
    pub fn new(world: World, index: usize) -> Self {
        Self { wakes_at: world.now(), world, index, process: None, missed_ms: 0 }
    }

    pub fn step(&mut self) {
        if self.world.now() < self.wakes_at {
            return self.missed_ms += STEP_MS as u64;
        }
        let missed = Duration::from_millis(std::mem::take(&mut self.missed_ms));
        let Some(process) = &mut self.process else { return self.start() };
        let _span = tracing::info_span!("gateway", port = self.index, ms = self.world.elapsed_ms()).entered();
        process.runtime.block_on(async {
            if !missed.is_zero() {
                tokio::time::advance(missed).await;
            }
            sleep(process.step).await;
        });
        if process.main.is_finished() {
            let outcome = process.runtime.block_on(&mut process.main).unwrap();
            // A start may fail, and the process is then started again.
            assert!(
                outcome
                    .as_ref()
                    .err()
                    .is_none_or(|error| error.is_transient() || error.to_string().contains("simulated")),
                "{outcome:?}"
            );
            let rest = process.rest_after_exit;
            self.crash(rest);
        }
    }

    pub fn crash(&mut self, downtime: Duration) {
        self.world.lock().doors.remove(&self.index);
        if let Some(process) = self.process.take() {
            process.catalog.clear();
        }
        self.pause(downtime);
    }

    pub fn pause(&mut self, length: Duration) {
        self.wakes_at = self.world.now() + length;
    }

    pub fn terminate(&mut self, downtime: Duration) {
        if let Some(process) = &mut self.process {
            process.rest_after_exit = downtime;
            process.stop.notify_one();
        }
    }

    pub fn heal(&mut self) {
        self.pause(Duration::ZERO);
    }

    fn start(&mut self) {
        let (runtime, catalog, stop) =
            (world::runtime(), Arc::<Catalog>::default(), Arc::<tokio::sync::Notify>::default());
        let main = runtime.spawn(serve(self.world.clone(), self.index, catalog.clone(), stop.clone()));
        let step = Duration::from_millis((STEP_MS + fastrand::i64(-2..=2)) as u64);
        self.process = Some(Process { runtime, catalog, step, stop, main, rest_after_exit: Duration::ZERO });
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.crash(Duration::ZERO);
    }
}

async fn serve(world: World, index: usize, catalog: Arc<Catalog>, stop: Arc<tokio::sync::Notify>) -> Result<()> {
    let (state, tasks) = (State::new(Arc::new(Table(world.clone(), index))), Tasks::default());
    let clock = Clock::simulated(Timestamp(world.now().0 + fastrand::i64(-MAX_SKEW_MS..MAX_SKEW_MS)));
    // A gateway that comes back on another machine has to wait for its old leases to expire.
    let (address, machine) = (loopback(index as u16), fastrand::u8(..2).to_string());
    let me = Member { run: fastrand::u64(..), machine, kafka: vec![address.clone()], peer: address };
    let cluster = Cluster::shared_through(state.clone(), me, Arc::new(Wires(world.clone(), index)));
    let door = |kafka| Door { runtime: Handle::current(), cluster: cluster.clone(), kafka };
    world.lock().doors.insert(index, door(None));

    let format = Some(Format::Packed(if fastrand::bool() { Packing::Kpl } else { Packing::Kafka }));
    let mapping = Mapping {
        topic: TOPIC.into(),
        partitions: Some(PARTITIONS as u32),
        shards: Some(2),
        format,
        transactions: true,
        ..Mapping::default()
    };
    let (mappings, folder) = (Live::new(Mappings(vec![mapping])), tempfile::tempdir().unwrap());
    let backend = KinesisBackend::open(kinesis::Parts {
        kinesis: Arc::new(Simulated(world.clone(), index)),
        state: state.clone(),
        cluster: cluster.clone(),
        catalog: catalog.clone(),
        mappings: mappings.clone(),
        cache_folder: folder.path().into(),
        archive: None,
        clock: clock.clone(),
        tasks: tasks.clone(),
        options: Options {
            read: if fastrand::bool() { ReadMode::Auto } else { ReadMode::Poll },
            polls_per_second: 10,
            cache_bytes: 1 << 20,
        },
    })
    .await?;
    let access = Access::open(&AccessConfig::default(), folder.path().into())?;
    let broker = Broker::open(broker::Parts {
        backend: backend.clone(),
        catalog,
        policy: Policy { mappings, auto_create: false, default_partitions: 1 },
        deliveries: Live::default(),
        state,
        cluster: cluster.clone(),
        access: access.clone(),
        max_hold: Duration::from_secs(5),
        creates_all: false,
        clock,
        data_dir: folder.path().into(),
        tasks: tasks.clone(),
    })
    .await?;
    let kafka = Some((Port::new(broker, 0, tasks.clone()), access));
    world.lock().doors.insert(index, door(kafka));

    stop.notified().await;
    let patience = Duration::from_millis(600);
    tasks.drain(patience).await;
    let _ = timeout(patience, backend.hand_over()).await;
    cluster.leave().await;
    Ok(())
}

/// The network, as a gateway or a client sees it.
pub struct Wires(pub World, pub usize);

#[async_trait]
impl Transport for Wires {
    async fn send(&self, to: &Member, envelope: Envelope) -> Result<Bytes> {
        let (index, lost) = (to.peer.port.into(), || Error::TimedOut("a simulated fault between gateways".into()));
        let door = self.0.call(self.1, Link::Peers, move |facts| facts.doors.get(&index).cloned()).await?;
        let door = door.filter(|_| !self.0.is_cut(index, Link::Peers)).ok_or_else(lost)?;
        let reply =
            door.runtime.spawn(async move { door.cluster.receive(envelope).await }).await.map_err(|_| lost())?;
        self.0.call(self.1, Link::Peers, |_| ()).await?;
        reply
    }
}

#[async_trait]
impl Dial for Wires {
    async fn connect(&self, address: &HostPort) -> io::Result<Box<dyn Duplex>> {
        let door = self.0.lock().doors.get(&address.port.into()).cloned();
        let (runtime, (port, access)) =
            door.and_then(|door| Some((door.runtime, door.kafka?))).ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, far) = tokio::io::duplex(1 << 16);
        runtime.spawn(port.serve(far, access.stranger("kafka", ([127, 0, 0, 1], 0).into()), address.clone()));
        Ok(Box::new(near))
    }
}

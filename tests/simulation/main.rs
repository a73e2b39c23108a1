//! Real gateways on simulated time, with a simulated Kinesis, DynamoDB and network, under seeded faults.
//!
//! `SHARDGATE_TEST_SEEDS` is a count, or a range such as `17..18`. `SHARDGATE_LOG` shows the logs of a seed that fails.

mod checker;
mod clients;
mod gateway;
mod kinesis;
mod table;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use self::clients::Clients;
use self::gateway::Gateway;
use self::world::{Link, STEP_MS, World};

const GATEWAYS: usize = 3;
const FAULTY_MS: i64 = 25_000;
const RECOVERY_MS: i64 = 60_000;

thread_local!(static HAS_PANICKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
thread_local!(static LOG: std::cell::RefCell<Vec<u8>> = const { std::cell::RefCell::new(Vec::new()) });

struct SeedLog;

impl std::io::Write for SeedLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Simulation {
    world: World,
    gateways: Vec<Gateway>,
    clients: Clients,
}

impl Simulation {
    fn step(&mut self) {
        self.world.step();
        self.gateways.iter_mut().for_each(Gateway::step);
        self.clients.step();
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<(), String> {
        let deadline = self.world.now().0 + RECOVERY_MS;
        while !is_done(self) {
            if self.world.now().0 > deadline {
                return Err(format!("no progress: {what}, with {:?} still running", self.clients.running()));
            }
            self.step();
        }
        Ok(())
    }

    fn do_harm(&mut self) {
        let (index, length) = (fastrand::usize(..GATEWAYS), Duration::from_millis(fastrand::u64(200..9000)));
        let harm = fastrand::u8(..11);
        tracing::info!("at {}: harm {harm} to gateway at port {index}, for {length:?}", self.world.elapsed_ms());
        match harm {
            0 | 1 => self.gateways[index].crash(length),
            2..=4 => self.gateways[index].pause(length),
            5 => self.gateways[index].terminate(length),
            6 => self.world.cut(index, fastrand::choice([Link::Table, Link::Kinesis, Link::Peers]).unwrap(), length),
            7 => (0..GATEWAYS).for_each(|index| self.world.cut(index, Link::Table, length)),
            _ => self.world.lock().stream.reshard(),
        }
    }
}

fn simulate(seed: u64) -> Result<checker::Tally, String> {
    fastrand::seed(seed);
    let world = World::default();
    let gateways = (0..GATEWAYS).map(|index| Gateway::new(world.clone(), index)).collect();
    let mut simulation = Simulation { clients: Clients::new(world.clone()), world: world.clone(), gateways };
    world.lock().fault_rate = fastrand::choice([0.0, 0.01, 0.05]).unwrap();
    simulation.clients.start_work();
    let harm_every = fastrand::i64(1000..5000) / STEP_MS;
    for _ in 0..FAULTY_MS / STEP_MS {
        if fastrand::i64(0..harm_every) == 0 {
            simulation.do_harm();
        }
        simulation.step();
    }

    world.heal();
    simulation.gateways.iter_mut().for_each(Gateway::heal);
    simulation.clients.finish_work();
    simulation.run_until("the clients have not finished", |simulation| simulation.clients.running().is_empty())?;
    simulation.run_until("a late call is still to land", |simulation| simulation.world.is_quiet())?;
    // The second reading comes from gateways that have nothing but the stream and the table.
    for _ in 0..2 {
        simulation.clients.start_reading_all();
        simulation.run_until("the topic cannot be read", |simulation| simulation.clients.running().is_empty())?;
        simulation.clients.history.lock().check()?;
        simulation.gateways.iter_mut().for_each(|gateway| gateway.crash(Duration::ZERO));
    }
    Ok(simulation.clients.history.lock().tally())
}

#[test]
fn nothing_is_lost_repeated_or_reordered_and_work_goes_on() {
    if let Ok(filter) = std::env::var("SHARDGATE_LOG") {
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(|| SeedLog)
            .without_time()
            .with_target(false)
            .init();
    }
    // A runtime would swallow the panic of a task. The real process aborts.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
    let seeds = std::env::var("SHARDGATE_TEST_SEEDS").unwrap_or("24".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let (next, end): (AtomicU64, u64) = (AtomicU64::new(first.parse().unwrap()), end.parse().unwrap());
    let (failures, total) = (parking_lot::Mutex::new(Vec::new()), parking_lot::Mutex::new(checker::Tally::new()));
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&seed| seed < end && failures.lock().len() < 10)
        {
            let outcome = std::panic::catch_unwind(|| simulate(seed)).ok();
            let (has_panicked, log) = (HAS_PANICKED.replace(false), LOG.take());
            match outcome.filter(|_| !has_panicked).unwrap_or_else(|| Err("a panic".into())) {
                Ok(tally) => {
                    tally.into_iter().for_each(|(name, count)| *total.lock().entry(name).or_default() += count)
                }
                Err(finding) => {
                    print!("{}", String::from_utf8_lossy(&log));
                    failures.lock().push(format!("seed {seed}: {finding}"))
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    println!("{:?}", total.lock());
    assert!(failures.lock().is_empty(), "{:#?}", failures.lock());
}

//! How far behind each consumer is, from its checkpoints and the log. Never from samples, and never from a live
//! consumer, so the age of a dead one keeps rising.

pub mod kcl;
pub mod probe;
mod remote;
mod row;
mod survey;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, timeout};

use self::kcl::{Application, Standing};
pub use self::row::{Row, Unknown, rank, roll_up, sort_by_age};
use self::survey::Survey;
use crate::blocking;
use crate::broker::Broker;
use crate::checkpoints::{ConsumerKind, Offsets};
use crate::clock::Clock;
use crate::cluster::NodeId;
use crate::error::Error;
use crate::groups::inherited_start;
use crate::log::ReadLimit;
use crate::tasks::Tasks;
use crate::topics::{Bounds, Topic};
use crate::types::{Offset, PartitionId, Timestamp, TopicId};

pub const HISTORY_INTERVAL: Duration = Duration::from_secs(2);
const HISTORY_POINTS: usize = 150;
/// Only this many consumers, the furthest behind, are shown with a history.
pub const MAX_HISTORIES: usize = 200;

const LOOKUP_INTERVAL: Duration = Duration::from_millis(200);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);
const CONCURRENT_LOOKUPS: usize = 8;

/// A consumer's place, and the gateway that asks about it if that is another.
type RecordKey = (TopicId, PartitionId, Offset, Option<NodeId>);

/// Whose consumers are wanted. Each belongs to one gateway, which alone exports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Own,
    Cluster,
}

type Subject = (Arc<str>, ConsumerKind, Arc<str>);

pub struct Lag {
    /// None where only lease tables are watched.
    broker: Option<Arc<Broker>>,
    applications: Vec<Arc<Application>>,
    clock: Clock,
    /// For each place where the last snapshot found a consumer. What lies ahead of it need not be looked at again.
    surveys: Mutex<HashMap<RecordKey, Survey>>,
    looked_at: Mutex<Option<Instant>>,
    history: Mutex<BTreeMap<Subject, VecDeque<Option<f64>>>>,
}

/// Gathers one snapshot's rows.
struct Snapshot {
    rows: Vec<Row>,
    now: Timestamp,
    asker: Option<NodeId>,
    earlier: HashMap<RecordKey, Survey>,
    surveys: HashMap<RecordKey, Survey>,
}

impl Lag {
    pub fn start(
        broker: Option<Arc<Broker>>,
        applications: Vec<Arc<Application>>,
        clock: Clock,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let lag = Arc::new(Self {
            broker,
            applications,
            clock,
            surveys: Mutex::default(),
            looked_at: Mutex::default(),
            history: Mutex::default(),
        });
        lag.answer_gateways();
        tasks.spawn(lag.clone().keep_history());
        tasks.spawn(lag.clone().keep_looking_up());
        lag
    }

    /// The rows of one consumer and topic lie together. It reads index files, and never calls AWS.
    pub async fn rows(self: &Arc<Self>, reach: Reach) -> Result<Vec<Row>, Error> {
        match self.broker.as_ref().filter(|broker| broker.cluster.view().members.len() > 1) {
            Some(broker) if reach == Reach::Cluster => self.rows_of_all(broker).await,
            _ => Ok(self.own_rows().await),
        }
    }

    async fn own_rows(self: &Arc<Self>) -> Vec<Row> {
        let lag = self.clone();
        let mut rows = blocking::run(move || lag.snapshot(None, |snapshot| lag.add_consumers(snapshot))).await;
        self.ask_leaders(&mut rows).await;
        rows
    }

    fn snapshot(&self, asker: Option<NodeId>, fill: impl FnOnce(&mut Snapshot)) -> Vec<Row> {
        let mut surveys = self.surveys.lock();
        let (earlier, mut others): (HashMap<_, _>, HashMap<_, _>) = match surveys.keys().all(|key| key.3 == asker) {
            true => (std::mem::take(&mut *surveys), HashMap::new()),
            false => surveys.drain().partition(|(key, _)| key.3 == asker),
        };
        let is_member =
            |node| self.broker.as_ref().is_some_and(|broker| broker.cluster.view().members.contains_key(&node));
        others.retain(|key, _| key.3.is_none_or(is_member));
        others.reserve(earlier.len());
        let mut snapshot = Snapshot { rows: Vec::new(), now: self.clock.now(), asker, surveys: others, earlier };
        fill(&mut snapshot);
        *surveys = snapshot.surveys;
        snapshot.rows
    }

    fn add_consumers(&self, snapshot: &mut Snapshot) {
        if let Some(broker) = &self.broker {
            snapshot.add_groups(broker);
            snapshot.add_deliveries(broker);
            for topic in broker.topics.catalog.all() {
                for (kind, name, offsets) in topic.store.native_readers() {
                    snapshot.add(name.into(), kind, &topic, Ok(&offsets));
                }
            }
        }
        for application in self
            .applications
            .iter()
            .filter(|application| self.broker.as_ref().is_none_or(|broker| application.is_watched_by(broker)))
        {
            let topic = self.broker.as_ref().and_then(|broker| broker.topics.catalog.get(&application.topic));
            match (application.standing(), topic) {
                (Standing::Offsets(id, offsets), Some(topic)) if id == topic.id => {
                    snapshot.add(application.name.clone(), ConsumerKind::Kcl, &topic, Ok(&offsets));
                }
                (Standing::Unknown(why), Some(topic)) => {
                    snapshot.add(application.name.clone(), ConsumerKind::Kcl, &topic, Err(why))
                }
                (standing, _) => snapshot.rows.extend(application.rows(standing, snapshot.now)),
            }
        }
    }

    /// The worst age of each consumer and topic over the last few minutes, oldest first.
    pub fn history_of(&self, row: &Row) -> VecDeque<Option<f64>> {
        *self.looked_at.lock() = Some(Instant::now());
        self.history.lock().get(&(row.consumer.clone(), row.kind, row.topic.clone())).cloned().unwrap_or_default()
    }

    async fn keep_history(self: Arc<Self>) {
        loop {
            sleep(HISTORY_INTERVAL).await;
            // Only a gateway whose status page is open asks the others.
            let is_looked_at =
                self.looked_at.lock().is_some_and(|at| at.elapsed() < HISTORY_INTERVAL * HISTORY_POINTS as u32);
            let Ok(rows) = self.rows(if is_looked_at { Reach::Cluster } else { Reach::Own }).await else { continue };
            let rows = blocking::run(move || rank(&rows)).await;
            let mut history = self.history.lock();
            let mut earlier = std::mem::take(&mut *history);
            for Row { consumer, kind, topic, age_seconds, .. } in rows.into_iter().take(MAX_HISTORIES) {
                let subject = (consumer, kind, topic);
                let mut points = earlier.remove(&subject).unwrap_or_default();
                points.drain(..(points.len() + 1).saturating_sub(HISTORY_POINTS));
                points.push_back(age_seconds);
                history.insert(subject, points);
            }
        }
    }

    /// Reads the records whose arrival times were not at hand, which on Kinesis means replaying them.
    async fn keep_looking_up(self: Arc<Self>) {
        let Some(broker) = &self.broker else { return };
        loop {
            sleep(LOOKUP_INTERVAL).await;
            let stuck = |surveys: MutexGuard<'_, HashMap<RecordKey, Survey>>| -> Vec<_> {
                surveys.iter().filter(|(_, survey)| survey.is_stuck).map(|(&key, &survey)| (key, survey)).collect()
            };
            let wanted = self.surveys.try_lock().map(stuck).unwrap_or_default();
            let look_up = async |(key @ (topic, partition, ..), mut survey): (RecordKey, Survey)| {
                let topic = broker.topics.catalog.get_by_id(topic)?;
                let load = topic.load(partition, survey.reached, ReadLimit { bytes: 0, at_least_one: true });
                timeout(LOOKUP_TIMEOUT, load).await.ok()?.ok()?;
                survey.advance(&topic, partition, topic.store.known_bounds(partition)?);
                Some((key, survey))
            };
            let found: Vec<_> = stream::iter(wanted).map(look_up).buffer_unordered(CONCURRENT_LOOKUPS).collect().await;
            let lag = self.clone();
            if found.iter().any(Option::is_some) {
                blocking::run(move || lag.surveys.lock().extend(found.into_iter().flatten())).await;
            }
        }
    }
}

impl Snapshot {
    fn add_groups(&mut self, broker: &Broker) {
        for group in broker.groups.standings() {
            let id: Arc<str> = group.id.into();
            let mut topics: Vec<TopicId> = group.commits.keys().map(|key| key.0).chain(group.assigned_topics).collect();
            topics.sort_unstable();
            topics.dedup();
            for topic in topics.into_iter().filter_map(|topic| broker.topics.catalog.get_by_id(topic)) {
                let position = |partition| {
                    let committed = group
                        .commits
                        .get(&(topic.id, partition))
                        .map(|commit| commit.offset)
                        .filter(|offset| offset.0 >= 0);
                    Some((partition, committed.or_else(|| inherited_start(&topic, partition, &group.commits))?))
                };
                self.add(
                    id.clone(),
                    ConsumerKind::Group,
                    &topic,
                    Ok(&topic.partition_ids().filter_map(position).collect()),
                );
            }
        }
    }

    fn add_deliveries(&mut self, broker: &Broker) {
        for run in broker.deliveries.running() {
            let Some(topic) = broker.topics.catalog.get(&run.spec.topic) else { continue };
            let place = run.place.lock().clone().filter(|(id, _)| *id == topic.id);
            // It starts a partition that is newer than its book at the beginning.
            let offsets = place.map(|(_, offsets)| {
                topic.partition_ids().map(|id| (id, offsets.get(&id).copied().unwrap_or_default())).collect()
            });
            self.add(
                run.spec.name.as_str().into(),
                ConsumerKind::Delivery,
                &topic,
                offsets.as_ref().ok_or(Unknown::Reading),
            );
        }
    }

    /// The positions were read before the log is, so lag is never negative.
    fn add(&mut self, consumer: Arc<str>, kind: ConsumerKind, topic: &Topic, positions: Result<&Offsets, Unknown>) {
        let (name, retention): (Arc<str>, _) = (topic.name.as_str().into(), topic.store.retention());
        for partition in topic.partition_ids() {
            let position = positions.and_then(|offsets| offsets.get(&partition).copied().ok_or(Unknown::NoCommit));
            let why = position.err().unwrap_or(Unknown::CatchingUp);
            let mut row = Row {
                offset: position.ok(),
                ..Row::unknown(consumer.clone(), kind, name.clone(), partition.to_string(), why)
            };
            self.measure(&mut row, topic, partition, retention);
            self.rows.push(row);
        }
    }

    /// Leaves the row as it is unless this gateway knows the partition's end.
    fn measure(&mut self, row: &mut Row, topic: &Topic, partition: PartitionId, retention: Option<Duration>) {
        if let Some((position, bounds)) =
            row.offset.and_then(|position| Some((position, topic.store.known_bounds(partition)?)))
        {
            let survey = self.survey(topic, partition, position.max(bounds.start), bounds);
            row.count(position, bounds, survey.passed_over);
            if survey.is_dated(bounds) {
                row.date(survey.oldest_arrival, self.now, retention);
            }
        }
    }

    fn survey(&mut self, topic: &Topic, partition: PartitionId, offset: Offset, bounds: Bounds) -> Survey {
        let key = (topic.id, partition, offset, self.asker);
        *self.surveys.entry(key).or_insert_with(|| {
            let mut survey = self.earlier.get(&key).copied().unwrap_or(Survey::starting_at(offset));
            survey.advance(topic, partition, bounds);
            survey
        })
    }
}

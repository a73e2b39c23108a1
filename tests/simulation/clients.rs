//! Producers, consumers and a transactional application, which speak Kafka's protocol and write down what they are told.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use parking_lot::Mutex;
use shardgate::aws::kinesis::PutEntry;
use shardgate::config::loopback;
use shardgate::kafka::client::{Client, ClientError, Position, Result, Route};
use shardgate::types::Offset;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::checker::{Fate, History, Value};
use crate::gateway::Wires;
use crate::world::{self, STEP_MS, World};

pub const TOPIC: &str = "t";
pub const PARTITIONS: i32 = 4;
const TRANSACTION_GROUP: &str = "application";
const PRODUCE: i16 = 11;

pub struct Clients {
    pub history: Arc<Mutex<History>>,
    runtime: Runtime,
    world: World,
    is_over: Arc<AtomicBool>,
    tasks: Vec<(&'static str, JoinHandle<()>)>,
}

struct User {
    client: Client,
    world: World,
    history: Arc<Mutex<History>>,
    is_over: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
struct Producer {
    id: i64,
    epoch: i16,
    is_transactional: bool,
}

impl Clients {
    pub fn new(world: World) -> Self {
        Self { history: Arc::default(), runtime: world::runtime(), world, is_over: Arc::default(), tasks: Vec::new() }
    }

    pub fn step(&mut self) {
        let _span = tracing::info_span!("clients", ms = self.world.elapsed_ms()).entered();
        self.runtime.block_on(async { sleep(Duration::from_millis(STEP_MS as u64)).await });
    }

    pub fn start_work(&mut self) {
        for partition in 0..PARTITIONS {
            self.spawn("an idempotent producer", async move |user| user.produce_in_order(partition).await);
        }
        self.spawn("a consumer", User::consume);
        self.spawn("a producer that never retries", User::produce_once);
        self.spawn("a Kinesis producer", User::put_natively);
        self.spawn("a committer", User::commit);
        self.spawn("a transactional producer", User::transact);
    }

    /// Each client still has to complete what it is doing, or one more step.
    pub fn finish_work(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    pub fn start_reading_all(&mut self) {
        self.spawn("the last reader", User::read_all);
    }

    pub fn running(&self) -> Vec<&str> {
        self.tasks.iter().filter(|(_, task)| !task.is_finished()).map(|(name, _)| *name).collect()
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(&mut self, name: &'static str, work: impl FnOnce(User) -> F) {
        let mut bootstrap: Vec<_> = (0..crate::GATEWAYS as u16).map(loopback).collect();
        fastrand::shuffle(&mut bootstrap);
        // Some give up on a gateway before its leases expire, and some outwait any pause.
        let patience = Duration::from_secs(fastrand::choice([3, 12]).unwrap());
        let client = Client::new(bootstrap, Arc::new(Wires(self.world.clone(), usize::MAX)), patience);
        let user =
            User { client, world: self.world.clone(), history: self.history.clone(), is_over: self.is_over.clone() };
        self.tasks.push((name, self.runtime.spawn(work(user))));
    }
}

/// Asks until the answer is final.
macro_rules! persist {
    ($attempt:expr) => {
        loop {
            match async { $attempt }.await {
                Result::<_>::Err(error) if error.is_transient() => {
                    tracing::debug!("line {}: {error}", line!());
                    rest().await;
                }
                outcome => break outcome,
            }
        }
    };
}

impl User {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Ordering::Relaxed)
    }

    fn note(&self, value: &Value, fate: Fate) {
        self.history.lock().fates.insert(value.clone(), fate);
    }

    fn complain(&self, finding: String) {
        self.history.lock().findings.push(finding);
    }

    fn offset_in(&self, route: &Route, reply: &ProduceResponse) -> Result<i64> {
        self.client.produced(route, reply).map(|offset| offset.0)
    }

    async fn init(&self, id: Option<&str>) -> Producer {
        let route = id.map_or(Route::Any, |id| Route::Transaction(id.into()));
        let request =
            InitProducerIdRequest::default().with_transactional_id(id.map(name)).with_transaction_timeout_ms(10_000);
        let reply = persist!({
            let reply = self.client.call(&route, &request, 5).await?;
            self.client.check(&route, reply.error_code, None).map(|()| reply)
        });
        reply
            .map(|reply| Producer {
                id: reply.producer_id.0,
                epoch: reply.producer_epoch,
                is_transactional: id.is_some(),
            })
            .unwrap()
    }

    /// Keeps three batches in flight, and after any error sends all of them again.
    async fn produce_in_order(self, partition: i32) {
        let (producer, route) = (self.init(None).await, Route::Leader(TOPIC.into(), partition));
        let (mut unanswered, mut next) = (VecDeque::<Value>::new(), 0);
        let send = |value: &Value| produce(partition, value, Some((producer, value.1 as i32)));
        let outcome = persist!({
            let mut connection = self.client.connect(&route).await?;
            for value in &unanswered {
                connection.send(&send(value), PRODUCE).await?;
            }
            loop {
                while unanswered.len() < 3 && (self.goes_on() || next == 0) {
                    let value = (format!("ordered-{partition}"), next);
                    self.note(&value, Fate::Unknown);
                    unanswered.push_back(value.clone());
                    next += 1;
                    connection.send(&send(&value), PRODUCE).await.inspect_err(|_| self.client.forget(&route))?;
                    sleep(Duration::from_millis(fastrand::u64(..400))).await;
                }
                let Some(oldest) = unanswered.front() else { break Ok(()) };
                let reply = connection.receive::<ProduceRequest>().await.inspect_err(|_| self.client.forget(&route))?;
                let offset = self.offset_in(&route, &reply)?;
                self.note(oldest, Fate::Stored(Some((partition, offset))));
                unanswered.pop_front();
            }
        });
        outcome.unwrap_or_else(|error| self.complain(format!("an idempotent producer has failed: {error}")));
    }

    async fn produce_once(self) {
        for number in (0..).take_while(|_| self.goes_on()) {
            let (value, partition) = (("once".into(), number), fastrand::i32(0..PARTITIONS));
            let route = Route::Leader(TOPIC.into(), partition);
            self.note(&value, Fate::Unknown);
            match self
                .client
                .call(&route, &produce(partition, &value, None), PRODUCE)
                .await
                .and_then(|reply| self.offset_in(&route, &reply))
            {
                Ok(offset) => self.note(&value, Fate::Stored(Some((partition, offset)))),
                Err(error) if error.code().is_some_and(|code| code != Code::RequestTimedOut) => {
                    self.note(&value, Fate::Refused)
                }
                Err(_) => {}
            }
            rest().await;
        }
    }

    async fn put_natively(self) {
        for number in (0..).take_while(|_| self.goes_on()) {
            let key = format!("native-{}", fastrand::u8(..8));
            let entry = PutEntry { partition_key: key.clone(), hash_key: None, data: format!("{key} {number}").into() };
            let now = self.world.now();
            if self.world.lock().stream.store(entry, now).is_some() {
                self.note(&(key, number), Fate::Stored(None));
            }
            sleep(Duration::from_millis(fastrand::u64(..800))).await;
        }
    }

    async fn commit(self) {
        let (key, mut acknowledged) = ((TOPIC.to_owned(), 0), None);
        for number in 0.. {
            let (is_last, commits) =
                (!self.goes_on(), BTreeMap::from([(key.clone(), (Offset(number), String::new()))]));
            if self.client.commit("g", &commits).await.is_ok() {
                acknowledged = Some(number);
            }
            rest().await;
            if fastrand::bool()
                && let Ok(commits) = self.client.commits("g").await
            {
                let found = commits.get(&key).map(|commit| commit.0.0);
                if found < acknowledged {
                    return self
                        .complain(format!("a lost commit: {acknowledged:?} was acknowledged, and {found:?} is there"));
                }
                if is_last && acknowledged == Some(number) {
                    return;
                }
            }
        }
    }

    /// Each transaction writes to two partitions, and commits its own number as an offset.
    async fn transact(self) {
        let (id, is_second_protocol) = (format!("transactor-{}", fastrand::u8(..)), fastrand::bool());
        let (mut producer, mut sequences) = (self.init(Some(&id)).await, [0; PARTITIONS as usize]);
        for number in 0.. {
            let (is_last, values) =
                (!self.goes_on(), ["first-half", "second-half"].map(|half| (half.to_owned(), number)));
            let note = |fate| values.iter().for_each(|value| self.note(value, fate));
            note(Fate::Aborted);
            let filled = self.fill(&id, (producer, is_second_protocol), &values, &mut sequences).await;
            let commits = filled.is_ok() && (is_last || fastrand::u8(..3) > 0);
            note(if commits { Fate::Unknown } else { Fate::Aborted });
            let route = Route::Transaction(id.clone());
            let request = (EndTxnRequest::default().with_transactional_id(name(&id)).with_committed(commits))
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch);
            let ended = persist!({
                filled.clone()?;
                let reply = self.client.call(&route, &request, if is_second_protocol { 5 } else { 4 }).await?;
                self.client.check(&route, reply.error_code, None).map(|()| reply)
            });
            match ended {
                Ok(reply) if is_second_protocol => {
                    (producer.epoch, sequences) = (reply.producer_epoch, Default::default())
                }
                Ok(_) => {}
                Err(_) => {
                    (producer, sequences) = (self.init(Some(&id)).await, Default::default());
                    continue;
                }
            }
            if commits {
                note(Fate::Stored(None));
            }
            if is_last {
                return;
            }
        }
    }

    /// An error is final: the producer gives up on the transaction, perhaps with a batch still on its way.
    async fn fill(
        &self,
        id: &str,
        (producer, is_second_protocol): (Producer, bool),
        values: &[Value; 2],
        sequences: &mut [i32],
    ) -> Result<()> {
        let (coordinator, version) =
            (Route::Transaction(id.into()), |first, second| if is_second_protocol { second } else { first });
        for value in values {
            let partition = fastrand::i32(0..PARTITIONS);
            let topics =
                vec![AddPartitionsToTxnTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition])];
            let add = (AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(name(id))
                .with_v3_and_below_topics(topics))
            .with_v3_and_below_producer_id(producer.id.into())
            .with_v3_and_below_producer_epoch(producer.epoch);
            if !is_second_protocol {
                persist!({
                    let reply = self.client.call(&coordinator, &add, 3).await?;
                    self.client.check(
                        &coordinator,
                        reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
                        None,
                    )
                })?;
            }
            let (route, sequence) = (Route::Leader(TOPIC.into(), partition), sequences[partition as usize]);
            let request = produce(partition, value, Some((producer, sequence))).with_transactional_id(Some(name(id)));
            persist!({
                let written = self
                    .client
                    .call(&route, &request, version(11, 12))
                    .await
                    .and_then(|reply| self.offset_in(&route, &reply));
                written.map_err(|error| if fastrand::u8(..6) == 0 { giving_up() } else { error })
            })?;
            sequences[partition as usize] += 1;
        }
        let add =
            (AddOffsetsToTxnRequest::default().with_transactional_id(name(id)).with_group_id(name(TRANSACTION_GROUP)))
                .with_producer_id(producer.id.into())
                .with_producer_epoch(producer.epoch);
        if !is_second_protocol {
            persist!(self.client.check(&coordinator, self.client.call(&coordinator, &add, 3).await?.error_code, None))?;
        }
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(values[0].1.into())];
        let stage = (TxnOffsetCommitRequest::default()
            .with_transactional_id(name(id))
            .with_group_id(name(TRANSACTION_GROUP)))
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch)
        .with_topics(vec![TxnOffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(partitions)]);
        let route = Route::Group(TRANSACTION_GROUP.into());
        persist!({
            let reply = self.client.call(&route, &stage, version(4, 5)).await?;
            self.client.check(&route, reply.topics[0].partitions[0].error_code, None)
        })
    }

    /// Mostly follows the partitions' ends, and now and then goes back.
    async fn consume(self) {
        let mut positions = [Offset(0); PARTITIONS as usize];
        while self.goes_on() {
            let partition = fastrand::i32(0..PARTITIONS);
            let position = &mut positions[partition as usize];
            if fastrand::u8(..10) == 0 {
                *position = Offset(fastrand::i64(0..=position.0));
            }
            match self.read(partition, *position).await {
                Ok((_, next)) => *position = next,
                Err(error) if !error.is_transient() => {
                    return self.complain(format!("a consumer at {position} has failed: {error}"));
                }
                Err(_) => {}
            }
            rest().await;
        }
    }

    async fn read_all(self) {
        let (mut log, mut partition) = (BTreeMap::new(), 0);
        let natives = self.history.lock().fates.keys().filter(|value| value.0.starts_with("native")).count();
        // A Kinesis producer's record shows, perhaps in a new partition, only once the gateways have come to it.
        for _ in 0..30 {
            while partition < persist!(self.partition_count().await).unwrap() {
                let (end, mut next) =
                    (persist!(self.client.offset(TOPIC, partition, Position::End).await).unwrap(), Offset(0));
                while next < end {
                    let (records, reached) = persist!(self.read(partition, next).await).unwrap();
                    log.extend(records);
                    next = reached;
                }
                partition += 1;
            }
            if log.values().filter(|value| value.0.starts_with("native")).count() >= natives {
                break;
            }
            partition = 0;
            sleep(Duration::from_secs(1)).await;
        }
        let commits = persist!(self.client.commits(TRANSACTION_GROUP).await).unwrap();
        let mut history = self.history.lock();
        (history.log, history.transaction_offset) = (log, commits.values().next().map(|commit| commit.0.0));
    }

    async fn partition_count(&self) -> Result<i32> {
        let topic = self.client.metadata(Some(&[TOPIC])).await?.topics.remove(0);
        self.client.check(&Route::Any, topic.error_code, None).map(|()| topic.partitions.len() as i32)
    }

    async fn read(&self, partition: i32, from: Offset) -> Result<(Vec<((i32, i64), Value)>, Offset)> {
        let fetched = self.client.fetch(TOPIC, partition, from, 1 << 20, Duration::from_millis(100)).await?;
        let records = fetched
            .batches
            .iter()
            .flat_map(|(_, batch)| RecordBatchDecoder::decode(&mut batch.bytes().clone()).unwrap().records);
        let read = |record: Record| {
            let (writer, number) = str::from_utf8(record.value.as_ref().unwrap()).unwrap().split_once(' ').unwrap();
            ((partition, record.offset), (writer.to_owned(), number.parse().unwrap()))
        };
        let records: Vec<_> = records.map(read).collect();
        records.iter().for_each(|(place, value)| self.history.lock().see(*place, value.clone()));
        Ok((records, fetched.next))
    }
}

fn name<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

async fn rest() {
    sleep(Duration::from_millis(fastrand::u64(50..300))).await;
}

fn giving_up() -> ClientError {
    ClientError::Refused {
        code: Code::UnknownServerError,
        subject: "the producer gives up".into(),
        detail: String::new(),
    }
}

fn produce(partition: i32, value: &Value, stamp: Option<(Producer, i32)>) -> ProduceRequest {
    let (producer, sequence) = stamp.unwrap_or((Producer { id: -1, epoch: -1, is_transactional: false }, -1));
    let record = Record {
        transactional: producer.is_transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence,
        timestamp: 1000,
        key: None,
        value: Some(format!("{} {}", value.0, value.1).into()),
        headers: Default::default(),
    };
    let mut batch = BytesMut::new();
    RecordBatchEncoder::encode(
        &mut batch,
        [&record],
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .unwrap();
    shardgate::kafka::client::produce_request(TOPIC, partition, batch.freeze(), Duration::from_millis(2500))
}

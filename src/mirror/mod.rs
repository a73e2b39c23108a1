//! Copies topics from one Kafka endpoint to another, each record once, and translates the offsets of groups.

mod book;
mod groups;
mod lane;
mod ledger;
mod packing;
mod progress;
mod topic;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use kafka_protocol::ResponseError as Code;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use uuid::Uuid;
use wildmatch::WildMatchPattern;

use self::book::{Book, Translated};
pub use self::groups::Standing;
pub use self::ledger::TOPIC as LEDGER_TOPIC;
use self::ledger::{Contents, Origin, Pen, Subject};
pub use self::progress::{Progress, TopicProgress};
use self::topic::Mirrored;
use crate::coalesced::Coalesced;
use crate::error::{Error, Result};
use crate::kafka::client::{self, Client, ClientError, Listed};
use crate::meters::Tally;
use crate::tasks::Tasks;
use crate::trouble::Trouble;
use crate::types::Offset;

/// The last version that names topics and leaves transactions alone.
const PRODUCE: i16 = 11;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(25);
pub const REPLY_PATIENCE: Duration = Duration::from_secs(35);
/// Each has one fetch in memory, so this bounds the mirror's.
const CONCURRENT_LANES: usize = 32;
const PASS_INTERVAL: Duration = Duration::from_secs(2);
const START_PATIENCE: Duration = Duration::from_secs(60);
const SYNC_POLL: Duration = Duration::from_millis(20);

pub type Pattern = WildMatchPattern<'*', '\0'>;

pub struct MirrorConfig {
    pub topics: Vec<Pattern>,
    pub groups: Vec<Pattern>,
}

pub struct Mirror {
    from: Client,
    to: Client,
    config: MirrorConfig,
    origin: Origin,
    target: Origin,
    pen: Pen,
    /// This mirror's books as it found them, until each has its lane.
    own_books: Mutex<HashMap<Subject, (Book, ledger::Entry)>>,
    /// The books of the mirrors that copy into the source.
    inbound: tokio::sync::Mutex<Contents>,
    far_back: Mutex<HashMap<(Subject, Offset), Translated>>,
    topics: RwLock<BTreeMap<String, Arc<Mirrored>>>,
    /// Topics that cannot be copied, and why.
    obstacles: Mutex<BTreeMap<String, Arc<Trouble>>>,
    standings: Mutex<BTreeMap<String, Standing>>,
    trouble: Trouble,
    group_trouble: Trouble,
    pace: Mutex<progress::Pace>,
    expired_offsets: Tally,
    turns: Semaphore,
    passes: Coalesced<client::Result<()>>,
    tasks: Tasks,
}

impl Mirror {
    pub async fn start(from: Client, to: Client, config: MirrorConfig, tasks: Tasks) -> Result<Arc<Self>> {
        let (source, target) = try_join(from.cluster_id(), to.cluster_id()).await?;
        if source == target {
            return Err(Error::InvalidSetting(format!("both ends are the cluster '{source}'")));
        }
        let (origin, target) = (Origin::of(&source), Origin::of(&target));
        let contents = tokio::sync::Mutex::new(Contents::default());
        let open_ledger = || async {
            ledger::create(&to).await?;
            to.offset(ledger::TOPIC, 0, client::Position::End).await?;
            contents.lock().await.catch_up(&to, |entry| entry.subject.origin == origin).await
        };
        client::persist(START_PATIENCE, open_ledger).await?;
        let own_books = Mutex::new(contents.into_inner().books);
        let (
            pen,
            inbound,
            far_back,
            topics,
            obstacles,
            standings,
            trouble,
            group_trouble,
            pace,
            expired_offsets,
            passes,
        ) = Default::default();
        let turns = Semaphore::new(CONCURRENT_LANES);
        let this = Arc::new(Self {
            from,
            to,
            config,
            origin,
            target,
            pen,
            own_books,
            inbound,
            far_back,
            topics,
            obstacles,
            standings,
            trouble,
            group_trouble,
            pace,
            expired_offsets,
            turns,
            passes,
            tasks,
        });
        this.tasks.spawn(this.clone().keep_passing());
        Ok(this)
    }

    /// Returns once all that the source held at the call is at the target, and the groups have been translated since.
    pub async fn sync(self: &Arc<Self>) -> Result<Progress> {
        loop {
            match self.try_sync().await {
                Err(error) if error.is_transient() => sleep(PASS_INTERVAL / 4).await,
                outcome => return outcome.map(|()| self.progress()),
            }
        }
    }

    /// Writes down the books, so that the next start need not look through the target.
    pub async fn save(&self) -> client::Result<()> {
        let topics: Vec<_> =
            self.topics.read().values().map(|topic| (topic.clone(), topic.lanes.read().clone())).collect();
        let saves: Vec<_> =
            topics.iter().flat_map(|(topic, lanes)| lanes.iter().map(|lane| lane.save(self, topic, false))).collect();
        try_join_all(saves).await.map(drop)
    }

    async fn try_sync(self: &Arc<Self>) -> Result<()> {
        self.pass().await?;
        self.obstacles.lock().values().find_map(|trouble| trouble.get()).map_or(Ok(()), Err)?;
        let (topics, mut goals) = (self.topics.read().clone(), Vec::new());
        for topic in topics.values() {
            // Not the stable offset: what a stopped producer wrote may lie behind another's open transaction.
            let lanes = topic.lanes.read().clone();
            let ends = self.from.offsets(&topic.name, 0..lanes.len() as i32, client::Position::End).await?;
            topic.look_at_ends(self).await?;
            goals.extend(lanes.into_iter().zip(ends).map(|(lane, end)| (topic, lane, end.unwrap_or_default())));
        }
        for (topic, lane, goal) in goals {
            while !lane.is_recovered.load(Ordering::Acquire) || lane.book.lock().copied_up_to() < goal {
                lane.trouble.get().filter(|error| !error.is_transient()).map_or(Ok(()), Err)?;
                if topic.tasks.is_stopped() {
                    return Err(Error::Unavailable(format!("topic '{}' has changed", topic.name)));
                }
                sleep(SYNC_POLL).await;
            }
        }
        self.save().await?;
        Ok(self.pass().await?)
    }

    async fn keep_passing(self: Arc<Self>) {
        let (trouble, subject) = (&self.trouble, "looking for topics and groups");
        loop {
            match self.pass().await {
                Ok(()) => trouble.clear(subject),
                Err(error) => trouble.report(subject, &error.into()),
            }
            sleep(PASS_INTERVAL).await;
        }
    }

    async fn pass(self: &Arc<Self>) -> client::Result<()> {
        let pass = async {
            self.inbound.lock().await.catch_up(&self.from, |_| true).await?;
            let mut sources = self.from.topics().await?;
            sources.retain(|topic| {
                topic.name != ledger::TOPIC && self.config.topics.iter().any(|pattern| pattern.matches(&topic.name))
            });
            let targets: HashMap<_, _> =
                self.to.topics().await?.into_iter().map(|topic| (topic.name, topic.id)).collect();
            let is_listed = |name: &String| sources.binary_search_by(|source| source.name.cmp(name)).is_ok();
            self.obstacles.lock().retain(|name, _| is_listed(name));
            let unlisted: Vec<_> =
                self.topics.read().values().filter(|topic| !is_listed(&topic.name)).cloned().collect();
            for topic in unlisted {
                if self.from.topic(&topic.name).await?.is_none() {
                    self.put_aside(&topic);
                }
            }
            for source in &sources {
                match self.tend(source, targets.get(&source.name)).await {
                    Ok(()) => _ = self.obstacles.lock().remove(&source.name),
                    Err(error) => {
                        let cause = format!("topic '{}': {error}", source.name);
                        let error = if error.is_transient() { Error::Unavailable(cause) } else { Error::Failed(cause) };
                        self.obstacles.lock().entry(source.name.clone()).or_default().report("cannot copy", &error);
                    }
                }
            }
            self.note_pace();
            *self.standings.lock() = self.translate_groups().await?;
            Ok(())
        };
        self.passes.fresh(pass).await
    }

    async fn tend(self: &Arc<Self>, source: &Listed, target_id: Option<&Uuid>) -> client::Result<()> {
        let (upstream, known) = (self.upstream_of(source).await, self.topics.read().get(&source.name).cloned());
        let topic = match known {
            Some(topic)
                if target_id != Some(&topic.target_id)
                    && self.to.topic(&source.name).await?.is_none_or(|found| found.id != topic.target_id) =>
            {
                self.put_aside(&topic);
                return Err(ClientError::Lost("it has been deleted at the target, and is copied afresh".into()));
            }
            Some(topic) if topic.source_id != source.id || upstream.is_err() => {
                topic.tasks.stop();
                return upstream.and(Err(topic::recreated()));
            }
            Some(topic) => topic,
            None => upstream.clone().map(|_| Mirrored::start(self, source))?.await?,
        };
        *topic.upstream.lock() = upstream?;
        self.topics.write().insert(source.name.clone(), topic.clone());
        topic.widen(self, source.partitions).await
    }

    /// Stops copying a topic that is gone from either end. Its books are kept, in case that end was mistaken.
    fn put_aside(&self, topic: &Mirrored) {
        topic.tasks.stop();
        self.topics.write().remove(&topic.name);
        for lane in topic.lanes.read().iter() {
            let kept = (lane.book.lock().clone(), lane.entry(topic, Default::default()));
            self.own_books.lock().insert(lane.subject.clone(), kept);
        }
    }

    /// Records straight from the target are told by their producer id. Those that came round by a third cluster are not.
    async fn upstream_of(&self, source: &Listed) -> client::Result<BTreeSet<Origin>> {
        let (inbound, mut upstream) = (self.inbound.lock().await, BTreeSet::new());
        let is_from_elsewhere = |subject: &Subject| {
            subject.topic == source.name && subject.target_id == source.id && subject.origin != self.target
        };
        for (_, last) in inbound.books.values().filter(|(_, last)| is_from_elsewhere(&last.subject)) {
            upstream.extend(last.upstream.iter().chain([&last.subject.origin]));
        }
        match upstream.contains(&self.target) {
            true => {
                Err(refusal("other mirrors bring the target's records to the source, so this one would close a ring"))
            }
            false => Ok(upstream),
        }
    }

    async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.turns.acquire().await;
        work.await
    }
}

fn refusal(detail: &str) -> ClientError {
    ClientError::Refused {
        code: Code::PolicyViolation,
        subject: "the mirror cannot go on".into(),
        detail: detail.into(),
    }
}

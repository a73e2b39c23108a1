//! Joins the cluster, shows the others that this gateway is alive, and removes those that no longer do.
//!
//! Silence is measured by each observer's own timer, so the gateways' clocks need not agree.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::view::MAX_MEMBERS;
use super::{Call, Cluster, Envelope, Member, NodeId, Shared, Transport, View};
use crate::error::{Error, Result};
use crate::state::{Expect, Item, Key, State, Version};
use crate::stored;
use crate::tasks::Tasks;

/// Holds the view, and under each process's `run` how often it has changed a topic.
const SPACE: &str = "members";
const VIEW: &str = "view";
const BEAT_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY: Duration = Duration::from_secs(4);
/// A call to the state store that hangs must not use up the whole expiry.
const ROUND_PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const LEAVING_PATIENCE: Duration = Duration::from_secs(3);

/// Has another gateway read the view and the news now.
#[derive(Serialize, Deserialize)]
struct Nudge;

impl Call for Nudge {
    const NAME: &'static str = "nudge";
    type Reply = ();
}

/// What one gateway remembers between rounds.
#[derive(Default)]
struct Observer {
    /// By run: the version of its last beat, and since when that has been seen.
    seen: BTreeMap<u64, (Option<Version>, Instant)>,
    last_round: Option<Instant>,
    others_news: BTreeMap<u64, u64>,
    /// When this gateway's last beat was begun, and the news that it carried.
    beat: Option<(Instant, u64)>,
}

impl Cluster {
    /// A gateway that holds nothing, and that the others do not know of, until it joins.
    pub fn shared_through(state: State, me: Member, transport: Arc<dyn Transport>) -> Arc<Self> {
        let (wants_round, news, reading, trouble, leaving) = Default::default();
        let shared = Shared {
            state,
            transport,
            in_touch_until: Mutex::new(Instant::now()),
            wants_round,
            news,
            reading,
            trouble,
            leaving,
        };
        let cluster = Self::new(View::default(), me, Some(shared));
        cluster.answer(&cluster, |cluster: Arc<Self>, Nudge| async move { cluster.shared().wants_round.notify_one() });
        cluster
    }

    /// Returns once this gateway is a member. It stays one, joining again if need be, until it leaves.
    pub async fn join(self: &Arc<Self>, tasks: &Tasks) -> Result<()> {
        let (Some(shared), mut observer) = (&self.shared, Observer::default()) else { return Ok(()) };
        loop {
            match self.round(&mut observer).await {
                Err(Error::Conflict) => {}
                outcome => break outcome?,
            }
        }
        tasks.spawn(shared.leaving.clone().run_until_cancelled_owned(self.clone().keep_beating(observer)).map(drop));
        Ok(())
    }

    /// Hands this gateway's leases to the others. If that fails, they expire.
    pub async fn leave(&self) {
        let Some(shared) = self.shared.as_ref().filter(|_| self.view().number > 0) else { return };
        shared.leaving.cancel();
        let leave = async {
            let without_me = |view: Option<View>| Ok(view.unwrap_or_default().next(|member| *member == self.me, None));
            self.adopt(shared.state.update(&Key::new(SPACE, VIEW), without_me).await?);
            let (key, nudge) = (beat_key(self.me.run), timeout(ROUND_PATIENCE, self.nudge()));
            join(nudge, shared.state.delete(&key, Expect::Anything)).await.1
        };
        if !matches!(timeout(LEAVING_PATIENCE, leave).await, Ok(Ok(()))) {
            tracing::warn!("cannot hand the leases over, so they will expire");
        }
    }

    /// Takes in the view as the state store has it after this call began.
    pub async fn read_view(&self) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let read = async {
            let view = in_time(shared.state.load::<View>(&Key::new(SPACE, VIEW))).await?;
            self.adopt(view.map(|item| item.value).unwrap_or_default());
            Ok(())
        };
        shared.reading.fresh(read).await
    }

    pub(super) fn shared(&self) -> &Shared {
        self.shared.as_ref().expect("only a shared cluster has other members")
    }

    async fn keep_beating(self: Arc<Self>, mut observer: Observer) {
        let (shared, subject) = (self.shared(), "the state store");
        let (mut nudged, mut nudges) = (None, JoinSet::new());
        loop {
            let outcome = in_time(self.round(&mut observer)).await;
            match &outcome {
                Ok(()) => shared.trouble.clear(subject),
                Err(Error::Conflict) => {}
                Err(error) => shared.trouble.report(subject, error),
            }
            let told = (self.view().number, observer.beat.map(|(_, news)| news));
            if nudged.replace(told) != Some(told) {
                while nudges.try_join_next().is_some() {}
                let cluster = self.clone();
                nudges.spawn(async move { cluster.nudge().await });
            }
            let next_beat = observer.beat.filter(|_| outcome.is_ok()).map(|(at, _)| at + BEAT_INTERVAL);
            let _ =
                timeout_at(next_beat.unwrap_or(Instant::now() + RETRY_INTERVAL), shared.wants_round.notified()).await;
        }
    }

    async fn round(&self, observer: &mut Observer) -> Result<()> {
        let (shared, began) = (self.shared(), Instant::now());
        let news = shared.news.load(Ordering::SeqCst);
        if observer.beat.is_none_or(|(at, told)| began - at >= BEAT_INTERVAL || told != news) {
            shared.state.save(&beat_key(self.me.run), &news, Expect::Anything).await?;
            observer.beat = Some((began, news));
        }
        let (mut view, mut expect, mut beats) = (View::default(), Expect::Absent, BTreeMap::new());
        for (name, Item { value, version }) in shared.state.list_all(SPACE).await? {
            match name.parse() {
                Ok(run) => drop(beats.insert(run, Item { value: stored::decode(&value)?, version })),
                Err(_) => (view, expect) = (stored::decode(&value)?, Expect::Version(version)),
            }
        }
        beats.remove(&self.me.run);
        let others_news: BTreeMap<u64, u64> = beats.iter().map(|(&run, beat)| (run, beat.value)).collect();
        if std::mem::replace(&mut observer.others_news, others_news) != observer.others_news {
            self.has_news.notify_one();
        }

        let others = view.members.values().map(|member| member.run).filter(|&run| run != self.me.run);
        let versions = others.chain(beats.keys().copied()).map(|run| (run, beats.get(&run).map(|beat| beat.version)));
        let silent = observer.note(Instant::now(), versions.collect());
        let is_gone = |member: &Member| silent.contains(&member.run) || self.replaces(member);
        let joiner = view.node_of(self.me.run).is_none().then_some(&self.me);
        if joiner.is_some() || view.members.values().any(is_gone) {
            view = view.next(is_gone, joiner);
            if view.members.len() > MAX_MEMBERS {
                return Err(Error::Refused(format!("a state table may have {MAX_MEMBERS} gateways")));
            }
            shared.state.save(&Key::new(SPACE, VIEW), &view, expect).await?;
        }
        self.adopt(view);
        *shared.in_touch_until.lock() = observer.beat.map_or(began, |(at, _)| at + EXPIRY);
        for run in silent {
            shared.state.delete(&beat_key(run), Expect::Anything).await?;
        }
        Ok(())
    }

    /// A process whose ports this one has bound is no longer running, so its leases need not expire first.
    fn replaces(&self, other: &Member) -> bool {
        other.run != self.me.run
            && other.machine == self.me.machine
            && other.kafka == self.me.kafka
            && self.view().number == 0
    }

    fn adopt(&self, view: View) {
        let (ids, node) = (view.members.keys().map(NodeId::to_string).collect::<Vec<_>>(), view.node_of(self.me.run));
        if self.view.send_if_modified(|old| (view.number > old.number).then(|| *old = Arc::new(view)).is_some()) {
            match node {
                Some(node) => tracing::info!("this is gateway {node} of [{}]", ids.join(", ")),
                None => tracing::info!("this gateway's leases have passed to [{}]", ids.join(", ")),
            }
            self.has_news.notify_one();
        }
    }

    /// Failure only delays the others until their next round.
    async fn nudge(&self) {
        let (view, envelope) = (self.view(), Envelope::new(None, &Nudge));
        let others = view.members.values().filter(|member| member.run != self.me.run);
        join_all(others.map(|member| timeout(ROUND_PATIENCE, self.shared().transport.send(member, envelope.clone()))))
            .await;
    }
}

impl Observer {
    /// Returns the runs whose beat has not changed for the length of a lease.
    fn note(&mut self, now: Instant, versions: BTreeMap<u64, Option<Version>>) -> Vec<u64> {
        // If this gateway could not reach the state store, the others probably could not either.
        if self.last_round.replace(now).is_some_and(|last| now - last > EXPIRY - BEAT_INTERVAL) {
            self.seen.clear();
        }
        let since = |run, version| self.seen.get(&run).filter(|seen| seen.0 == version).map_or(now, |seen| seen.1);
        self.seen = versions.into_iter().map(|(run, version)| (run, (version, since(run, version)))).collect();
        let limit = EXPIRY - BEAT_INTERVAL / 2;
        self.seen.iter().filter(|(_, (_, since))| now - *since >= limit).map(|(&run, _)| run).collect()
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ROUND_PATIENCE, call)
        .await
        .unwrap_or_else(|_| Err(Error::TimedOut("the state store does not answer".into())))
}

fn beat_key(run: u64) -> Key {
    Key::new(SPACE, run.to_string())
}

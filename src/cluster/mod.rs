//! Several gateways on one state table: which of them is in charge of what.
//!
//! Timing only decides when a lease moves. That its last holder can then change nothing rests on the state store:
//! puts carry an [`Epoch`], and other state is written through a [`Holding`].

mod calls;
mod holdings;
mod membership;
pub mod network;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::calls::{Call, Envelope, Transport};
pub use self::holdings::{Holding, Holdings, Tenant};
pub use self::view::{Member, NodeId, Slot, Tenure, View};
use crate::coalesced::Coalesced;
use crate::error::{Error, Result};
use crate::state::{Key, State};
use crate::trouble::Trouble;
use crate::types::Timestamp;

pub struct Cluster {
    me: Member,
    view: watch::Sender<Arc<View>>,
    /// None for a process that shares its state with no other.
    shared: Option<Shared>,
    handlers: RwLock<HashMap<&'static str, calls::Handler>>,
    epochs: Coalesced<Result<u64>>,
    /// Raised when another gateway has changed a topic.
    pub has_news: Notify,
}

struct Shared {
    state: State,
    transport: Arc<dyn Transport>,
    /// Past this, the others may have taken this gateway for dead.
    in_touch_until: Mutex<Instant>,
    wants_round: Notify,
    /// How often this gateway has changed a topic.
    news: AtomicU64,
    reading: Coalesced<Result<()>>,
    trouble: Trouble,
    leaving: CancellationToken,
}

/// Orders the leaders of a partition: a later one has a higher number, which shuts the earlier one's puts out.
#[derive(Debug, Clone, Copy)]
pub struct Epoch {
    pub number: u64,
    /// The view in which the number was taken.
    view: u64,
}

impl Epoch {
    /// Whether the lease has been held ever since the epoch was taken.
    pub fn is_within(self, tenure: Tenure) -> bool {
        self.view >= tenure.0
    }
}

impl Cluster {
    pub fn alone(me: Member) -> Arc<Self> {
        Self::new(View::default().next(|_| false, Some(&me)), me, None)
    }

    fn new(view: View, me: Member, shared: Option<Shared>) -> Arc<Self> {
        Arc::new(Self {
            me,
            view: watch::Sender::new(Arc::new(view)),
            shared,
            handlers: RwLock::default(),
            epochs: Coalesced::default(),
            has_news: Notify::new(),
        })
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// None while the others have taken this gateway for dead.
    pub fn node(&self) -> Option<NodeId> {
        self.view.borrow().node_of(self.me.run)
    }

    /// The holder of a slot, if that is another gateway.
    pub fn other_holder(&self, slot: Slot) -> Option<NodeId> {
        let view = self.view.borrow();
        view.lease(slot).map(|(id, _)| id).filter(|id| view.members[id].run != self.me.run)
    }

    /// Whom clients should turn to. None if that would be this gateway, and it may not serve them.
    pub fn holder(&self, slot: Slot) -> Option<NodeId> {
        self.other_holder(slot).or_else(|| self.serving(slot).and(self.node()))
    }

    pub fn tenure(&self, slot: Slot) -> Option<Tenure> {
        self.tenure_in(&self.view.borrow(), slot)
    }

    /// The slot's tenure, if this gateway holds it and has no reason to doubt that.
    pub fn serving(&self, slot: Slot) -> Option<Tenure> {
        self.tenure(slot).filter(|_| self.is_in_touch())
    }

    /// Waits until this gateway's hold on the slot is no longer `known`, and returns what it is.
    pub async fn await_change(&self, slot: Slot, known: Option<Tenure>) -> Option<Tenure> {
        let mut views = self.view.subscribe();
        let view = views.wait_for(|view| self.tenure_in(view, slot) != known).await;
        self.tenure_in(&view.expect("the cluster outlives its waiters"), slot)
    }

    /// Waits for a view after the one with this number.
    pub async fn await_view_after(&self, number: u64) {
        let _ = self.view.subscribe().wait_for(|view| view.number > number).await;
    }

    /// Succeeds only if the lease was still held at some moment after the call.
    pub async fn confirm(&self, slot: Slot, tenure: Tenure) -> Result<()> {
        self.read_view().await?;
        (self.tenure(slot) == Some(tenure)).then_some(()).ok_or(Error::Elsewhere)
    }

    /// An epoch above those of the slot's earlier holders, and below those of its later ones.
    ///
    /// It is never below `now`, so a table that is restored from a backup does not hand out old epochs again.
    pub async fn take_epoch(&self, state: &State, slot: Slot, tenure: Tenure, now: Timestamp) -> Result<Epoch> {
        let (view, key) = (self.view().number, Key::new("cluster", "epoch"));
        let next = state.update(&key, |last: Option<u64>| Ok((last.unwrap_or(0) + 1).max(now.0 as u64)));
        let number = self.epochs.fresh(next).await?;
        self.confirm(slot, tenure).await.map(|()| Epoch { number, view })
    }

    /// Has the other gateways look for changed topics.
    pub fn announce(&self) {
        if let Some(shared) = &self.shared {
            shared.news.fetch_add(1, Ordering::SeqCst);
            shared.wants_round.notify_one();
        }
    }

    /// Why clients cannot be served now.
    pub fn obstacle(&self) -> Option<String> {
        let trouble = self.shared.as_ref()?.trouble.get().map(|error| error.to_string());
        trouble.or_else(|| {
            (!self.is_in_touch() || self.node().is_none()).then(|| "the gateway holds no leases now".into())
        })
    }

    /// A gateway that is alone goes on without the state store, since nobody could replace it.
    fn is_in_touch(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| {
            self.view.borrow().members.len() == 1 || Instant::now() < *shared.in_touch_until.lock()
        })
    }

    fn tenure_in(&self, view: &View, slot: Slot) -> Option<Tenure> {
        view.lease(slot).filter(|(id, _)| view.members[id].run == self.me.run).map(|(_, tenure)| tenure)
    }
}

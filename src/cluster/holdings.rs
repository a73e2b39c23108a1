//! What a coordinator holds: it loads a slot's items when it gains the lease, and drops them when it loses it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use tokio::time::sleep;

use super::view::SLOTS;
use super::{Cluster, Slot, Tenure, View};
use crate::error::{Error, Result};
use crate::state::{Expect, Item, Key, Page, State, StateStore, Version};
use crate::tasks::Tasks;
use crate::trouble::Trouble;

const CONCURRENT_LOADS: usize = 32;
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

/// A coordinator of the items in one space of the state store, each of which belongs to the slot of its name.
#[async_trait]
pub trait Tenant: Send + Sync + 'static {
    const SPACE: &'static str;

    fn holdings(&self) -> &Holdings;

    /// Forgets the items that `is_lost` picks by name.
    fn evict(&self, is_lost: &dyn Fn(&str) -> bool);

    async fn restore(self: Arc<Self>, name: String, item: Item, holding: Arc<Holding>) -> Result<()>;
}

pub struct Holdings {
    pub cluster: Arc<Cluster>,
    state: State,
    tasks: Tasks,
    /// By slot, those that have been loaded.
    slots: RwLock<Vec<Option<Arc<Holding>>>>,
}

/// One tenure of one slot.
pub struct Holding {
    /// Nothing that is read or written through it succeeds once the lease has moved.
    pub state: State,
    /// They stop with the tenure.
    pub tasks: Tasks,
    lease: Lease,
}

#[derive(Clone)]
struct Lease {
    cluster: Arc<Cluster>,
    slot: Slot,
    tenure: Tenure,
}

/// Confirms the lease after every call, and makes every write conditional.
///
/// So each version that a write expects was seen under the lease. A write that is on its way when the lease moves may
/// land, but it is never acknowledged, and never replaces anything that the new holder wrote.
struct Fenced {
    state: State,
    lease: Lease,
}

impl Holdings {
    pub fn new(cluster: Arc<Cluster>, state: State, tasks: Tasks) -> Self {
        Self { cluster, state, tasks, slots: RwLock::new(vec![None; SLOTS]) }
    }

    /// Loads what `tenant` holds now, and from then on follows the leases.
    pub async fn start<T: Tenant>(tenant: &Arc<T>) -> Result<()> {
        let (tenant, holdings) = (tenant.clone(), tenant.holdings());
        match Self::follow(&tenant).await {
            Ok(()) | Err(Error::Elsewhere) => {}
            Err(error) => return Err(error),
        }
        holdings.tasks.spawn(async move {
            let (cluster, trouble) = (&tenant.holdings().cluster, Trouble::default());
            loop {
                let view = cluster.view().number;
                match Self::follow(&tenant).await {
                    Ok(()) => cluster.await_view_after(view).await,
                    Err(Error::Elsewhere) => {}
                    Err(error) => {
                        trouble.report(&format!("taking over {}", T::SPACE), &error);
                        sleep(RETRY_INTERVAL).await;
                    }
                }
            }
        });
        Ok(())
    }

    /// Refuses unless this gateway coordinates the name, and has loaded it.
    pub fn of(&self, name: &str) -> Result<Arc<Holding>> {
        let slot = Slot::of(name);
        let tenure = self.cluster.serving(slot).ok_or(Error::Elsewhere)?;
        self.slots.read()[slot.0].clone().filter(|holding| holding.lease.tenure == tenure).ok_or_else(loading)
    }

    /// Refuses unless all that this gateway holds has been loaded.
    pub fn check_loaded(&self) -> Result<()> {
        self.changed().is_empty().then_some(()).ok_or_else(loading)
    }

    fn changed(&self) -> BTreeMap<Slot, Option<Tenure>> {
        let slots = self.slots.read();
        let tenures = Slot::all().map(|slot| (slot, self.cluster.tenure(slot)));
        tenures.filter(|(slot, tenure)| slots[slot.0].as_ref().map(|held| held.lease.tenure) != *tenure).collect()
    }

    async fn follow<T: Tenant>(tenant: &Arc<T>) -> Result<()> {
        let this = tenant.holdings();
        let changed = this.changed();
        for slot in changed.keys() {
            this.slots.write()[slot.0].take().inspect(|lost| lost.tasks.stop());
        }
        tenant.evict(&|name| changed.contains_key(&Slot::of(name)));
        let gained: BTreeMap<Slot, Arc<Holding>> =
            changed.into_iter().filter_map(|(slot, tenure)| Some((slot, this.hold(slot, tenure?)))).collect();
        if gained.is_empty() {
            return Ok(());
        }
        let load = async {
            let items = this.state.list_all(T::SPACE).await?;
            this.cluster.read_view().await?;
            gained.values().try_for_each(|holding| holding.view().map(drop))?;
            let restore = |(name, item): (String, Item)| {
                let holding = gained.get(&Slot::of(&name))?.clone();
                Some(tenant.clone().restore(name, item, holding))
            };
            let restores: Vec<_> = items.into_iter().filter_map(restore).collect();
            stream::iter(restores).buffer_unordered(CONCURRENT_LOADS).try_collect::<()>().await
        };
        if let Err(error) = load.await {
            gained.values().for_each(|holding| holding.tasks.stop());
            tenant.evict(&|name| gained.contains_key(&Slot::of(name)));
            return Err(error);
        }
        gained.into_iter().for_each(|(slot, holding)| this.slots.write()[slot.0] = Some(holding));
        Ok(())
    }

    fn hold(&self, slot: Slot, tenure: Tenure) -> Arc<Holding> {
        let (lease, state) = (Lease { cluster: self.cluster.clone(), slot, tenure }, self.state.clone());
        let state =
            if self.cluster.is_shared() { State::new(Arc::new(Fenced { state, lease: lease.clone() })) } else { state };
        Arc::new(Holding { state, tasks: self.tasks.child(), lease })
    }
}

impl Holding {
    /// The current view, if the lease still holds in it.
    pub fn view(&self) -> Result<Arc<View>> {
        self.lease.view()
    }

    /// Succeeds only if the lease was still held at some moment after the call.
    pub async fn confirm(&self) -> Result<()> {
        self.lease.confirm().await
    }
}

impl Lease {
    fn view(&self) -> Result<Arc<View>> {
        Some(self.cluster.view())
            .filter(|view| self.cluster.tenure_in(view, self.slot) == Some(self.tenure))
            .ok_or(Error::Elsewhere)
    }

    async fn confirm(&self) -> Result<()> {
        self.cluster.confirm(self.slot, self.tenure).await
    }
}

impl Fenced {
    async fn confirmed<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.lease.view()?;
        let outcome = call.await;
        self.lease.confirm().await.and(outcome)
    }

    async fn conditional(&self, key: &Key, expect: Expect) -> Result<Expect> {
        match expect {
            Expect::Anything => Ok(self.get(key).await?.map(|item| item.version).into()),
            expect => Ok(expect),
        }
    }
}

#[async_trait]
impl StateStore for Fenced {
    async fn get(&self, key: &Key) -> Result<Option<Item>> {
        self.confirmed(self.state.get(key)).await
    }

    async fn put(&self, key: &Key, value: Bytes, expect: Expect) -> Result<Version> {
        self.confirmed(self.state.put(key, value, self.conditional(key, expect).await?)).await
    }

    async fn delete(&self, key: &Key, expect: Expect) -> Result<()> {
        self.confirmed(self.state.delete(key, self.conditional(key, expect).await?)).await
    }

    async fn list(&self, space: &str, page: Page<'_>) -> Result<Vec<(String, Item)>> {
        self.confirmed(self.state.list(space, page)).await
    }
}

fn loading() -> Error {
    Error::Unavailable("the coordinator is loading its state".into())
}

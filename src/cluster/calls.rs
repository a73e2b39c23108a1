//! Calls from one gateway to another, or to itself.
//!
//! A call is carried out only if both ends have the same view. So one that has lost a lease, and does not know it
//! yet, cannot act through a gateway that does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Cluster, Member, NodeId, View};
use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(20);

pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Envelope {
    view: Option<u64>,
    name: String,
    body: Bytes,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// Has `to` run [`Cluster::receive`].
    async fn send(&self, to: &Member, envelope: Envelope) -> Result<Bytes>;
}

pub(super) type Handler = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

impl Envelope {
    pub(super) fn new<C: Call>(view: Option<u64>, call: &C) -> Self {
        Self { view, name: C::NAME.into(), body: encode(call) }
    }
}

impl Cluster {
    /// Has `handle` answer each call of its kind, for as long as `owner` lives.
    pub fn answer<T: Send + Sync + 'static, C: Call, F: Future<Output = C::Reply> + Send + 'static>(
        &self,
        owner: &Arc<T>,
        handle: impl Fn(Arc<T>, C) -> F + Send + Sync + 'static,
    ) {
        let owner = Arc::downgrade(owner);
        let handler = move |body: Bytes| {
            let reply = decode(&body).and_then(|call| Ok(handle(owner.upgrade().ok_or_else(not_ready)?, call)));
            async { Ok(encode(&reply?.await)) }.boxed()
        };
        self.handlers.write().insert(C::NAME, Arc::new(handler));
    }

    /// `view` is the one that the caller acts on. After an error the outcome is unknown.
    pub async fn call<C: Call>(&self, view: &View, node: NodeId, call: &C) -> Result<C::Reply> {
        let (member, envelope) =
            (view.members.get(&node).ok_or(Error::Elsewhere)?, Envelope::new(Some(view.number), call));
        if member.run == self.me.run {
            return decode(&self.receive(envelope).await?);
        }
        tokio::select! {
            biased;
            reply = self.shared().transport.send(member, envelope) => decode(&reply?),
            () = self.await_view_after(view.number) => Err(changing()),
            () = sleep(PATIENCE) => Err(Error::TimedOut(format!("gateway {node} does not answer"))),
        }
    }

    /// Asks every gateway, this one included.
    pub async fn call_all<C: Call + Sync>(&self, call: &C) -> Result<Vec<C::Reply>> {
        let view = self.view();
        try_join_all(view.members.keys().map(|&node| self.call(&view, node, call))).await
    }

    pub async fn receive(&self, Envelope { view, name, body }: Envelope) -> Result<Bytes> {
        if view > Some(self.view().number) {
            self.read_view().await?;
        }
        if view.is_some_and(|view| view != self.view().number) {
            return Err(changing());
        }
        let handler = self.handlers.read().get(name.as_str()).cloned().ok_or_else(not_ready)?;
        handler(body).await
    }
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    rmp_serde::to_vec(value).expect("calls always serialise into memory").into()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| Error::Unavailable(format!("another gateway cannot be understood: {error}")))
}

fn changing() -> Error {
    Error::Unavailable("the gateways are sharing out their leases".into())
}

fn not_ready() -> Error {
    Error::Unavailable("a gateway is starting or stopping".into())
}

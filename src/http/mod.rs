//! The HTTP port: health, metrics, the status page, the rehearsal's controls and checkpoint translation.

pub mod client;
mod exposition;
mod guard;
mod metrics;
pub mod mirror;
mod rehearsal;
mod status;

use std::sync::{Arc, OnceLock};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::access::{Access, Caller, Resource, Right};
use crate::backend::kinesis::KinesisBackend;
use crate::broker::Broker;
use crate::checkpoints::ConsumerKind;
use crate::error::Error;
use crate::handover::{self, GroupAccess};
use crate::lag::{Lag, Reach, Row};
use crate::net::Listener;
use crate::rehearsal::Rehearsal;
use crate::tasks::Tasks;
use crate::topics::Topic;
use crate::{blocking, web};

const MAX_BODY_BYTES: usize = 8 << 20;

/// What the port serves once start-up has finished.
pub struct Site {
    pub lag: Arc<Lag>,
    pub max_series: usize,
    /// None where only lease tables are watched.
    pub broker: Option<Arc<Broker>>,
    pub kafka_address: String,
    pub gateway: Option<Arc<KinesisBackend>>,
    pub rehearsal: Option<Arc<Rehearsal>>,
    /// Snapshots take a thread, so they are made one at a time however many ask.
    pub snapshot_turn: Semaphore,
}

impl Site {
    pub fn new(lag: Arc<Lag>, max_series: usize) -> Self {
        let (broker, kafka_address, gateway, rehearsal) = Default::default();
        Self { lag, max_series, broker, kafka_address, gateway, rehearsal, snapshot_turn: Semaphore::new(1) }
    }

    fn obstacles(&self) -> Vec<String> {
        self.broker.as_ref().map(|broker| broker.obstacles()).unwrap_or_default()
    }

    /// Runs away from the threads that serve producers.
    async fn survey(self: &Arc<Self>, caller: Caller, reach: Reach, work: fn(&Scene) -> Reply) -> Outcome {
        let _turn = self.snapshot_turn.acquire().await;
        let mut scene = Scene { site: self.clone(), caller, rows: self.lag.rows(reach).await? };
        Ok(blocking::run(move || {
            let Scene { caller, rows, .. } = &mut scene;
            rows.retain(|row| {
                caller.may(Right::Describe, Resource::Topic(&row.topic))
                    && (row.kind != ConsumerKind::Group || caller.may(Right::Describe, Resource::Group(&row.consumer)))
            });
            work(&scene)
        })
        .await)
    }
}

/// What one caller may see of the site now.
struct Scene {
    site: Arc<Site>,
    caller: Caller,
    rows: Vec<Row>,
}

impl Scene {
    fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.site.broker.as_ref().map(|broker| broker.topics.catalog.all()).unwrap_or_default();
        topics.retain(|topic| self.caller.may(Right::Describe, Resource::Topic(&topic.name)));
        topics
    }
}

type Reply = Response<Full<Bytes>>;
type Outcome<T = Reply> = Result<T, Refusal>;

struct Refusal(StatusCode, String);

/// The port answers from the first moment, before `site` is filled in.
pub fn serve(listener: Listener, access: Arc<Access>, site: Arc<OnceLock<Arc<Site>>>, tasks: &Tasks) {
    let guard = Arc::new(guard::Guard::new(access.clone(), &listener));
    web::serve((listener, "http"), access, tasks, move |request, caller| {
        let (site, guard) = (site.clone(), guard.clone());
        async move { route(request, caller, &guard, site.get()).await.unwrap_or_else(Refusal::into_reply) }
    });
}

async fn route(
    request: Request<Incoming>,
    mut caller: Caller,
    guard: &guard::Guard,
    site: Option<&Arc<Site>>,
) -> Outcome {
    let (head, body) = request.into_parts();
    let site = || site.ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "starting".into()));
    let admitted = guard.admit(&head, &mut caller);
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => Ok(text(StatusCode::OK, "alive".into())),
        (&Method::GET | &Method::HEAD, "/readyz") => match site()?.obstacles() {
            obstacles if obstacles.is_empty() => Ok(text(StatusCode::OK, "ready".into())),
            // The reasons name topics.
            obstacles if admitted.is_ok() && caller.may(Right::Describe, Resource::Server) => {
                Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n")))
            }
            _ => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "not ready".into())),
        },
        (method, path) => {
            let action = format!("{method} {path}");
            admitted.inspect_err(|Refusal(_, why)| drop(caller.refuse(&action, why.clone())))?;
            answer(site()?, caller, (method, path, &action), body).await
        }
    }
}

async fn answer(
    site: &Arc<Site>,
    caller: Caller,
    (method, path, action): (&Method, &str, &str),
    body: Incoming,
) -> Outcome {
    match (method, path) {
        (&Method::GET, "/metrics") => {
            site.survey(caller, Reach::Own, |scene| {
                reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics::render(scene))
            })
            .await
        }
        (&Method::GET, "/lag.json") => site.survey(caller, Reach::Cluster, |scene| json(&scene.rows)).await,
        (&Method::GET, "/status.json") => site.survey(caller, Reach::Cluster, |scene| json(&status::data(scene))).await,
        (&Method::GET | &Method::PUT, "/rehearsal/faults" | "/rehearsal/clock") => {
            let is_change = method == Method::PUT;
            caller.require(action, if is_change { Right::Admin } else { Right::Describe }, Resource::Server)?;
            let outcome = match (path == "/rehearsal/faults", is_change) {
                (true, false) => return rehearsal::faults(site, None),
                (false, false) => return rehearsal::clock(site, None).await,
                (true, true) => rehearsal::faults(site, Some(read(body).await?)),
                (false, true) => rehearsal::clock(site, Some(read(body).await?)).await,
            };
            caller.changed(action, Resource::Server, outcome.as_ref().err().map(|Refusal(_, why)| &**why));
            outcome
        }
        (&Method::PUT, "/checkpoints") => checkpoints(site, &caller, action, read(body).await?).await,
        _ => (status::file(path).filter(|_| method == Method::GET))
            .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "nothing is served here for this method".into())),
    }
}

async fn checkpoints(site: &Site, caller: &Caller, action: &str, request: handover::Request) -> Outcome {
    let (id, is_change) =
        (request.group.clone(), matches!(request.action, handover::Action::Import { is_dry_run: false, .. }));
    for resource in [Resource::Topic(&request.topic), Resource::Group(&id)] {
        caller.require(action, if is_change { Right::Read } else { Right::Describe }, resource)?;
    }
    let (gateway, broker) = site
        .gateway
        .as_ref()
        .zip(site.broker.as_ref())
        .ok_or_else(|| Error::Refused("checkpoints need the Kinesis backend".into()))?;
    broker.groups.check_coordinator(&id).map_err(|error| Error::Refused(error.to_string()))?;
    let (topic, group) = (gateway.topic(&request.topic)?, GroupAccess::Running(&broker.groups));
    let outcome = handover::carry_out(request, topic, group, &broker.clock).await;
    if is_change {
        caller.changed(action, Resource::Group(&id), outcome.as_ref().err().map(Error::to_string).as_deref());
    }
    Ok(json(&outcome?))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Outcome<T> {
    let bad = |why: String| Refusal(StatusCode::BAD_REQUEST, why);
    let (body, _share) = web::read_body(body, MAX_BODY_BYTES).await.map_err(|error| bad(error.to_string()))?;
    serde_json::from_slice(&body).map_err(|error| bad(error.to_string()))
}

impl Refusal {
    fn into_reply(self) -> Reply {
        let mut reply = text(self.0, self.1);
        if self.0 == StatusCode::UNAUTHORIZED {
            reply
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"shardgate\", charset=\"UTF-8\""));
        }
        reply
    }
}

fn text(status: StatusCode, line: String) -> Reply {
    reply(status, "text/plain; charset=utf-8", line + "\n")
}

fn json(value: &impl Serialize) -> Reply {
    reply(StatusCode::OK, "application/json", serde_json::to_string(value).expect("replies have string keys") + "\n")
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::InvalidSetting(_) => StatusCode::BAD_REQUEST,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::Denied(_) => StatusCode::FORBIDDEN,
            error if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

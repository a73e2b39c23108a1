//! The HTTP port: health, metrics, the status page, the rehearsal's controls and checkpoint translation.
//!
//! Whatever changes something is a PUT, which a web page cannot send to another origin without asking first.

pub mod client;
mod exposition;
mod metrics;
mod rehearsal;
mod status;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::backend::kinesis::KinesisBackend;
use crate::blocking;
use crate::broker::Broker;
use crate::error::Error;
use crate::handover::{self, GroupAccess};
use crate::lag::Lag;
use crate::net::Listener;
use crate::rehearsal::Rehearsal;
use crate::tasks::Tasks;

const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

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
        self.broker.as_ref().map(|broker| broker.topics.backend.obstacles()).unwrap_or_default()
    }

    /// Runs away from the threads that serve producers.
    async fn survey(self: &Arc<Self>, work: fn(&Self) -> Reply) -> Outcome {
        let (_turn, site) = (self.snapshot_turn.acquire().await, self.clone());
        Ok(blocking::run(move || work(&site)).await)
    }
}

type Reply = Response<Full<Bytes>>;
type Outcome<T = Reply> = Result<T, Refusal>;

struct Refusal(StatusCode, String);

/// The port answers from the first moment, before `site` is filled in.
pub fn serve(listener: Listener, site: Arc<OnceLock<Arc<Site>>>, tasks: &Tasks) {
    listener.accept(tasks, move |stream, _| {
        let site = site.clone();
        let service = service_fn(move |request| {
            let site = site.clone();
            async move {
                Ok::<_, Infallible>(
                    route(request, site.get()).await.unwrap_or_else(|Refusal(status, why)| text(status, why)),
                )
            }
        });
        async {
            // With a timer, hyper closes a connection that does not finish its request head.
            let _ =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
        }
    });
}

async fn route(request: Request<Incoming>, site: Option<&Arc<Site>>) -> Outcome {
    let (head, body) = request.into_parts();
    let site = || site.ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "starting".into()));
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => Ok(text(StatusCode::OK, "alive".into())),
        (&Method::GET | &Method::HEAD, "/readyz") => match site()?.obstacles() {
            obstacles if obstacles.is_empty() => Ok(text(StatusCode::OK, "ready".into())),
            obstacles => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n"))),
        },
        (&Method::GET, "/metrics") => {
            site()?.survey(|site| reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics::render(site))).await
        }
        (&Method::GET, "/lag.json") => site()?.survey(|site| json(&site.lag.snapshot())).await,
        (&Method::GET, "/status.json") => site()?.survey(|site| json(&status::data(site))).await,
        (&Method::GET, "/rehearsal/faults") => rehearsal::faults(site()?, None),
        (&Method::PUT, "/rehearsal/faults") => rehearsal::faults(site()?, Some(read(body).await?)),
        (&Method::GET, "/rehearsal/clock") => rehearsal::clock(site()?, None).await,
        (&Method::PUT, "/rehearsal/clock") => rehearsal::clock(site()?, Some(read(body).await?)).await,
        (&Method::PUT, "/checkpoints") => checkpoints(site()?, read(body).await?).await,
        (method, path) => (status::file(path).filter(|_| method == Method::GET))
            .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "nothing is served here for this method".into())),
    }
}

async fn checkpoints(site: &Site, request: handover::Request) -> Outcome {
    let (gateway, broker) = site
        .gateway
        .as_ref()
        .zip(site.broker.as_ref())
        .ok_or_else(|| Error::Refused("checkpoints need the Kinesis backend".into()))?;
    let (topic, group) = (gateway.topic(&request.topic)?, GroupAccess::Running(&broker.groups));
    Ok(json(&handover::carry_out(request, topic, group, &broker.clock).await?))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Outcome<T> {
    let bad = |why: String| Refusal(StatusCode::BAD_REQUEST, why);
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let body = body.map_err(|error| bad(error.to_string()))?.map_err(|error| bad(error.to_string()))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| bad(error.to_string()))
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
        let status = match error {
            Error::InvalidSetting(_) => StatusCode::BAD_REQUEST,
            Error::Refused(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

//! The HTTP port: health, readiness, the rehearsal's controls and checkpoint translation.
//!
//! Whatever changes something is a PUT, which a web page cannot send to another origin without asking first.

pub mod client;
mod rehearsal;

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

use crate::backend::kinesis::KinesisBackend;
use crate::broker::Broker;
use crate::error::Error;
use crate::handover::{self, GroupAccess};
use crate::net::Listener;
use crate::rehearsal::Rehearsal;
use crate::tasks::Tasks;

const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// What the port serves once start-up has finished.
pub struct Site {
    pub broker: Arc<Broker>,
    pub gateway: Option<Arc<KinesisBackend>>,
    pub rehearsal: Option<Arc<Rehearsal>>,
}

type Reply = Response<Full<Bytes>>;
type Outcome<T = Reply> = Result<T, Refusal>;

struct Refusal(StatusCode, String);

/// The port answers from the first moment, before `site` is filled in.
pub fn serve(listener: Listener, site: Arc<OnceLock<Site>>, tasks: &Tasks) {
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

async fn route(request: Request<Incoming>, site: Option<&Site>) -> Outcome {
    let (head, body) = request.into_parts();
    let site = || site.ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "starting".into()));
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => Ok(text(StatusCode::OK, "alive".into())),
        (&Method::GET | &Method::HEAD, "/readyz") => match site()?.broker.topics.backend.obstacles() {
            obstacles if obstacles.is_empty() => Ok(text(StatusCode::OK, "ready".into())),
            obstacles => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n"))),
        },
        (&Method::GET, "/rehearsal/faults") => rehearsal::faults(site()?, None),
        (&Method::PUT, "/rehearsal/faults") => rehearsal::faults(site()?, Some(read(body).await?)),
        (&Method::GET, "/rehearsal/clock") => rehearsal::clock(site()?, None).await,
        (&Method::PUT, "/rehearsal/clock") => rehearsal::clock(site()?, Some(read(body).await?)).await,
        (&Method::PUT, "/checkpoints") => checkpoints(site()?, read(body).await?).await,
        _ => Err(Refusal(StatusCode::NOT_FOUND, "nothing is served here for this method".into())),
    }
}

async fn checkpoints(site: &Site, request: handover::Request) -> Outcome {
    let gateway = site.gateway.as_ref().ok_or_else(|| Error::Refused("checkpoints need the Kinesis backend".into()))?;
    let (topic, group) = (gateway.topic(&request.topic)?, GroupAccess::Running(&site.broker.groups));
    Ok(json(&handover::carry_out(request, topic, group, &site.broker.clock).await?))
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

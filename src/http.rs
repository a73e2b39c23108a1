//! The HTTP port: health and readiness.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

use crate::broker::Broker;
use crate::net::Listener;
use crate::tasks::Tasks;

/// The port answers from the first moment. `broker` is filled in once start-up has finished.
pub fn serve(listener: Listener, broker: Arc<OnceLock<Arc<Broker>>>, tasks: &Tasks) {
    listener.accept(tasks, move |stream, _| {
        let broker = broker.clone();
        let service = service_fn(move |request| {
            let (status, body) = route(request.method(), request.uri().path(), broker.get());
            let mut response = Response::new(Full::new(Bytes::from(body + "\n")));
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            async { Ok::<_, Infallible>(response) }
        });
        async {
            // With a timer, hyper closes a connection that does not finish its request head.
            let _ =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
        }
    });
}

fn route(method: &Method, path: &str, broker: Option<&Arc<Broker>>) -> (StatusCode, String) {
    if method != Method::GET && method != Method::HEAD {
        return (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served".into());
    }
    match path {
        "/healthz" => (StatusCode::OK, "alive".into()),
        "/readyz" => match broker.map_or_else(|| vec!["starting".into()], |broker| broker.topics.backend.obstacles()) {
            obstacles if obstacles.is_empty() => (StatusCode::OK, "ready".into()),
            obstacles => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n")),
        },
        _ => (StatusCode::NOT_FOUND, "not found: try /healthz or /readyz".into()),
    }
}

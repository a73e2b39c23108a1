//! One port for HTTP/1.1 and prior-knowledge HTTP/2, each with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::context::Context;
use super::exception::{Exception, Kind, Outcome};
use super::wire::{Encoding, Reply};
use super::{Service, actions};
use crate::clock::ADVANCE_HEADER;
use crate::net::Listener;

/// Room for the 10 MiB that a request may carry, in base64.
const MAX_BODY_BYTES: usize = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than SDKs keep a connection that they do not use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

const TLS_HANDSHAKE_BYTE: u8 = 0x16;
const TARGET_PREFIX: &str = "Kinesis_20131202.";
const MAX_ACCESS_KEY_BYTES: usize = 128;
const DEFAULT_REGION: &str = "us-east-1";

pub fn serve(listener: Listener, tls: Option<TlsAcceptor>, service: Arc<Service>) {
    listener.accept(&service.tasks.clone(), move |stream, _| connect(stream, tls.clone(), service.clone()));
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, service: Arc<Service>) {
    let mut first = [0];
    if !matches!(timeout(IDLE_TIMEOUT, stream.peek(&mut first)).await, Ok(Ok(1))) {
        return;
    }
    match (first[0] == TLS_HANDSHAKE_BYTE, tls) {
        (false, _) => serve_http(stream, service).await,
        (true, None) => tracing::warn!(
            "a client is trying TLS on the Kinesis port: configure `tls`, or give it an http:// endpoint"
        ),
        (true, Some(tls)) => match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => serve_http(stream, service).await,
            Ok(Err(error)) => tracing::warn!("a TLS handshake on the Kinesis port failed: {error}"),
            Err(_) => {}
        },
    }
}

/// The version is told from the first bytes, because some SDKs speak HTTP/2 over TLS without negotiating it.
async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, service: Arc<Service>) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let handler = service_fn(move |request| handle(service.clone(), request));
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), handler).await {
        tracing::debug!("lost a Kinesis connection: {error}");
    }
}

async fn handle(service: Arc<Service>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    let header = |name| request.headers().get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let encoding = Encoding::of(header(CONTENT_TYPE).unwrap_or_default());
    let (access_key, region) = signer_of(request.headers()).unwrap_or(("anonymous", DEFAULT_REGION));
    let context = Context { region: region.into(), access_key: access_key.into(), service, encoding };
    let mut reply = answer(&context, request).await.unwrap_or_else(|exception| exception.into_reply(encoding));
    let mut id = [0; uuid::fmt::Hyphenated::LENGTH];
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes())
        .into_uuid()
        .hyphenated()
        .encode_lower(&mut id);
    reply.headers_mut().insert("x-amzn-requestid", HeaderValue::from_str(id).expect("hex digits"));
    if context.service.rehearsal.is_some() {
        reply
            .headers_mut()
            .insert(ADVANCE_HEADER, (context.service.broker.clock.advanced_by().as_millis() as u64).into());
    }
    Ok(reply)
}

async fn answer(context: &Context, request: Request<Incoming>) -> Outcome<Reply> {
    let (head, body) = request.into_parts();
    let body = match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        _ => {
            return Err(Exception::invalid(format!(
                "The request body is incomplete, or larger than {MAX_BODY_BYTES} bytes."
            )));
        }
    };
    // A web page cannot set this header without asking first, so it cannot drive the port.
    let target = head.headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    match target.strip_prefix(TARGET_PREFIX).filter(|_| head.method == Method::POST) {
        Some(action) => actions::dispatch(context, action, &body).await,
        None => Err(Exception::new(
            Kind::UnknownOperationException,
            format!("Expected a POST with X-Amz-Target: {TARGET_PREFIX}Action."),
        )),
    }
}

/// The access key and the region that the request was signed for. The signature itself is not checked.
fn signer_of(headers: &HeaderMap) -> Option<(&str, &str)> {
    let (_, credential) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once("Credential=")?;
    let mut scope = credential.split(',').next()?.rsplitn(5, '/');
    let (region, access_key) = (scope.nth(2)?, scope.nth(1)?);
    let is_region = (1..=32).contains(&region.len()) && region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    is_region.then(|| (access_key.get(..MAX_ACCESS_KEY_BYTES).unwrap_or(access_key), region))
}

//! Takes a request from HTTP to its action: who signed it, how it is encoded, and what it asks for.

use std::io;
use std::sync::{Arc, OnceLock};

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, Request};

use super::context::Context;
use super::exception::{Exception, Kind, Outcome};
use super::signature::Signature;
use super::wire::{Encoding, Reply};
use super::{Service, actions};
use crate::access::{Caller, Right};
use crate::clock::ADVANCE_HEADER;
use crate::kinesis::firehose;
use crate::net::Listener;
use crate::web;

/// Room for the 10 MiB that a request may carry, in base64.
const MAX_BODY_BYTES: usize = 16 << 20;
const TARGET_PREFIX: &str = "Kinesis_20131202.";
const MAX_ACCESS_KEY_BYTES: usize = 128;
const DEFAULT_REGION: &str = "us-east-1";

pub fn serve(listener: Listener, service: Arc<Service>) {
    let (access, tasks) = (service.broker.access.clone(), service.tasks.clone());
    web::serve((listener, "kinesis"), access, &tasks, move |request, caller| handle(service.clone(), request, caller));
}

async fn handle(service: Arc<Service>, request: Request<Incoming>, caller: Caller) -> Reply {
    let (head, body) = request.into_parts();
    let encoding =
        Encoding::of(head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default());
    let mut reply = answer(service.clone(), caller, encoding, &head, body)
        .await
        .unwrap_or_else(|exception| exception.into_reply(encoding));
    let mut id = [0; uuid::fmt::Hyphenated::LENGTH];
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes())
        .into_uuid()
        .hyphenated()
        .encode_lower(&mut id);
    reply.headers_mut().insert("x-amzn-requestid", HeaderValue::from_str(id).expect("hex digits"));
    if service.rehearsal.is_some() {
        reply.headers_mut().insert(ADVANCE_HEADER, (service.broker.clock.advanced_by().as_millis() as u64).into());
    }
    reply
}

async fn answer(
    service: Arc<Service>,
    mut caller: Caller,
    encoding: Encoding,
    head: &Parts,
    body: Incoming,
) -> Outcome<Reply> {
    let target = head.headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    let (signature, has_users) = (Signature::of(&head.headers), service.broker.access.has_users());
    // Every browser sends it with a POST, and no SDK does. A page has no password, so only an open port is at risk.
    if head.headers.contains_key(ORIGIN) && (!has_users || signature.is_none()) {
        return Err(caller.refuse(target, "a web page may not use this port".into()).into());
    }
    if signature.is_none() && !caller.is_known() {
        let why = caller.refuse(target, "the request is not signed".into());
        return Err(Exception::new(Kind::MissingAuthenticationTokenException, why.to_string()));
    }
    let (body, _share) = web::read_body(body, MAX_BODY_BYTES).await.map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory | io::ErrorKind::TimedOut => {
            Exception::limit("The request was too slow while many were under way.")
        }
        _ => Exception::invalid(format!("The request body is incomplete, or larger than {MAX_BODY_BYTES} bytes.")),
    })?;
    if let Some(signature) = signature.as_ref().filter(|_| has_users) {
        signature
            .verify(head, &body, &mut caller)
            .map_err(|error| Exception::new(Kind::InvalidSignatureException, error.to_string()))?;
    }
    let (access_key, region) =
        signature.map_or((caller.name(), DEFAULT_REGION), |signature| (signature.access_key, signature.region));
    let (access_key, region) = (access_key.get(..MAX_ACCESS_KEY_BYTES).unwrap_or(access_key).into(), region.into());
    let context =
        Context { region, access_key, service, encoding, caller, need: ("", Right::Admin), subject: OnceLock::new() };
    if let Some(action) = target.strip_prefix(firehose::TARGET_PREFIX).filter(|_| head.method == Method::POST) {
        return firehose::dispatch(context, action, &body).await;
    }
    match target.strip_prefix(TARGET_PREFIX).filter(|_| head.method == Method::POST) {
        Some(action) => actions::dispatch(context, action, &body).await,
        None => Err(Exception::new(
            Kind::UnknownOperationException,
            format!("Expected a POST with X-Amz-Target: {TARGET_PREFIX}Action."),
        )),
    }
}

//! How the command line talks to a running gateway.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dial::{Dial, Dialer};
use crate::error::{Error, Result};
use crate::net::HostPort;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub async fn call<T: DeserializeOwned>(
    dialer: &Dialer,
    address: &HostPort,
    method: Method,
    path: &str,
    body: &impl Serialize,
) -> Result<T> {
    let exchange = async {
        let mut request = Request::builder().method(method).uri(path).header(HOST, address.to_string());
        if let Some(user) = dialer.user() {
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", user.name, user.password.expose()))),
            );
        }
        let request = request.body(Full::new(Bytes::from(serde_json::to_vec(body)?)))?;
        let stream = dialer.connect(address).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok::<_, Failure>(match head.status.is_success() {
            true => Ok(serde_json::from_slice(&body)?),
            false => Err(Error::Refused(String::from_utf8_lossy(&body).trim().into())),
        })
    };
    exchange.await.map_err(|error| Error::Failed(format!("cannot talk to shardgate at {address}: {error}")))?
}

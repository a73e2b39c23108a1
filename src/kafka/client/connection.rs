//! One connection to a broker: versions, logging in, and requests in order.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{ClientError, Result};
use crate::access::scram::{Attempt, Mechanism};
use crate::dial::{Dial, Duplex, User};
use crate::kafka::wire::text;
use crate::net::HostPort;

/// Above the largest batch that a broker will take, with the rest of a fetch.
const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct Connection {
    stream: Box<dyn Duplex>,
    pub(super) address: HostPort,
    patience: Duration,
    versions: HashMap<i16, RangeInclusive<i16>>,
    /// The versions of the requests that have not been answered.
    awaited: VecDeque<i16>,
}

impl Connection {
    pub(super) async fn open(dialer: &dyn Dial, address: HostPort, patience: Duration) -> Result<Self> {
        let stream = dialer
            .connect(&address)
            .await
            .map_err(|error| ClientError::Lost(format!("cannot connect to {address}: {error}")))?;
        let versions = HashMap::from([(ApiVersionsRequest::KEY, 0..=0)]);
        let mut this = Self { stream, address, patience, versions, awaited: VecDeque::new() };
        let offered = this.call(&ApiVersionsRequest::default(), 0).await?.api_keys;
        this.versions = offered.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        if let Some(user) = dialer.user() {
            this.log_in(user).await?;
        }
        Ok(this)
    }

    pub async fn call<R: Request>(&mut self, request: &R, max_version: i16) -> Result<R::Response> {
        self.send(request, max_version).await?;
        self.receive::<R>().await
    }

    pub async fn send<R: Request>(&mut self, request: &R, max_version: i16) -> Result<()> {
        let offered = self.versions.get(&R::KEY);
        let version = offered
            .map(|range| max_version.min(*range.end()))
            .filter(|v| offered.is_some_and(|range| range.contains(v)) && *v >= R::VERSIONS.min);
        let unsupported = |detail: String| self.refusal(Code::UnsupportedVersion, detail);
        let version = version.ok_or_else(|| unsupported(format!("{:?}", ApiKey::try_from(R::KEY).ok())))?;
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut frame = Vec::with_capacity(64 + request.compute_size(version).unwrap_or(0));
        frame.put_u32(0);
        let encoded = header.with_client_id(Some(text("shardgate"))).encode(&mut frame, R::header_version(version));
        encoded
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|error| self.refusal(Code::UnsupportedVersion, error.to_string()))?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        let write = async {
            self.stream.write_all(&frame).await?;
            self.stream.flush().await
        };
        let written = timeout(self.patience, write).await;

        self.awaited.push_back(version);
        written.map_err(io::Error::from).flatten().map_err(|error| self.lost(error))
    }

    /// The reply to the oldest request that has none, which must be an `R`.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Response> {
        let version = self.awaited.pop_front().expect("a request has been sent");
        let read = async {
            let length = self.stream.read_u32().await? as usize;
            if length > MAX_REPLY_BYTES {
                return Err(io::Error::other("its reply is not Kafka's"));
            }
            let mut frame = BytesMut::with_capacity(length).limit(length);
            while frame.has_remaining_mut() {
                if self.stream.read_buf(&mut frame).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            let mut frame = frame.into_inner().freeze();
            let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
            header.and_then(|_| R::Response::decode(&mut frame, version)).map_err(io::Error::other)
        };
        timeout(self.patience, read).await.map_err(io::Error::from).flatten().map_err(|error| self.lost(error))
    }

    async fn log_in(&mut self, User { name, password, mechanism }: &User) -> Result<()> {
        let chosen =
            self.call(&SaslHandshakeRequest::default().with_mechanism(text(<&str>::from(*mechanism))), 1).await?;
        if let Some(code) = Code::try_from_code(chosen.error_code) {
            return Err(self.refusal(code, format!("it offers the mechanisms {:?}", chosen.mechanisms)));
        }
        if *mechanism == Mechanism::Plain {
            return self.authenticate(format!("\0{name}\0{}", password.expose())).await.map(drop);
        }
        let attempt = Attempt::new(*mechanism, name);
        let (last, expected) = attempt
            .respond(&self.authenticate(attempt.first_message()).await?, password)
            .ok_or_else(|| self.impostor())?;
        (self.authenticate(last).await? == expected).then_some(()).ok_or_else(|| self.impostor())
    }

    async fn authenticate(&mut self, message: String) -> Result<Bytes> {
        let reply = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), 2).await?;
        let detail = reply.error_message.as_deref().unwrap_or_default().into();
        Code::try_from_code(reply.error_code).map_or(Ok(reply.auth_bytes), |code| Err(self.refusal(code, detail)))
    }

    fn impostor(&self) -> ClientError {
        self.refusal(Code::SaslAuthenticationFailed, "it did not prove that it knows the password".into())
    }

    fn refusal(&self, code: Code, detail: String) -> ClientError {
        ClientError::Refused { code, subject: self.address.to_string(), detail }
    }

    fn lost(&self, error: io::Error) -> ClientError {
        let hint = if error.kind() == io::ErrorKind::UnexpectedEof { " (does it want TLS or a password?)" } else { "" };
        ClientError::Lost(format!("lost the connection to {}: {error}{hint}", self.address))
    }
}

//! Carries calls between gateways: HTTP/2 over mutual TLS, with a certificate that the state store keeps.
//!
//! So whoever may read the state table is a member, and there is nothing to set up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use dashmap::DashMap;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::calls::{decode, encode};
use super::{Cluster, Envelope, Member, Transport};
use crate::error::{Error, Result};
use crate::net::{HostPort, Listener};
use crate::state::{Key, State};
use crate::tasks::Tasks;

const NAME: &str = "gateway.shardgate.internal";
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const MAX_BODY_BYTES: usize = 64 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Line = Arc<tokio::sync::Mutex<Option<SendRequest<Full<Bytes>>>>>;

pub struct Network {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    /// By run.
    lines: DashMap<u64, Line>,
    tasks: Tasks,
}

impl Network {
    pub async fn open(state: &State, tasks: Tasks) -> Result<Arc<Self>> {
        let failed = |error: Failure| Error::Failed(format!("the gateways' certificate is unusable: {error}"));
        let made = rcgen::generate_simple_self_signed([NAME.into()]).map_err(|error| failed(error.into()))?;
        let made = (Bytes::from(made.cert.der().to_vec()), Bytes::from(made.signing_key.serialize_der()));
        let (certificate, key) = state.save_once(&Key::new("cluster", "certificate"), made).await?;
        let (connector, acceptor) = both_ends(certificate.to_vec().into(), &key).map_err(failed)?;
        Ok(Arc::new(Self { connector, acceptor, lines: DashMap::new(), tasks }))
    }

    pub fn serve(&self, listener: Listener, cluster: Arc<Cluster>) {
        let acceptor = self.acceptor.clone();
        listener.accept(&self.tasks, move |stream, _| {
            let (acceptor, cluster) = (acceptor.clone(), cluster.clone());
            async move {
                let Ok(Ok(stream)) = timeout(CONNECT_PATIENCE, acceptor.accept(stream)).await else { return };
                let service = service_fn(move |request| answer(cluster.clone(), request));
                let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                let _ = builder.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), service).await;
            }
        });
    }

    async fn exchange(&self, to: &Member, envelope: &Envelope) -> Result<Bytes, Failure> {
        let line = self.lines.entry(to.run).or_default().clone();
        let mut sender = match &mut *line.lock().await {
            Some(sender) if !sender.is_closed() => sender.clone(),
            line => line.insert(timeout(CONNECT_PATIENCE, self.connect(&to.peer)).await??).clone(),
        };
        let request = Request::put(format!("https://{NAME}/")).body(Full::new(encode(envelope)))?;
        Ok(Limited::new(sender.send_request(request).await?.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes())
    }

    async fn connect(&self, address: &HostPort) -> Result<SendRequest<Full<Bytes>>, Failure> {
        self.lines.retain(|_, line| line.try_lock().map_or(true, |line| line.as_ref().is_some_and(|s| !s.is_closed())));
        let stream = self.connector.connect(ServerName::try_from(NAME)?, address.connect().await?).await?;
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(CONNECT_PATIENCE).keep_alive_timeout(CONNECT_PATIENCE * 2);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        self.tasks.spawn(connection.map(drop));
        Ok(sender)
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, to: &Member, envelope: Envelope) -> Result<Bytes> {
        let lost = |error| Error::TimedOut(format!("cannot reach the gateway at {}: {error}", to.peer));
        decode(&self.exchange(to, &envelope).await.map_err(lost)?)?
    }
}

async fn answer(cluster: Arc<Cluster>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Failure> {
    let envelope = decode(&Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes())?;
    Ok(Response::new(Full::new(encode(&cluster.receive(envelope).await))))
}

fn both_ends(certificate: CertificateDer<'static>, key: &[u8]) -> Result<(TlsConnector, TlsAcceptor), Failure> {
    let (mut roots, key) = (RootCertStore::empty(), PrivateKeyDer::try_from(key.to_vec())?);
    roots.add(certificate.clone())?;
    let (roots, provider) = (Arc::new(roots), crate::tls::provider());
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots.clone())
        .with_client_auth_cert(vec![certificate.clone()], key.clone_key())?;
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots, provider).build()?)
        .with_single_cert(vec![certificate], key)?;
    Ok((Arc::new(client).into(), Arc::new(server).into()))
}

//! How shardgate's own commands reach a server: with TLS or without, and as whom.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::access::scram::Mechanism;
use crate::error::{Error, Result};
use crate::net::HostPort;
use crate::secret::{Secret, SecretSource};
use crate::tls;
use crate::tls::KeyPair;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LoginConfig {
    pub tls: Option<ClientTls>,
    pub user: Option<(String, SecretSource)>,
    pub mechanism: Option<Mechanism>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// By default, the system's authorities.
    pub ca: Option<PathBuf>,
    pub identity: Option<KeyPair>,
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

#[async_trait]
pub trait Dial: Send + Sync {
    async fn connect(&self, address: &HostPort) -> io::Result<Box<dyn Duplex>>;

    fn user(&self) -> Option<&User> {
        None
    }
}

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub password: Secret,
    pub mechanism: Mechanism,
}

#[derive(Clone, Default)]
pub struct Dialer {
    tls: Option<TlsConnector>,
    user: Option<User>,
}

impl Dialer {
    pub fn new(config: &LoginConfig) -> Result<Self> {
        let mechanism = config.mechanism.unwrap_or(Mechanism::ScramSha512);
        let user = |(name, source): &(String, SecretSource)| {
            source.read().map(|password| User { name: name.clone(), password, mechanism })
        };
        Ok(Self {
            tls: config.tls.as_ref().map(connector).transpose()?,
            user: config.user.as_ref().map(user).transpose()?,
        })
    }
}

#[async_trait]
impl Dial for Dialer {
    async fn connect(&self, address: &HostPort) -> io::Result<Box<dyn Duplex>> {
        let connect = async {
            let stream = address.connect().await?;
            let Some(tls) = &self.tls else { return Ok(Box::new(stream) as Box<dyn Duplex>) };
            let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
            Ok(Box::new(tls.connect(name, stream).await?) as _)
        };
        timeout(CONNECT_PATIENCE, connect).await?
    }

    fn user(&self) -> Option<&User> {
        self.user.as_ref()
    }
}

fn connector(config: &ClientTls) -> Result<TlsConnector> {
    let system_roots = || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Ok(roots)
    };
    let (roots, identity) = (
        config.ca.as_deref().map_or_else(system_roots, tls::roots)?,
        config.identity.as_ref().map(KeyPair::read).transpose()?,
    );
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let built = builder.map(|builder| builder.with_root_certificates(roots)).and_then(|builder| match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key),
        None => Ok(builder.with_no_client_auth()),
    });
    Ok(Arc::new(
        built.map_err(|error| Error::InvalidSetting(format!("the client's certificate is unusable: {error}")))?,
    )
    .into())
}

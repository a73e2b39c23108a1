//! The certificate that every port presents, and the authority whose certificates name users.

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::error::{AtPath, Error, Result};

const SELF_SIGNED_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "shardgate"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsConfig {
    /// Without one, a certificate is made once and kept in the data folder, so that clients can be told to trust it.
    pub identity: Option<KeyPair>,
    pub client_ca: Option<PathBuf>,
    /// By default, if there are users.
    pub is_required: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl KeyPair {
    pub fn read(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        Ok((
            certificates(&self.certificate)?,
            PrivateKeyDer::from_pem_file(&self.key).map_err(|error| unusable(&self.key, error))?,
        ))
    }
}

impl TlsConfig {
    pub fn acceptor(&self, own_folder: &Path) -> Result<TlsAcceptor> {
        let identity = self.identity.clone().map_or_else(|| self_signed(own_folder), Ok)?;
        let (chain, key) = identity.read()?;
        let verifier = match &self.client_ca {
            // A client may still choose a password instead.
            Some(path) => (WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider())
                .allow_unauthenticated()
                .build())
            .map_err(|error| unusable(path, error))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config =
            builder.and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let mut config = config.map_err(|error| unusable(&identity.certificate, error))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }

    /// What the files hold now, to tell when they have been renewed.
    pub fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let files = self.identity.iter().flat_map(|pair| [&pair.certificate, &pair.key]).chain(&self.client_ca);
        files.map(|file| fs::read(file).ok()).collect()
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

pub fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|error| unusable(path, error))?;
    Ok(roots)
}

pub fn common_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))?;
    Some(found).filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, "it holds no certificate in PEM"))
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::InvalidSetting(format!("{}: {cause}", path.display()))
}

fn self_signed(folder: &Path) -> Result<KeyPair> {
    let (certificate, key) = (folder.join("certificate.pem"), folder.join("key.pem"));
    if !certificate.exists() {
        let made = rcgen::generate_simple_self_signed(SELF_SIGNED_NAMES.map(String::from));
        let made = made.map_err(|error| Error::Failed(format!("cannot make a certificate: {error}")))?;
        fs::create_dir_all(folder).at(folder)?;
        // A temporary file can be read by its owner alone, as a key should be.
        let mut file = NamedTempFile::new_in(folder).at(folder)?;
        file.write_all(made.signing_key.serialize_pem().as_bytes()).at(&key)?;
        file.persist(&key).map_err(|error| error.error).at(&key)?;
        fs::write(&certificate, made.cert.pem()).at(&certificate)?;
    }
    tracing::info!("the ports' certificate is {}", certificate.display());
    Ok(KeyPair { certificate, key })
}

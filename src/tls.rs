//! The certificate that the Kinesis port presents.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::{AtPath, Error, Result};

const SELF_SIGNED_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "shardgate"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TlsConfig {
    /// Made once and kept in the data folder, so that clients can be told to trust it.
    SelfSigned,
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
}

pub fn acceptor(config: &TlsConfig, own_folder: &Path) -> Result<TlsAcceptor> {
    let (certificate, key) = match config {
        TlsConfig::Files { certificate, key } => (certificate.clone(), key.clone()),
        TlsConfig::SelfSigned => self_signed(own_folder)?,
    };
    let unusable =
        |path: &Path, error: &dyn ToString| Error::InvalidSetting(format!("{}: {}", path.display(), error.to_string()));
    let chain = CertificateDer::pem_file_iter(&certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(&certificate, &error))?;
    let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unusable(&key, &error))?;
    let builder =
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| unusable(&certificate, &error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn self_signed(folder: &Path) -> Result<(PathBuf, PathBuf)> {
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
    tracing::info!("the Kinesis port's certificate is {}", certificate.display());
    Ok((certificate, key))
}

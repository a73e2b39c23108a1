//! Whole objects in S3 or in a folder.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_kinesis::config::{ProvideCredentials, SharedCredentialsProvider};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{CredentialProvider, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::Mutex;

use crate::aws;
use crate::error::{AtPath, Error, Result};
use crate::types::Timestamp;

const RETRY_PATIENCE: Duration = Duration::from_secs(10);
/// The store numbers the files that it is writing under one name from 1.
const MAX_UNFINISHED: u32 = 4;
/// Credentials are fetched again this long before they expire, and at least this often.
const RENEWAL: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    S3 { bucket: String, prefix: Path },
    Folder(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectsConfig {
    pub location: Location,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    location: Location,
}

/// The SDK's credentials, so that S3 is reached as Kinesis is.
#[derive(Debug)]
struct Credentials {
    provider: SharedCredentialsProvider,
    cached: Mutex<Option<(Arc<AwsCredential>, SystemTime)>>,
}

impl Objects {
    /// A folder is created if it is absent. A bucket must exist, and is tried now.
    pub async fn open(config: &ObjectsConfig, default_region: Option<&str>) -> Result<Self> {
        let location = config.location.clone();
        let store: object_store::Result<Arc<dyn ObjectStore>> = match &location {
            Location::Folder(folder) => {
                std::fs::create_dir_all(folder).at(folder)?;
                LocalFileSystem::new_with_prefix(folder)
                    .map(|store| Arc::new(store.with_fsync(true).with_automatic_cleanup(true)) as _)
            }
            Location::S3 { bucket, prefix } => {
                let aws = aws::load_config(config.region.as_deref().or(default_region)).await?;
                s3(&aws, config.endpoint.clone())
                    .with_bucket_name(bucket)
                    .build()
                    .map(|store| Arc::new(PrefixStore::new(store, prefix.clone())) as _)
            }
        };
        let objects = Self { store: store.map_err(|error| failure(&location, &error))?, location };
        objects.store.list(None).next().await.transpose().map_err(|error| failure(&objects.location, &error))?;
        Ok(objects)
    }

    /// Like [`Self::open`], but a folder is not created.
    pub async fn check(config: &ObjectsConfig, default_region: Option<&str>) -> Result<()> {
        let Location::Folder(folder) = &config.location else {
            return Self::open(config, default_region).await.map(drop);
        };
        let absolute = std::path::absolute(folder).at(folder)?;
        let nearest = absolute.ancestors().find(|path| path.exists()).unwrap_or(&absolute);
        match nearest.is_dir() {
            true => rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).map_err(std::io::Error::from).at(nearest),
            false => Err(Error::Disk(format!("{} is not a folder", nearest.display()))),
        }
    }

    /// The object is whole and durable on return, and never seen in part.
    pub async fn put(&self, name: &str, pieces: Vec<Bytes>) -> Result<()> {
        let put = self.store.put(&path_of(name)?, pieces.into_iter().collect()).await;
        put.map(drop).map_err(|error| failure(&self.location, &error))
    }

    pub async fn get(&self, name: &str) -> Result<Bytes> {
        let path = path_of(name)?;
        let get = async { self.store.get(&path).await?.bytes().await };
        get.await.map_err(|error| failure(&self.location, &error))
    }

    pub async fn exists(&self, name: &str) -> Result<bool> {
        match self.store.head(&path_of(name)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|error| failure(&self.location, &error)),
        }
    }

    /// Deleting an absent object succeeds.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&path_of(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(failure(&self.location, &error)),
        }
    }

    /// Removes what a put that was cut short has left in a folder, where a reader's `*` would find it.
    pub fn discard_unfinished(&self, name: &str) -> Result<()> {
        let Location::Folder(folder) = &self.location else { return Ok(()) };
        for path in (1..=MAX_UNFINISHED).map(|attempt| folder.join(format!("{name}#{attempt}"))) {
            match std::fs::remove_file(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                removed => removed.at(&path)?,
            }
        }
        Ok(())
    }

    /// Each object under `prefix`, and when it was written.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(String, Timestamp)>> {
        let listed = self.store.list(Some(&prefix.into()));
        let listed = listed.map_ok(|meta| (meta.location.into(), Timestamp(meta.last_modified.timestamp_millis())));
        listed.try_collect().await.map_err(|error| failure(&self.location, &error))
    }
}

fn path_of(name: &str) -> Result<Path> {
    Path::parse(name).map_err(|error| Error::InvalidName(error.to_string()))
}

fn s3(aws: &SdkConfig, endpoint: Option<String>) -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::new()
        .with_region(aws.region().map_or("", |region| region.as_ref()))
        .with_retry(RetryConfig { retry_timeout: RETRY_PATIENCE, ..RetryConfig::default() });
    if let Some(provider) = aws.credentials_provider() {
        builder = builder.with_credentials(Arc::new(Credentials { provider, cached: Mutex::default() }));
    }
    match endpoint.or(std::env::var("AWS_ENDPOINT_URL_S3").ok()).or(aws.endpoint_url().map(String::from)) {
        Some(endpoint) => builder.with_endpoint(endpoint.trim_end_matches('/')).with_allow_http(true),
        None => builder,
    }
}

fn failure(location: &Location, error: &object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    let cause = format!("{location}: {error}");
    match error {
        NotFound { .. } => Error::Unreadable(cause),
        PermissionDenied { .. } | Unauthenticated { .. } => Error::Denied(cause),
        _ => Error::Unavailable(cause),
    }
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let (mut cached, now) = (self.cached.lock().await, SystemTime::now());
        if let Some((credential, _)) = cached.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(credential.clone());
        }
        let found = self.provider.provide_credentials().await;
        let found = found.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let credential = AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(String::from),
        };
        let renew_at = found.expiry().map_or(now + RENEWAL, |expiry| (expiry - RENEWAL).min(now + RENEWAL));
        Ok(cached.insert((Arc::new(credential), renew_at)).0.clone())
    }
}

impl Location {
    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.to_string().trim_end_matches('/'))
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, refusal) = (text.trim(), || format!("expected s3://BUCKET/PREFIX or a folder, not '{text}'"));
        match text.split_once("://") {
            None if !text.is_empty() => Ok(Self::Folder(text.into())),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix = Path::parse(prefix).ok().filter(|_| !bucket.is_empty()).ok_or_else(refusal)?;
                Ok(Self::S3 { bucket: bucket.into(), prefix })
            }
            _ => Err(refusal()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
            Self::Folder(folder) => folder.display().fmt(f),
        }
    }
}

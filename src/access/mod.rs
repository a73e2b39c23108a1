//! Who a client is and what it may do, on every port alike.

mod audit;
pub mod scram;
mod users;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use uuid::Uuid;

use self::audit::{Audit, Event, Outcome};
use self::scram::{Challenge, Mechanism};
use self::users::Users;
pub use self::users::{ANONYMOUS, Grant, Resource, Right, UserConfig};
use crate::error::{Error, Result};
use crate::live::Live;
use crate::secret::Secret;
use crate::tls;
use crate::tls::TlsConfig;
use crate::trouble::Trouble;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than clients keep a connection that they have not used yet.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(600);
/// No request of any protocol begins with it.
const TLS_HANDSHAKE_BYTE: u8 = 0x16;
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const SALT_BYTES: usize = 16;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct AccessConfig {
    pub tls: Option<TlsConfig>,
    /// With none, everyone may do everything.
    pub users: Vec<UserConfig>,
    pub audit_log: Option<PathBuf>,
    /// Names by which a browser may reach a loopback listener that has no users.
    pub allowed_hosts: Vec<String>,
}

pub struct Access {
    /// It cannot change while the listeners that rest on it are open.
    has_users: bool,
    rules: Live<Rules>,
    audit: Audit,
    tls_folder: PathBuf,
    /// Salts are made from it, so that one for an unknown user looks like any other.
    pepper: Uuid,
}

#[derive(Default)]
struct Rules {
    config: AccessConfig,
    users: Arc<Users>,
    acceptor: Option<TlsAcceptor>,
    tls_contents: Vec<Option<Vec<u8>>>,
}

pub type ClientStream = Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>;

/// The other end of a connection or a request. Its rights are looked up at each use, so a reload applies at once.
#[derive(Clone)]
pub struct Caller {
    access: Arc<Access>,
    protocol: &'static str,
    pub peer: SocketAddr,
    /// Nobody can listen in, so a password may be sent as it is.
    pub is_private: bool,
    /// The user, and the password that was proved unless a certificate was.
    login: Option<(Arc<str>, Option<Secret>)>,
}

impl AccessConfig {
    /// Whether every client has to prove who it is.
    pub fn authenticates_all(&self) -> bool {
        !self.users.is_empty() && self.users.iter().all(|user| user.name != ANONYMOUS)
    }

    /// Reads what [`Access::open`] would, and writes nothing.
    pub fn check(&self) -> Result<()> {
        Users::read(&self.users)?;
        self.tls.iter().filter(|tls| tls.identity.is_some()).try_for_each(|tls| tls.acceptor(Path::new("")).map(drop))
    }
}

impl Access {
    pub fn open(config: &AccessConfig, tls_folder: PathBuf) -> Result<Arc<Self>> {
        let access = Self {
            has_users: !config.users.is_empty(),
            rules: Live::default(),
            audit: Audit::default(),
            tls_folder,
            pepper: Uuid::new_v4(),
        };
        access.apply(config).map(|()| Arc::new(access))
    }

    /// Reads passwords and certificates again, and opens the audit log again. After an error nothing has changed.
    pub fn reload(&self, config: &AccessConfig) -> Result<()> {
        let old = &self.rules.get().config;
        if config.users.is_empty() != old.users.is_empty() || old.authenticates_all() && !config.authenticates_all() {
            return Err(Error::InvalidSetting(
                "adding or removing `users`, or adding the user `anonymous`, needs a restart".into(),
            ));
        }
        self.apply(config)
    }

    /// Takes in a certificate as soon as its files have been replaced.
    pub async fn keep_renewing(self: Arc<Self>) {
        let (trouble, subject) = (Trouble::default(), "the renewed certificate");
        loop {
            sleep(RENEWAL_CHECK_INTERVAL).await;
            let rules = self.rules.get();
            if rules.config.tls.as_ref().is_some_and(|tls| tls.contents() != rules.tls_contents) {
                match self
                    .rules_for(&rules.config, rules.users.clone())
                    .map(|renewed| self.rules.replace(&rules, renewed))
                {
                    Ok(true) => tracing::info!("{subject} is in use"),
                    Ok(false) => {}
                    Err(error) => trouble.report(subject, &error),
                }
            }
        }
    }

    pub fn has_users(&self) -> bool {
        self.has_users
    }

    pub fn allows_host(&self, host: &str) -> bool {
        self.rules.get().config.allowed_hosts.iter().any(|own| own.eq_ignore_ascii_case(host))
    }

    /// Records what the process did by itself, or at a signal.
    pub fn record(&self, action: &str, outcome: &Result<()>) {
        let (outcome, detail) = outcome
            .as_ref()
            .map_or_else(|error| (Outcome::Failed, error.to_string()), |()| (Outcome::Done, String::new()));
        self.audit.record(Event { protocol: "signal", peer: None, user: "", action, outcome, detail });
    }

    /// A client that has proved nothing yet.
    pub fn stranger(self: &Arc<Self>, protocol: &'static str, peer: SocketAddr) -> Caller {
        Caller { access: self.clone(), protocol, peer, is_private: peer.ip().to_canonical().is_loopback(), login: None }
    }

    /// Speaks TLS if the client begins with it.
    pub async fn admit(
        self: &Arc<Self>,
        protocol: &'static str,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> Option<(ClientStream, Caller)> {
        let (mut caller, mut first) = (self.stranger(protocol, peer), [0]);
        let patience = if self.has_users { HANDSHAKE_TIMEOUT } else { FIRST_BYTE_TIMEOUT };
        timeout(patience, stream.peek(&mut first)).await.ok()?.ok().filter(|&count| count == 1)?;
        let rules = self.rules.get();
        let is_required = rules.config.tls.as_ref().is_some_and(|tls| tls.is_required.unwrap_or(self.has_users));
        let refusal = match (first[0] == TLS_HANDSHAKE_BYTE, &rules.acceptor) {
            (false, _) if !is_required => return Some((Either::Left(stream), caller)),
            (false, _) => "the port requires TLS".into(),
            (true, None) => "the client is trying TLS: configure `tls`, or have it connect without".into(),
            (true, Some(acceptor)) => match timeout(HANDSHAKE_TIMEOUT, Box::pin(acceptor.accept(stream))).await.ok()? {
                Ok(stream) => {
                    let name =
                        stream.get_ref().1.peer_certificates().and_then(|chain| tls::common_name(chain.first()?));
                    (caller.is_private, caller.login) = (true, name.map(|name| (name.into(), None)));
                    return Some((Either::Right(Box::new(stream)), caller));
                }
                Err(error) => format!("the TLS handshake failed: {error}"),
            },
        };
        caller.refuse("connect", refusal);
        None
    }

    fn apply(&self, config: &AccessConfig) -> Result<()> {
        let rules = self.rules_for(config, Arc::new(Users::read(&config.users)?))?;
        self.audit.write_to(Audit::open(config.audit_log.as_deref())?);
        self.rules.set(rules);
        Ok(())
    }

    fn rules_for(&self, config: &AccessConfig, users: Arc<Users>) -> Result<Rules> {
        let tls_contents = config.tls.as_ref().map(TlsConfig::contents).unwrap_or_default();
        let acceptor = config.tls.as_ref().map(|tls| tls.acceptor(&self.tls_folder)).transpose()?;
        Ok(Rules { config: config.clone(), users, acceptor, tls_contents })
    }

    fn salt_of(&self, user: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.pepper.as_bytes()), user.as_bytes()).as_ref()[..SALT_BYTES]
            .into()
    }
}

impl Caller {
    pub fn name(&self) -> &str {
        self.login.as_ref().map_or(ANONYMOUS, |(name, _)| name)
    }

    /// False for a stranger where all must log in, and for a user who has since been removed or given a new password.
    pub fn is_known(&self) -> bool {
        self.passes(|_| true)
    }

    pub fn may(&self, right: Right, resource: Resource<'_>) -> bool {
        self.passes(|user| user.may(right, resource))
    }

    pub fn may_write_somewhere(&self) -> bool {
        self.passes(users::User::may_write_somewhere)
    }

    /// Like [`Self::may`], but a refusal is recorded.
    pub fn require(&self, action: &str, right: Right, resource: Resource<'_>) -> Result<()> {
        match self.may(right, resource) {
            true => Ok(()),
            false => {
                Err(self.refuse(action, format!("user '{}' lacks the right `{right}` on {resource}", self.name())))
            }
        }
    }

    pub fn refuse(&self, action: &str, why: String) -> Error {
        self.record(action, Outcome::Refused, why.clone());
        Error::Denied(why)
    }

    /// Records a change that was allowed, and how it went.
    pub fn changed(&self, action: &str, resource: Resource<'_>, failure: Option<&str>) {
        // A broker without users would only fill its log.
        if self.access.has_users || self.access.rules.get().config.audit_log.is_some() {
            match failure {
                None => self.record(action, Outcome::Done, resource.to_string()),
                Some(cause) => self.record(action, Outcome::Failed, format!("{resource}: {cause}")),
            }
        }
    }

    /// Makes the caller the user `name` if `prove` accepts that user's password, and returns what it gives.
    pub fn log_in<T>(&mut self, name: &str, prove: impl FnOnce(&Secret) -> Option<T>) -> Result<T> {
        self.log_in_as(name, |user| prove(user.password.as_ref()?))
    }

    pub fn log_in_with(&mut self, name: &str, password: &str) -> Result<()> {
        if !self.is_private {
            return Err(self.refuse("log in", "a password may be sent as it is only over TLS".into()));
        }
        self.log_in(name, |own| (*own == Secret::new(password)).then_some(()))
    }

    pub fn challenge(&self, message: &[u8]) -> Result<Challenge> {
        Challenge::new(message, |user| self.access.salt_of(user))
            .ok_or_else(|| self.refuse("log in", "the SCRAM message is malformed".into()))
    }

    /// Returns the server's last message.
    pub fn meet(&mut self, challenge: &Challenge, mechanism: Mechanism, message: &[u8]) -> Result<String> {
        let salt = self.access.salt_of(&challenge.user);
        self.log_in_as(&challenge.user, |user| challenge.verify(message, user.scram_keys(mechanism, &salt)?))
    }

    fn log_in_as<T>(&mut self, name: &str, prove: impl FnOnce(&users::User) -> Option<T>) -> Result<T> {
        let user = self.access.rules.get().users.get(name).cloned();
        let Some((proved, user)) = user.and_then(|user| Some((prove(&user)?, user))) else {
            return Err(self.refuse("log in", format!("the user '{name}' is unknown, or the password is wrong")));
        };
        self.login = Some((name.into(), user.password.clone()));
        Ok(proved)
    }

    fn passes(&self, test: impl FnOnce(&users::User) -> bool) -> bool {
        let proved = self.login.as_ref().and_then(|(_, password)| password.as_ref());
        let is_current = |user: &users::User| {
            proved.is_none_or(|proved| user.password.as_ref().is_some_and(|own| own.expose() == proved.expose()))
        };
        !self.access.has_users
            || self.access.rules.get().users.get(self.name()).is_some_and(|user| is_current(user) && test(user))
    }

    fn record(&self, action: &str, outcome: Outcome, detail: String) {
        self.access.audit.record(Event {
            protocol: self.protocol,
            peer: Some(self.peer),
            user: self.name(),
            action,
            outcome,
            detail,
        });
    }
}

//! The keys for TLS, users and secrets, and the file that says how a command logs in.

use std::collections::HashSet;

use serde::Deserialize;
use wildmatch::WildMatchPattern;

use super::PathBuf;
use super::values::{Boolean, Flag};
use super::yaml::{Checked, Choice, Names, Section};
use crate::access::scram::Mechanism;
use crate::access::{ANONYMOUS, Grant, Right, UserConfig};
use crate::dial::{ClientTls, LoginConfig};
use crate::secret::SecretSource;
use crate::tls::{KeyPair, TlsConfig};

/// With neither `certificate` nor `key`, the certificate is self-signed.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tls {
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    required: Option<Flag>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct User {
    name: String,
    password: Option<Checked<Source>>,
    describe: Option<Checked<Scope>>,
    read: Option<Checked<Scope>>,
    write: Option<Checked<Scope>>,
    admin: Option<Checked<Scope>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    topics: Names,
    groups: Names,
    transactions: Names,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    file: Option<PathBuf>,
    env: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Login {
    tls: Option<Checked<LoginTls>>,
    user: Option<String>,
    password: Option<Checked<Source>>,
    mechanism: Option<Choice<Mechanism>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LoginTls {
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    #[serde(skip)]
    is_off: bool,
}

impl Tls {
    pub(super) fn into_config(self) -> TlsConfig {
        TlsConfig {
            identity: pair(self.certificate, self.key),
            client_ca: self.client_ca,
            is_required: self.required.map(|flag| flag.0.0),
        }
    }
}

impl Section for Tls {
    const EXPECTED: &str = "self_signed, or keys such as `certificate` and `key`";

    fn check(&self) -> Result<(), String> {
        together(("certificate", &self.certificate), ("key", &self.key))
    }

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        text.trim().eq_ignore_ascii_case("self_signed").then(|| Ok(Self::default()))
    }
}

impl User {
    pub(super) fn into_config(self) -> UserConfig {
        let scopes = [
            (Right::Describe, self.describe),
            (Right::Read, self.read),
            (Right::Write, self.write),
            (Right::Admin, self.admin),
        ];
        let grant = |(right, scope): (Right, Option<Checked<Scope>>)| {
            let Scope { topics, groups, transactions } = scope?.0;
            let [topics, groups, transactions] = [topics, groups, transactions]
                .map(|names| names.0.iter().map(|name| WildMatchPattern::new(name)).collect());
            Some(Grant { right, topics, groups, transactions })
        };
        UserConfig {
            name: self.name,
            password: self.password.map(|source| source.0.into()),
            grants: scopes.into_iter().filter_map(grant).collect(),
        }
    }

    pub(super) fn check_all(users: Option<&[Checked<Self>]>, tls: Option<&Tls>) -> Result<(), String> {
        let (has_authority, mut names) = (tls.is_some_and(|tls| tls.client_ca.is_some()), HashSet::new());
        match users {
            // Read as "no users", it would let everyone in.
            Some([]) => return Err("`users` is empty: name at least one, or leave the key out".into()),
            None if has_authority => return Err("`client_ca` needs `users`, since a certificate names a user".into()),
            _ => {}
        }
        users.into_iter().flatten().try_for_each(|Checked(Self { name, password, .. })| {
            match (name == ANONYMOUS, password) {
                _ if !names.insert(name) => Err(format!("users: '{name}' is named twice")),
                (true, Some(_)) => {
                    Err(format!("users: '{ANONYMOUS}' stands for whoever has not logged in, and has no password"))
                }
                (false, None) if !has_authority => {
                    Err(format!("users: '{name}' needs a `password`, or `tls` needs a `client_ca`"))
                }
                _ => Ok(()),
            }
        })
    }
}

impl Section for User {
    const EXPECTED: &str = "keys such as `name`, `password` and `read`";
}

impl Section for Scope {
    const EXPECTED: &str = "'*', or patterns under the keys `topics`, `groups` and `transactions`";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        let all = || Names(vec!["*".into()]);
        (text.trim() == "*").then(|| Ok(Self { topics: all(), groups: all(), transactions: all() }))
    }
}

impl Section for Source {
    const EXPECTED: &str = "{file: PATH} or {env: VARIABLE}";

    fn check(&self) -> Result<(), String> {
        (self.file.is_some() != self.env.is_some()).then_some(()).ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }

    /// The usual error would quote the text.
    fn from_text(_: &str) -> Option<Result<Self, String>> {
        Some(Err(format!("a secret does not belong in this file: give {}", Self::EXPECTED)))
    }
}

impl From<Source> for SecretSource {
    fn from(Source { file, env }: Source) -> Self {
        file.map_or_else(|| Self::Variable(env.unwrap_or_default()), Self::File)
    }
}

impl Login {
    pub(super) fn into_config(self) -> LoginConfig {
        LoginConfig {
            tls: self
                .tls
                .filter(|tls| !tls.0.is_off)
                .map(|Checked(tls)| ClientTls { ca: tls.ca, identity: pair(tls.certificate, tls.key) }),
            user: self.user.zip(self.password.map(|source| source.0.into())),
            mechanism: self.mechanism.map(|mechanism| mechanism.0),
        }
    }
}

impl Section for Login {
    const EXPECTED: &str = "keys such as `tls`, `user` and `password`";

    fn check(&self) -> Result<(), String> {
        together(("user", &self.user), ("password", &self.password))
    }
}

impl Section for LoginTls {
    const EXPECTED: &str = "true, or keys such as `ca`, `certificate` and `key`";

    fn check(&self) -> Result<(), String> {
        together(("certificate", &self.certificate), ("key", &self.key))
    }

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(text.parse().map(|Boolean(is_on)| Self { is_off: !is_on, ..Self::default() }))
    }
}

fn pair(certificate: Option<PathBuf>, key: Option<PathBuf>) -> Option<KeyPair> {
    Some(KeyPair { certificate: certificate?, key: key? })
}

fn together<A, B>((one, a): (&str, &Option<A>), (other, b): (&str, &Option<B>)) -> Result<(), String> {
    (a.is_some() == b.is_some()).then_some(()).ok_or_else(|| format!("`{one}` and `{other}` go together"))
}

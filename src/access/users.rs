//! Users and their rights. No I/O once their passwords have been read.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use wildmatch::WildMatchPattern;

use super::scram::{Keys, Mechanism};
use crate::error::Result;
use crate::secret::{Secret, SecretSource};

/// Whoever has not logged in has the rights of this user, if there is one.
pub const ANONYMOUS: &str = "anonymous";

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Right {
    /// Seeing that it exists, its configs, its offsets and its lag. Every other right includes it.
    Describe,
    Read,
    Write,
    /// Includes every other right.
    Admin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
    /// What concerns no single topic. It takes a right on the topic pattern `*`.
    Server,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub right: Right,
    pub topics: Vec<WildMatchPattern<'*', '\0'>>,
    pub groups: Vec<WildMatchPattern<'*', '\0'>>,
    pub transactions: Vec<WildMatchPattern<'*', '\0'>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct UserConfig {
    pub name: String,
    /// Without one, only a client certificate names the user.
    pub password: Option<SecretSource>,
    pub grants: Vec<Grant>,
}

pub struct User {
    pub password: Option<Secret>,
    grants: Vec<Grant>,
    /// For SHA-256 and SHA-512. They take a while, so each is derived when it is first wanted.
    scram: [OnceLock<Keys>; 2],
}

#[derive(Default)]
pub struct Users(HashMap<String, Arc<User>>);

impl Users {
    pub fn read(configs: &[UserConfig]) -> Result<Self> {
        let read = |config: &UserConfig| {
            let password = config.password.as_ref().map(SecretSource::read).transpose()?;
            Ok((
                config.name.clone(),
                Arc::new(User { password, grants: config.grants.clone(), scram: Default::default() }),
            ))
        };
        configs.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<User>> {
        self.0.get(name)
    }
}

impl User {
    pub fn may(&self, right: Right, resource: Resource<'_>) -> bool {
        self.grants_of(right).any(|grant| match resource {
            Resource::Topic(name) => grant.topics.iter().any(|pattern| pattern.matches(name)),
            Resource::Group(name) => grant.groups.iter().any(|pattern| pattern.matches(name)),
            Resource::Transaction(name) => grant.transactions.iter().any(|pattern| pattern.matches(name)),
            Resource::Server => grant.topics.iter().any(|pattern| pattern.pattern_chars() == ['*']),
        })
    }

    pub fn may_write_somewhere(&self) -> bool {
        self.grants_of(Right::Write).any(|grant| !grant.topics.is_empty())
    }

    pub(super) fn scram_keys(&self, mechanism: Mechanism, salt: &[u8]) -> Option<&Keys> {
        let password = self.password.as_ref()?;
        let slot = &self.scram[usize::from(mechanism == Mechanism::ScramSha512)];
        Some(slot.get_or_init(|| Keys::derive(mechanism, password, salt, super::scram::ITERATIONS)))
    }

    fn grants_of(&self, right: Right) -> impl Iterator<Item = &Grant> {
        self.grants
            .iter()
            .filter(move |grant| grant.right == right || grant.right == Right::Admin || right == Right::Describe)
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic '{name}'"),
            Self::Group(name) => write!(f, "group '{name}'"),
            Self::Transaction(name) => write!(f, "transactional id '{name}'"),
            Self::Server => f.write_str("all topics"),
        }
    }
}

//! Passwords and tokens. They come from files or variables, and cannot be printed by accident.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest;

use crate::error::{AtPath, Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    File(PathBuf),
    Variable(String),
    /// By a request.
    Given(Secret),
}

#[derive(Clone)]
pub struct Secret(Arc<str>);

impl SecretSource {
    /// What an editor adds around the text is not part of it.
    pub fn read(&self) -> Result<Secret> {
        let (text, origin) = match self {
            Self::Given(secret) => return Ok(secret.clone()),
            Self::File(path) => (std::fs::read_to_string(path).at(path)?, path.display().to_string()),
            Self::Variable(name) => (std::env::var(name).unwrap_or_default(), format!("variable {name}")),
        };
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err(Error::InvalidSetting(format!("{origin} holds no secret"))),
            text => Ok(Secret(text.into())),
        }
    }
}

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// The time that it takes says nothing about either side.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|secret| digest::digest(&digest::SHA256, secret.0.as_bytes()));
        verify_slices_are_equal(own.as_ref(), other.as_ref()).is_ok()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

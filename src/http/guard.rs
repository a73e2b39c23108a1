//! Who may use the HTTP port: users who log in, and no web page from elsewhere.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::{Arc, Outcome, Refusal};
use crate::access::{Access, Caller};
use crate::net::Listener;

/// No public name ends in these, so no web page can be served from one.
const PRIVATE_ENDINGS: [&str; 2] = [".localhost", ".internal"];

pub(super) struct Guard {
    access: Arc<Access>,
    is_loopback: bool,
}

impl Guard {
    pub(super) fn new(access: Arc<Access>, listener: &Listener) -> Self {
        Self { access, is_loopback: listener.address.ip().to_canonical().is_loopback() }
    }

    pub(super) fn admit(&self, head: &Parts, caller: &mut Caller) -> Outcome<()> {
        // A browser sends it with whatever could change something. The status page only reads.
        if head.headers.contains_key(ORIGIN) && !head.method.is_safe() {
            return Err(Refusal(StatusCode::FORBIDDEN, "a web page may not change anything here".into()));
        }
        if !self.access.has_users() {
            return self.check_host(head);
        }
        let unknown = |why: String| Refusal(StatusCode::UNAUTHORIZED, why);
        if let Some((name, password)) = basic_login(head) {
            caller.log_in_with(&name, &password).map_err(|error| unknown(error.to_string()))?;
        }
        caller.is_known().then_some(()).ok_or_else(|| unknown("log in with a password or a client certificate".into()))
    }

    /// A page can have its own name resolve to loopback, and would then be allowed to read the replies.
    fn check_host(&self, head: &Parts) -> Outcome<()> {
        let authority =
            head.uri.authority().cloned().or_else(|| Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok());
        let host = authority.map(|authority| authority.host().to_ascii_lowercase()).unwrap_or_default();
        let is_private = !host.contains('.')
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || PRIVATE_ENDINGS.iter().any(|ending| host.ends_with(ending));
        match is_private || !self.is_loopback || self.access.allows_host(&host) {
            true => Ok(()),
            false => Err(Refusal(
                StatusCode::FORBIDDEN,
                format!("'{host}' is not a name of this server: add it to `allowed_hosts` if it is"),
            )),
        }
    }
}

fn basic_login(head: &Parts) -> Option<(String, String)> {
    let (scheme, encoded) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?)
            .ok()?;
    decoded.split_once(':').map(|(name, password)| (name.into(), password.into()))
}

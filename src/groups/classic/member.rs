//! One member of a classic group.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Waiter;

/// What a member says about itself when it joins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberRecord {
    pub id: String,
    pub profile: Profile,
    pub assignment: Bytes,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) profile: Profile,
    pub(super) assignment: Bytes,
    pub(super) last_heard: Instant,
    pub(super) awaiting_join: Option<Waiter>,
    pub(super) awaiting_sync: Option<Waiter>,
    pub(super) has_synced: bool,
}

impl Profile {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }
}

impl Member {
    pub(super) fn new(profile: Profile, assignment: Bytes, now: Instant) -> Self {
        Self { profile, assignment, last_heard: now, awaiting_join: None, awaiting_sync: None, has_synced: true }
    }

    /// A member that waits for a reply cannot heartbeat, so its session does not run out.
    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.awaiting_join.is_none() && self.awaiting_sync.is_none())
            .then(|| self.last_heard + self.profile.session_timeout)
    }
}

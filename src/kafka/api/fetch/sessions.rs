//! Fetch sessions (KIP-227): a consumer names its partitions once, and from then on both sides send only changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use parking_lot::Mutex;

use super::{Fetched, TopicKey, Wanted, topic_key};
use crate::kafka::codes::Outcome;
use crate::topics::MAX_NAME_CHARS;
use crate::types::Offset;

/// Past either limit a consumer gets no session, and goes on sending full requests.
const MAX_SESSIONS: usize = 10_000;
const MAX_PARTITIONS: usize = 500_000;
/// Kafka's default `min.incremental.fetch.session.eviction.ms`.
const LIFETIME: Duration = Duration::from_secs(120);

const OPENING: i32 = 0;
const CLOSING: i32 = -1;

#[derive(Default)]
pub struct FetchSessions(Mutex<Table>);

#[derive(Default)]
struct Table {
    sessions: HashMap<i32, Session>,
    partitions: usize,
}

struct Session {
    next_epoch: i32,
    has_topic_ids: bool,
    last_used: Instant,
    size: usize,
    /// They are with the fetch while one is running.
    partitions: Option<Vec<Wanted>>,
}

/// One fetch's partitions, with the session that they go back to.
pub(super) struct Round {
    pub(super) session_id: i32,
    pub(super) partitions: Vec<Wanted>,
    is_incremental: bool,
}

impl FetchSessions {
    pub(super) fn begin(&self, request: &FetchRequest, has_topic_ids: bool) -> Outcome<Round> {
        let named = request.topics.iter().flat_map(|topic| {
            let key = topic_key(&topic.topic, topic.topic_id);
            topic.partitions.iter().map(move |partition| Wanted::new(key.clone(), partition))
        });
        let mut partitions: Vec<_> = named.collect();
        if (request.session_id, request.session_epoch) == (0, CLOSING) {
            return Ok(Round { session_id: 0, partitions, is_incremental: false });
        }
        let mut table = self.0.lock();
        // A session's size is counted in partitions, so it may hold no name that is longer than a topic's.
        if request.topics.iter().any(|topic| topic.topic.len() > MAX_NAME_CHARS) {
            return Err(Code::InvalidTopicException.into());
        }
        if matches!(request.session_epoch, OPENING | CLOSING) {
            table.remove(request.session_id);
            let wants_one = request.session_epoch == OPENING && !partitions.is_empty();
            let session_id = wants_one.then(|| table.open(partitions.len(), has_topic_ids)).flatten().unwrap_or(0);
            return Ok(Round { session_id, partitions, is_incremental: false });
        }
        let session = table.sessions.get_mut(&request.session_id).ok_or(Code::FetchSessionIdNotFound)?;
        if session.next_epoch == request.session_epoch && session.has_topic_ids != has_topic_ids {
            return Err(Code::FetchSessionTopicIdError.into());
        }
        let known = session.partitions.take_if(|_| session.next_epoch == request.session_epoch);
        let known = known.ok_or(Code::InvalidFetchSessionEpoch)?;
        (session.next_epoch, session.last_used) = (session.next_epoch.checked_add(1).unwrap_or(1), Instant::now());
        drop(table);
        partitions = merge(known, partitions, request);
        let is_kept = self.0.lock().resize(request.session_id, partitions.len());
        match is_kept {
            true => Ok(Round { session_id: request.session_id, partitions, is_incremental: true }),
            false if partitions.is_empty() => Ok(Round { session_id: 0, partitions, is_incremental: true }),
            false => Err(Code::FetchSessionIdNotFound.into()),
        }
    }

    /// `told` is, for each partition, the offsets that the client now knows and whether it got records.
    pub(super) fn end(&self, Round { session_id, partitions, .. }: Round, told: Vec<(Option<[Offset; 3]>, bool)>) {
        if session_id == 0 {
            return;
        }
        let mut partitions: Vec<_> = partitions
            .into_iter()
            .zip(told)
            .map(|(wanted, (told, was_served))| (Wanted { told, ..wanted }, was_served))
            .collect();
        // Those that were served go last, so that a full reply starves nobody.
        partitions.sort_by_key(|&(_, was_served)| was_served);
        let partitions = partitions.into_iter().map(|(wanted, _)| wanted).collect();
        if let Some(session) = self.0.lock().sessions.get_mut(&session_id) {
            (session.partitions, session.last_used) = (Some(partitions), Instant::now());
        }
    }
}

impl Round {
    pub(super) fn must_tell(&self, wanted: &Wanted, outcome: &Outcome<Fetched>) -> bool {
        let is_known = |fetched: &Fetched| fetched.records.is_empty() && wanted.told == Some(fetched.offsets);
        !self.is_incremental || !outcome.as_ref().is_ok_and(is_known)
    }
}

impl Table {
    fn open(&mut self, size: usize, has_topic_ids: bool) -> Option<i32> {
        let expired = self.sessions.extract_if(|_, session| session.last_used.elapsed() > LIFETIME);
        self.partitions -= expired.map(|(_, session)| session.size).sum::<usize>();
        let id = Some(fastrand::i32(1..))
            .filter(|id| self.sessions.len() < MAX_SESSIONS && !self.sessions.contains_key(id))?;
        self.sessions
            .insert(id, Session { next_epoch: 1, has_topic_ids, last_used: Instant::now(), size: 0, partitions: None });
        self.resize(id, size).then_some(id)
    }

    /// A session that is left with no partitions, or for which there is no room, is closed.
    fn resize(&mut self, id: i32, size: usize) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        self.partitions = self.partitions + size - std::mem::replace(&mut session.size, size);
        let is_kept = size > 0 && self.partitions <= MAX_PARTITIONS;
        if !is_kept {
            self.remove(id);
        }
        is_kept
    }

    fn remove(&mut self, id: i32) {
        self.partitions -= self.sessions.remove(&id).map_or(0, |session| session.size);
    }
}

fn merge(mut known: Vec<Wanted>, named: Vec<Wanted>, request: &FetchRequest) -> Vec<Wanted> {
    let key = |wanted: &Wanted| -> (Arc<TopicKey>, i32) { (wanted.topic.clone(), wanted.partition) };
    let mut changed: HashMap<_, _> = named.iter().map(|wanted| (key(wanted), wanted)).collect();
    for wanted in &mut known {
        if !changed.is_empty()
            && let Some(new) = changed.remove(&key(wanted))
        {
            *wanted = Wanted { told: wanted.told, ..new.clone() };
        }
    }
    known.extend(named.iter().filter_map(|wanted| changed.remove(&key(wanted))).cloned());
    let forgotten: HashSet<_> = (request.forgotten_topics_data.iter())
        .flat_map(|topic| {
            let key = topic_key(&topic.topic, topic.topic_id);
            topic.partitions.iter().map(move |&partition| (key.clone(), partition))
        })
        .collect();
    known.retain(|wanted| forgotten.is_empty() || !forgotten.contains(&key(wanted)));
    known
}

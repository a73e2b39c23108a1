//! Commits at the target where each of the source's groups would go on.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use serde::Serialize;

use super::Mirror;
use super::book::{Book, Translated};
use super::lane::Lane;
use super::ledger::{Contents, Subject};
use super::topic::Mirrored;
use crate::kafka::client::{Position, Result};
use crate::types::Offset;

const MAX_REMEMBERED: usize = 100_000;

/// How a group stands at the target, from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// Started there, it gets exactly what it has not read.
    Translated,
    /// It has read further there than at the source, so its offsets are left alone.
    AheadAtTarget,
    /// Started there now, it would get some records again. It would miss none.
    WouldRepeat,
    /// Some records that it has not read have expired there.
    WouldMiss,
    RunningAtTarget,
    /// The log says why.
    Unknown,
}

impl Mirror {
    pub(super) async fn translate_groups(&self) -> Result<BTreeMap<String, Standing>> {
        let (topics, mut standings) = (self.topics.read().clone(), BTreeMap::new());
        let (at_source, at_target) = (self.from.groups().await?, self.to.groups().await?);
        let mut starts = HashMap::new();
        for group in
            at_source.into_keys().filter(|group| self.config.groups.iter().any(|pattern| pattern.matches(group)))
        {
            if at_target.get(&group) == Some(&true) {
                standings.insert(group, Standing::RunningAtTarget);
                continue;
            }
            // A group that cannot be read now must not hold up the others.
            match self.translate_group(&group, &topics, &mut starts).await {
                Ok(standing) => standings.extend(standing.map(|standing| (group, standing))),
                Err(error) if error.code() == Some(Code::UnknownMemberId) => {
                    _ = standings.insert(group, Standing::RunningAtTarget)
                }
                Err(error) => {
                    self.group_trouble.report("translating offsets", &error.into());
                    standings.insert(group, Standing::Unknown);
                }
            }
        }
        Ok(standings)
    }

    /// None if the group reads no mirrored topic.
    async fn translate_group(
        &self,
        group: &str,
        topics: &BTreeMap<String, Arc<Mirrored>>,
        starts: &mut HashMap<String, Vec<Option<Offset>>>,
    ) -> Result<Option<Standing>> {
        let mut commits = self.from.commits(group).await?;
        commits.retain(|(topic, _), _| topics.contains_key(topic));
        let (mut standing, mut changes) = (None, BTreeMap::new());
        let existing = if commits.is_empty() { BTreeMap::new() } else { self.to.commits(group).await? };
        for (key @ (name, partition), (offset, metadata)) in &commits {
            let (topic, lanes) = (&topics[name], topics[name].lanes.read().clone());
            if starts.get(name).is_none_or(|starts| starts.len() < lanes.len()) {
                starts.insert(name.clone(), self.to.offsets(name, 0..lanes.len() as i32, Position::Start).await?);
            }
            let Some((lane, start)) = lanes.get(*partition as usize).zip(starts[name].get(*partition as usize)) else {
                standing = standing.max(Some(Standing::Unknown));
                continue;
            };
            let translated = self.translate(topic, lane, *offset, start.unwrap_or_default()).await?;
            standing = standing.max(Some(match existing.get(key).map(|(there, _)| there.cmp(&translated.offset)) {
                Some(Ordering::Greater) => Standing::AheadAtTarget,
                _ if translated.misses => Standing::WouldMiss,
                _ if translated.is_exact => Standing::Translated,
                _ => Standing::WouldRepeat,
            }));
            // Only forwards, or a group that has moved and then stopped for a while would be sent back.
            if existing.get(key).is_none_or(|(there, _)| *there < translated.offset) {
                changes.insert(key.clone(), (translated.offset, metadata.clone()));
            }
        }
        if !changes.is_empty() {
            self.to.commit(group, &changes).await?;
        }
        Ok(standing)
    }

    async fn translate(
        &self,
        topic: &Mirrored,
        lane: &Lane,
        offset: Offset,
        target_start: Offset,
    ) -> Result<Translated> {
        let returning = Subject { origin: self.target, target_id: topic.source_id, ..lane.subject.clone() };
        let inbound = self.inbound.lock().await;
        let returned =
            inbound.books.get(&returning).filter(|(_, last)| last.source_id == topic.target_id).map(|(book, _)| book);
        if let Some(translated) = lane.book.lock().translate(offset, returned, target_start) {
            return Ok(translated);
        }
        let place = (lane.subject.clone(), offset);
        if let Some(&known) = self.far_back.lock().get(&place) {
            return Ok(known);
        }
        // Memory no longer has that part of the book, so it is read again up to the group's place.
        let (mut contents, mut is_reached) = (Contents::default(), false);
        let is_wanted = |entry: &super::ledger::Entry| {
            let is_wanted = entry.subject == lane.subject && !is_reached;
            is_reached |= is_wanted && entry.page.source_next > offset;
            is_wanted
        };
        contents.catch_up(&self.to, is_wanted).await?;
        let then: Book = contents.books.into_values().next().map(|(book, _)| book).unwrap_or_default();
        let translated = then.translate(offset, returned, target_start).unwrap_or(Translated {
            offset: target_start,
            is_exact: false,
            misses: false,
        });
        let mut far_back = self.far_back.lock();
        if far_back.len() >= MAX_REMEMBERED {
            far_back.clear();
        }
        far_back.insert(place, translated);
        Ok(translated)
    }
}

//! Binds topics to streams and takes them apart again. Each step can be repeated after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::types::StreamStatus;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::marks::{EXPIRY_MARGIN, Marks};
use super::record::{Binding, Creation, DELETED, Plan, SavedShard, TopicRecord, starts_space};
use super::topic::KinesisTopic;
use super::{Shared, aborts, archive};
use crate::aws::kinesis::{Facts, Identity, ListedShard, Stream};
use crate::aws::{AwsError, Kind};
use crate::error::{Error, Result};
use crate::format::DEFAULT_RECORD_BYTES;
use crate::layout::{HashRange, Layout};
use crate::state::{Expect, Item, Key, Version};
use crate::topics::Start;
use crate::topics::settings::Settings;
use crate::types::{Timestamp, TopicId};

const MIN_RETENTION_HOURS: u64 = 24;
pub const MAX_RETENTION_HOURS: u64 = 8760;
/// The stream of an archived topic has to bridge only the time that a gateway may be down.
const ARCHIVED_RETENTION_HOURS: u64 = 7 * 24;

const STREAM_PATIENCE: Duration = Duration::from_secs(600);
const FIRST_POLL: Duration = Duration::from_millis(50);
const MAX_POLL: Duration = Duration::from_secs(2);

/// A stream that appeared this near the time the gateway asked for it is the gateway's own.
const OWNERSHIP_WINDOW: Duration = Duration::from_secs(15 * 60);
const CONCURRENT_SAVES: usize = 16;

/// The retention that a stream needs for a topic with these settings.
pub fn stream_retention(settings: &Settings) -> Duration {
    let longest = if archive::is_archived(settings) { ARCHIVED_RETENTION_HOURS } else { MAX_RETENTION_HOURS };
    let hours = settings.retention.map_or(longest, |retention| retention.as_millis().div_ceil(3_600_000) as u64);
    Duration::from_hours(hours.clamp(MIN_RETENTION_HOURS, longest))
}

/// Stands in until the stream has been described. With the longest retention, nothing is given up as expired.
pub fn assumed_facts(binding: &Binding) -> Facts {
    Facts {
        identity: binding.identity.clone(),
        status: StreamStatus::Updating,
        retention: Duration::from_hours(MAX_RETENTION_HOURS),
        max_record_bytes: DEFAULT_RECORD_BYTES,
        is_on_demand: false,
        is_encrypted: false,
        ignores_hash_keys: false,
    }
}

pub async fn set_retention(stream: &Stream, settings: &Settings) -> Result<Facts> {
    let (facts, wanted) = (await_active(stream).await?, stream_retention(settings));
    // A stream may hold records that are not in the archive yet.
    if facts.retention == wanted || facts.retention > wanted && archive::is_archived(settings) {
        return Ok(facts);
    }
    let changed = stream.change_retention(facts.retention, wanted).await;
    // A refusal may only mean that another gateway, or the SDK's first attempt, has made the change.
    let facts = await_active(stream).await?;
    Ok(if facts.retention == wanted { Ok(facts) } else { changed.map(|()| facts) }?)
}

/// Describes the stream once it is neither being created nor being deleted.
pub async fn describe_settled(stream: &Stream) -> Result<Option<Facts>> {
    describe_until(stream, |status| matches!(status, StreamStatus::Active | StreamStatus::Updating)).await
}

/// Opens the topic that a record describes, after carrying out its plan if it is only planned.
pub async fn open(shared: &Arc<Shared>, name: &str, mut record: Item<TopicRecord>) -> Result<()> {
    let binding = loop {
        match record.value {
            TopicRecord::Bound(binding) => break binding,
            TopicRecord::Planned(plan) => match bind(shared, name, plan, record.version).await {
                // Another gateway is carrying out the same plan.
                Err(Error::Conflict) => {
                    record = shared.state.load(&TopicRecord::key(name)).await?.ok_or(Error::Conflict)?
                }
                bound => break bound.inspect(|_| shared.cluster.announce())?,
            },
        }
    };
    KinesisTopic::load(shared.clone(), name.into(), binding).await?.serve()
}

pub async fn delete(topic: &KinesisTopic) -> Result<()> {
    let shared = &topic.shared;
    // If the stream is gone or is a new one, only the topic is left to delete.
    if topic.describe_own_stream().await?.is_ok() {
        if !topic.binding().is_owned {
            let stream = &topic.stream.name;
            return Err(Error::Refused(format!(
                "shardgate did not create stream '{stream}', and never deletes such a one"
            )));
        }
        await_active(&topic.stream).await?;
        topic.stream.delete().await?;
    }
    shared.state.save(&Key::new(DELETED, topic.id.to_string()), &topic.id, Expect::Anything).await?;
    let key = TopicRecord::key(&topic.name);
    // Another gateway may have deleted the topic, and made a new one of its name.
    if let Some(record) = shared.state.load::<TopicRecord>(&key).await?.filter(|record| record.value.id() == topic.id) {
        shared.state.delete(&key, Expect::Version(record.version)).await?;
    }
    topic.close();
    shared.cluster.announce();
    shared.tasks.spawn(purge(shared.clone(), topic.id));
    Ok(())
}

/// Removes the items of a deleted topic. What is left after a failure goes at the next start.
pub async fn purge(shared: Arc<Shared>, topic: TopicId) {
    let purge = async {
        for (_, shard) in shared.state.load_all::<SavedShard>(&SavedShard::space(topic)).await? {
            Marks::new(shared.state.clone(), topic, shard.value.id).delete_before(u64::MAX).await?;
        }
        archive::remove_objects(&shared, topic, |_, _| true).await?;
        for space in [SavedShard::space(topic), starts_space(topic), aborts::space(topic), archive::space(topic)] {
            shared.state.delete_until(&space, |_| false).await?;
        }
        shared.state.delete(&Key::new(DELETED, topic.to_string()), Expect::Anything).await
    };
    if let Err(error) = purge.await {
        tracing::warn!("cannot remove the saved state of a deleted topic: {error}");
    }
}

async fn bind(shared: &Shared, name: &str, mut plan: Plan, mut version: Version) -> Result<Binding> {
    let (stream, key) = (shared.kinesis.stream(&plan.stream), TopicRecord::key(name));
    let facts = match prepare_stream(shared, &stream, &key, &mut plan, &mut version).await {
        Ok(facts) => facts,
        Err(error) => {
            // Unless a stream was made, or may yet appear, the name is free again.
            if !matches!(error, Error::TimedOut(_) | Error::Conflict)
                && (plan.creation.is_none() || stream.describe().await == Ok(None))
            {
                shared.state.delete(&key, Expect::Version(version)).await?;
            }
            return Err(error);
        }
    };
    let start = shared
        .mappings
        .get()
        .find(name)
        .filter(|_| plan.creation.is_none())
        .map_or(Start::Earliest, |mapping| mapping.start);
    let (now, mut listed) = (shared.clock.now(), stream.list_shards().await?);
    listed.retain(|shard| shard.is_open || start != Start::Latest);
    let mut roots = oldest_shards(&listed);
    roots.sort_unstable_by_key(|shard| shard.keys);
    let ranges: Vec<HashRange> = roots.iter().map(|shard| shard.keys).collect();
    if !HashRange::tile(&ranges) {
        return Err(Error::Unavailable(format!("the shards of stream '{}' are changing", stream.name)));
    }
    let layout = Layout::new(&ranges, plan.partitions.unwrap_or(ranges.len() as u32));

    let mut wanted: BTreeMap<String, SavedShard> =
        roots.iter().map(|root| (root.id.to_string(), SavedShard::new(root.id, root.keys, &layout))).collect();
    let found = shared.state.load_all::<SavedShard>(&SavedShard::space(plan.id)).await?;
    // While the plan stands as it was, what has been found is from an attempt that did not finish.
    if shared.state.get(&key).await?.map(|record| record.version) != Some(version) {
        return Err(Error::Conflict);
    }
    for (id, shard) in found {
        match wanted.get(&id) == Some(&shard.value) {
            true => drop(wanted.remove(&id)),
            false => shared.state.delete(&shard.value.key(plan.id), Expect::Version(shard.version)).await?,
        }
    }
    let save = async |saved: SavedShard| shared.state.save_once(&saved.key(plan.id), saved).await.map(drop);
    let saves: Vec<_> = wanted.into_values().map(save).collect();
    stream::iter(saves).buffer_unordered(CONCURRENT_SAVES).try_collect::<()>().await?;

    // Numbering must start where it can be repeated, which is some way inside retention.
    let earliest = now - facts.retention + EXPIRY_MARGIN * 2;
    let start = earliest.max(match start {
        Start::Earliest => earliest,
        Start::Latest => now,
        Start::At(time) => time.min(now),
    });
    let binding = Binding {
        id: plan.id,
        stream: plan.stream,
        is_owned: plan.creation.is_some(),
        overrides: plan.overrides,
        layout,
        start: if start == earliest && facts.identity.created > earliest { Timestamp(0) } else { start },
        identity: facts.identity,
        wanted_partitions: 0,
    };
    shared.state.save(&key, &TopicRecord::Bound(binding.clone()), Expect::Version(version)).await?;
    Ok(binding)
}

async fn prepare_stream(
    shared: &Shared,
    stream: &Stream,
    key: &Key,
    plan: &mut Plan,
    version: &mut Version,
) -> Result<Facts> {
    let Some(Creation { shards, asked_at }) = plan.creation else { return await_active(stream).await };
    match describe_settled(stream).await? {
        Some(Facts { identity: Identity { created, .. }, .. })
            if asked_at.is_none_or(|asked| created.since(asked).max(asked.since(created)) > OWNERSHIP_WINDOW) =>
        {
            plan.creation = None;
            return Err(foreign_stream(stream));
        }
        Some(_) => {}
        None => {
            plan.creation = Some(Creation { shards, asked_at: Some(shared.clock.now()) });
            *version = shared.state.save(key, &TopicRecord::Planned(plan.clone()), Expect::Version(*version)).await?;
            match create_in_turn(stream, shards).await {
                // The SDK's retry finds the stream that its first attempt made.
                Err(error) if error.kind == Kind::InUse => {}
                // What was asked for earlier may be the very stream that uses up the quota.
                Err(error)
                    if error.kind == Kind::Throttled
                        && asked_at.is_some_and(|at| shared.clock.now().since(at) < STREAM_PATIENCE) =>
                {
                    return Err(Error::TimedOut(error.message));
                }
                Err(error) if error.kind != Kind::Unknown => {
                    plan.creation = None;
                    return Err(if error.kind == Kind::Throttled {
                        Error::Refused(error.message)
                    } else {
                        error.into()
                    });
                }
                created => created?,
            }
        }
    }
    // Before the topic is bound, so that no record is ever stored without the key.
    if let Some(kms_key) = shared.mappings.get().find(&key.name).and_then(|mapping| mapping.kms_key.clone())
        && !await_active(stream).await?.is_encrypted
    {
        let encrypted = stream.encrypt(&kms_key).await;
        if !await_active(stream).await?.is_encrypted {
            encrypted?;
        }
    }
    set_retention(stream, &Settings::new(plan.overrides.clone())?).await
}

/// AWS lets an account have only five streams in creation.
async fn create_in_turn(stream: &Stream, shards: u32) -> Result<(), AwsError> {
    let began = Instant::now();
    loop {
        match stream.create(shards).await {
            Err(error) if error.is_rate_limit() && began.elapsed() < STREAM_PATIENCE => sleep(MAX_POLL).await,
            outcome => return outcome,
        }
    }
}

pub fn foreign_stream(stream: &Stream) -> Error {
    Error::Refused(format!("stream '{}' exists and was not created by shardgate: add a mapping to use it", stream.name))
}

/// The shards that have no listed ancestor.
fn oldest_shards(listed: &[ListedShard]) -> Vec<ListedShard> {
    let closed: Vec<_> = listed.iter().filter(|shard| !shard.is_open).collect();
    let has_ancestor =
        |shard: &ListedShard| closed.iter().any(|other| other.id < shard.id && other.keys.overlaps(shard.keys));
    listed.iter().filter(|shard| !has_ancestor(shard)).cloned().collect()
}

async fn await_active(stream: &Stream) -> Result<Facts> {
    let facts = describe_until(stream, |status| *status == StreamStatus::Active).await?;
    facts.ok_or_else(|| Error::Failed(format!("stream '{}' does not exist", stream.name)))
}

/// Returns at once if the stream does not exist.
async fn describe_until(stream: &Stream, is_done: impl Fn(&StreamStatus) -> bool) -> Result<Option<Facts>> {
    let (began, mut pause) = (Instant::now(), FIRST_POLL);
    loop {
        let is_patient = began.elapsed() < STREAM_PATIENCE;
        match stream.describe().await {
            Ok(Some(facts)) if !is_done(&facts.status) && !is_patient => {
                return Err(Error::TimedOut(format!("stream '{}' is still {}", stream.name, facts.status)));
            }
            Ok(Some(facts)) if !is_done(&facts.status) => sleep(pause).await,
            Err(error) if error.is_rate_limit() && is_patient => sleep(MAX_POLL).await,
            facts => return Ok(facts?),
        }
        pause = pause.mul_f64(1.3).min(MAX_POLL);
    }
}

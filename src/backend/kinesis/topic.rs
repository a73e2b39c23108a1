//! One topic on Kinesis: what its reader, writer and replays share, and what Kafka clients call.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::types::StreamStatus;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::fan_out::Registration;
use super::marks::{EXPIRY_MARGIN, Mark};
use super::numbering::Routes;
use super::partition::{Lookup, Partition, Status};
use super::plain_writer::PlainWriter;
use super::record::{Binding, TopicRecord};
use super::shard::Shard;
use super::writer::Writer;
use super::{AtomicBool, Shared, archive, provision, replay};
use crate::aws::kinesis::{Facts, Stream};
use crate::batch::ValidBatch;
use crate::checkpoints::{Checkpoint, Offsets};
use crate::cluster::Epoch;
use crate::coalesced::Coalesced;
use crate::error::{Error, Result};
use crate::format::{Format, Packing};
use crate::layout::{HashKey, HashRange};
use crate::log::ReadLimit;
use crate::sequencer::ProducerView;
use crate::state::{Item, Version};
use crate::tasks::Tasks;
use crate::topics::settings::{RETENTION_MS, Settings};
use crate::topics::{
    Bounds, Leadership, Mappings, Receipt, ShardView, Slice, StreamView, Topic, TopicStore, WriteOptions,
};
use crate::types::{Offset, PartitionId, ShardId, Timestamp, TopicId};

/// The readers of a stream all ask about it at once. They share an answer that is this fresh.
const FACTS_LIFETIME: Duration = Duration::from_millis(400);
const GROWTH_POLL: Duration = Duration::from_millis(100);

pub struct KinesisTopic {
    pub(super) shared: Arc<Shared>,
    pub id: TopicId,
    pub(super) name: String,
    pub(super) stream: Stream,
    /// None for an adopted stream whose mapping names no format.
    pub(super) format: Option<Format>,
    pub(super) shards: RwLock<BTreeMap<ShardId, Arc<Shard>>>,
    pub(super) writer: Writer,
    pub(super) plain_writer: PlainWriter,
    pub(super) registration: Registration,
    pub(super) tasks: Tasks,
    pub(super) lineage_changed: Notify,
    pub(super) growth_failure: Mutex<Option<Error>>,
    pub(super) manifest: Mutex<archive::Manifest>,
    /// The partition and the last marker of each saved list of aborted transactions.
    pub(super) saved_aborts: Mutex<BTreeSet<(PartitionId, Offset)>>,
    /// By partition, the last shard to hold its anchor, once that has been looked up.
    pub(super) homes: RwLock<HashMap<PartitionId, ShardId>>,
    pub(super) refreshes: Coalesced<Result<()>>,
    /// The version of the topic's record and the cluster's view that the last whole refresh saw.
    pub(super) refreshed: Mutex<Option<(Version, u64)>>,
    /// A shard has been added, and the other gateways have not been told.
    pub(super) owes_news: AtomicBool,
    pub(super) is_archive_in_doubt: AtomicBool,
    this: Weak<Self>,
    view: RwLock<View>,
    binding_turn: tokio::sync::Mutex<()>,
    verified: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
}

struct View {
    binding: Arc<Binding>,
    facts: Facts,
    settings: Settings,
    partitions: Vec<Arc<Partition>>,
    is_published: bool,
}

impl KinesisTopic {
    /// A stream that is missing or cannot be described stops this topic, and not the gateway.
    pub(super) async fn load(shared: Arc<Shared>, name: String, binding: Binding) -> Result<Arc<Self>> {
        let format = format_of(&shared.mappings.get(), &name, &binding);
        let view = View {
            facts: provision::assumed_facts(&binding),
            settings: Settings::new(binding.overrides.clone())?,
            partitions: binding.layout.partitions().map(|_| shared.cache.add_partition()).collect(),
            is_published: false,
            binding: Arc::new(binding),
        };
        let topic = Arc::new_cyclic(|this| Self {
            id: view.binding.id,
            stream: shared.kinesis.stream(&view.binding.stream),
            tasks: shared.tasks.child(),
            shards: RwLock::default(),
            writer: Writer::default(),
            plain_writer: PlainWriter::default(),
            registration: Registration::default(),
            lineage_changed: Notify::new(),
            growth_failure: Mutex::default(),
            manifest: Mutex::default(),
            saved_aborts: Mutex::default(),
            homes: RwLock::default(),
            refreshes: Coalesced::default(),
            refreshed: Mutex::default(),
            owes_news: false.into(),
            is_archive_in_doubt: true.into(),
            this: this.clone(),
            view: RwLock::new(view),
            binding_turn: tokio::sync::Mutex::default(),
            verified: tokio::sync::Mutex::default(),
            shared,
            name,
            format,
        });
        // Until it is described, an adopted stream must count as keeping everything. The readers report a failure.
        topic.update_view(|_| ())?;
        let _ = topic.verify_stream().await;
        topic.refresh().await?;
        Ok(topic)
    }

    /// Publishes the topic and starts its tasks.
    pub(super) fn serve(self: Arc<Self>) -> Result<()> {
        // Serving it without its archive would look to consumers like a shorter topic.
        if self.shared.archive.is_none() && !self.manifest.lock().is_empty()
            || archive::check(&self.shared, &self.settings()).is_err()
        {
            return Err(Error::Failed(format!("topic '{}' needs its archive, and the config names none", self.name)));
        }
        self.shared.topics.insert(self.id, Arc::downgrade(&self));
        self.update_view(|view| view.is_published = true)?;
        self.start_readers();
        self.tasks.spawn(self.clone().keep_following());
        self.tasks.spawn(self.clone().keep_enforcing_retention());
        if self.shared.archive.is_some() {
            self.tasks.spawn(self.clone().keep_archiving());
        }
        match self.format {
            Some(Format::Packed(packing)) => self.tasks.spawn(Writer::run(self.clone(), packing)),
            Some(Format::Plain(_)) => self.tasks.spawn(PlainWriter::run(self.clone())),
            None => {}
        }
        Ok(())
    }

    pub(super) fn binding(&self) -> Arc<Binding> {
        self.view.read().binding.clone()
    }

    pub(super) fn facts(&self) -> Facts {
        self.view.read().facts.clone()
    }

    pub(super) fn settings(&self) -> Settings {
        self.view.read().settings.clone()
    }

    pub(super) fn partition(&self, id: PartitionId) -> Arc<Partition> {
        self.view.read().partitions[id.index()].clone()
    }

    pub(super) fn is_catching_up(&self) -> bool {
        let is_behind = |id| self.partition(id).status().is_pending() && self.leadership(id).is_ok();
        (0..self.binding().layout.partition_count()).map(PartitionId).any(is_behind)
    }

    pub(super) fn is_published(&self) -> bool {
        self.view.read().is_published
    }

    /// In order of id, so ancestors come first.
    pub(super) fn shards(&self) -> Vec<Arc<Shard>> {
        self.shards.read().values().cloned().collect()
    }

    /// The shards that a partition has lived in, oldest first.
    pub(super) fn chain(&self, partition: PartitionId) -> Vec<Arc<Shard>> {
        let anchor = self.binding().layout.partition(partition).map(|partition| partition.anchor);
        let holds_anchor = |shard: &&Arc<Shard>| anchor.is_some_and(|anchor| shard.saved.keys.contains(anchor));
        self.shards.read().values().filter(holds_anchor).cloned().collect()
    }

    pub(super) fn routes(&self, shard: &Shard, binding: &Binding) -> Routes {
        Routes::new(self.id, shard.saved.keys, &shard.saved.ranges, &binding.layout)
    }

    pub(super) fn subject(&self, shard: &Shard) -> String {
        format!("{} of stream '{}'", shard.id(), self.stream.name)
    }

    /// Records that arrived at this time or before may be about to expire.
    pub(super) fn horizon(&self) -> Timestamp {
        self.shared.clock.now() - self.view.read().facts.retention + EXPIRY_MARGIN
    }

    pub(super) fn writable(&self) -> Result<Format> {
        let (facts, stream) = (&self.view.read().facts, &self.stream.name);
        match self.format {
            None => Err(Error::Denied(format!("stream '{stream}' is read-only until its mapping names a `format`"))),
            Some(_) if facts.ignores_hash_keys => Err(Error::Refused(format!(
                "stream '{stream}' has AUTO record distribution, which would scatter a partition over its shards"
            ))),
            Some(format) => Ok(format),
        }
    }

    pub(super) fn note_tip(&self, partitions: &BTreeSet<PartitionId>, asked_at: Instant, epoch: Epoch) {
        if partitions.iter().filter(|&&id| self.partition(id).note_tip(asked_at, epoch)).count() > 0 {
            self.writer.has_work.notify_one();
        }
    }

    pub(super) fn stop_partitions(&self, partitions: impl Iterator<Item = PartitionId>, error: &Error) {
        partitions.for_each(|id| self.partition(id).stop(error));
        self.writer.has_work.notify_one();
    }

    pub(super) fn note_mark(&self, shard: &Shard, mark: Arc<Mark>) {
        if mark.is_jump {
            self.note_oldest(shard, mark.clone());
        }
        for (&id, state) in &mark.state.partitions {
            self.partition(id).reach_mark(state);
        }
        let is_final = mark.is_final;
        shard.note_newest(mark);
        // The reader would say so too, unless it loses its lease just now.
        if is_final {
            self.lineage_changed.notify_one();
        }
    }

    /// What lies before `mark` has expired, in the shard and so in its ancestors too.
    pub(super) fn note_oldest(&self, shard: &Shard, mark: Arc<Mark>) {
        for (&id, state) in &mark.state.partitions {
            self.partition(id).raise_stream_start(state.sequencer.next_offset());
        }
        shard.note_oldest(mark, None);
    }

    /// Has the readers of `keys` look for records now.
    pub(super) fn poke(&self, keys: HashRange) {
        let shards = self.shards.read();
        shards.values().filter(|shard| shard.saved.keys.overlaps(keys)).for_each(|shard| shard.has_news.notify_one());
    }

    fn poke_reader_of(&self, partition: PartitionId) {
        self.home(partition)
            .and_then(|id| self.shards.read().get(&id).cloned())
            .inspect(|shard| shard.has_news.notify_one());
    }

    /// A put for `anchor` was, or may have been, stored. If its shard is known, it must hold the anchor.
    pub(super) fn expect_put(&self, anchor: HashKey, stored_in: Option<ShardId>) {
        match stored_in.and_then(|id| self.shards.read().get(&id).cloned()) {
            Some(shard) if shard.saved.keys.contains(anchor) => shard.has_news.notify_one(),
            Some(_) => {
                self.view.write().facts.ignores_hash_keys = true;
                self.writable().err().inspect(|error| self.writer.fail_all(&Error::TimedOut(error.to_string())));
            }
            None => self.poke(HashRange { first: anchor, last: anchor }),
        }
    }

    /// Checks that the stream is still the one that the topic was bound to, and takes in its current facts.
    pub(super) async fn verify_stream(&self) -> Result<()> {
        let mut verified = self.verified.lock().await;
        if let Some((_, result)) = verified.as_ref().filter(|(at, _)| at.elapsed() < FACTS_LIFETIME) {
            return result.clone();
        }
        let result = match self.describe_own_stream().await {
            Ok(Ok(facts)) => self.update_view(|view| view.facts = facts),
            Ok(Err(fate)) => Err(Error::Failed(format!(
                "stream '{}' {fate}, so topic '{}' has stopped. Delete the topic to reset it, with its commits",
                self.stream.name, self.name
            ))),
            Err(error) => Err(error),
        };
        verified.insert((Instant::now(), result)).1.clone()
    }

    /// The stream's facts, or what has become of it.
    pub(super) async fn describe_own_stream(&self) -> Result<Result<Facts, &'static str>> {
        Ok(match self.stream.describe().await? {
            Some(facts) if facts.identity != self.binding().identity => Err("has been deleted and created again"),
            Some(facts) if facts.status != StreamStatus::Deleting => Ok(facts),
            _ => Err("no longer exists"),
        })
    }

    /// Changes the topic's record by a conditional write. `edit` may run more than once.
    pub(super) async fn change_binding(&self, edit: impl Fn(&mut Binding)) -> Result<Arc<Binding>> {
        let _turn = self.binding_turn.lock().await;
        let change = |record| match record {
            Some(TopicRecord::Bound(mut binding)) if binding.id == self.id => {
                edit(&mut binding);
                Ok(TopicRecord::Bound(binding))
            }
            _ => Err(Error::UnknownTopic),
        };
        if let TopicRecord::Bound(binding) = self.shared.state.update(&TopicRecord::key(&self.name), change).await? {
            self.adopt_binding(binding)?;
        }
        self.shared.cluster.announce();
        Ok(self.binding())
    }

    /// Takes in the topic's record as it is saved, and returns its version.
    pub(super) async fn reload_binding(&self) -> Result<Version> {
        let _turn = self.binding_turn.lock().await;
        match self.shared.state.load(&TopicRecord::key(&self.name)).await? {
            Some(Item { value: TopicRecord::Bound(binding), version }) if binding.id == self.id => {
                self.adopt_binding(binding).map(|()| version)
            }
            _ => Err(Error::UnknownTopic),
        }
    }

    fn adopt_binding(&self, binding: Binding) -> Result<()> {
        if binding == *self.binding() {
            return Ok(());
        }
        self.lineage_changed.notify_one();
        self.update_view(|view| {
            view.partitions
                .resize_with(binding.layout.partition_count() as usize, || self.shared.cache.add_partition());
            view.binding = Arc::new(binding);
        })
    }

    /// Takes the topic out of service.
    pub(super) fn close(&self) {
        self.retire(&Error::UnknownTopic);
        self.shared.catalog.withdraw(self.id);
        self.shared.topics.remove(&self.id);
    }

    /// Stops the topic's work, and leaves it listed until it is closed or opened again.
    pub(super) fn retire(&self, error: &Error) {
        self.tasks.stop();
        self.view.write().is_published = false;
        self.stop_partitions((0..self.binding().layout.partition_count()).map(PartitionId), error);
        self.plain_writer.queue.lock().fail(error);
        self.writer.fail_all(error);
    }

    fn update_view(&self, change: impl FnOnce(&mut View)) -> Result<()> {
        let mut view = self.view.write();
        change(&mut view);
        let mut overrides = view.binding.overrides.clone();
        if !view.binding.is_owned {
            overrides.entry(RETENTION_MS.into()).or_insert_with(|| view.facts.retention.as_millis().to_string());
        }
        view.settings = Settings::new(overrides)?;
        if view.is_published {
            self.shared.catalog.publish(Topic {
                id: self.id,
                name: self.name.clone(),
                partitions: view.binding.layout.partition_count(),
                ancestry: view.binding.layout.ancestry(),
                settings: view.settings.clone(),
                store: self.arc(),
            });
        }
        Ok(())
    }

    pub(super) fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("the topic is in use")
    }
}

#[async_trait]
impl TopicStore for KinesisTopic {
    fn home(&self, partition: PartitionId) -> Option<ShardId> {
        if let Some(&home) = self.homes.read().get(&partition) {
            return Some(home);
        }
        let found = self.chain(partition).last()?.id();
        Some(*self.homes.write().entry(partition).or_insert(found))
    }

    fn leadership(&self, partition: PartitionId) -> Result<Leadership> {
        let held = self.home(partition).and_then(|home| Some((home, self.shared.cluster.serving(self.slot(home))?)));
        held.filter(|_| !self.shared.is_handing_over.is_cancelled()).map(Some).ok_or(Error::Elsewhere)
    }

    fn write(&self, partition: PartitionId, batch: ValidBatch, options: &WriteOptions) -> Result<Receipt> {
        self.leadership(partition).map_err(|error| options.pipeline.refuse(error))?;
        let admitted = match (self.partition(partition).status(), self.writable()?) {
            (Status::Stopped(error), _) => Err(error),
            (_, Format::Packed(packing)) => self.writer.admit(self, packing, partition, &batch, options),
            (_, Format::Plain(plain)) => self.plain_writer.admit(self, plain, partition, &batch, options),
        };
        admitted.map_err(|error| options.pipeline.refuse(error))
    }

    fn check_transactions(&self) -> Result<()> {
        let has_consent = self.shared.mappings.get().find(&self.name).is_some_and(|mapping| mapping.transactions);
        self.writable()?.check_transactions(has_consent)
    }

    fn read(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Result<Slice> {
        self.leadership(partition)?;
        match self.partition(partition).look_up(offset, limit)? {
            Lookup::Found(slice) => Ok(slice),
            Lookup::PastTheEnd => {
                self.poke_reader_of(partition);
                Err(Error::Unavailable("the gateway has not read that far yet".into()))
            }
            Lookup::Missing(bounds, archived) => {
                self.tasks.spawn(replay::run(self.arc(), partition, offset, archived));
                Ok(Slice { bounds, extent: None, aborted: Vec::new() })
            }
        }
    }

    fn watch(&self, partition: PartitionId, waiter: &Arc<Notify>) {
        self.partition(partition).end.register(waiter);
    }

    fn start(&self, partition: PartitionId) -> Result<Offset> {
        Ok(self.partition(partition).start())
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.partition(partition)
            .bounds(|| self.leadership(partition).map(drop), || self.poke_reader_of(partition))
            .await
    }

    async fn skip_earlier(&self, partition: PartitionId, time: Timestamp) -> Result<Option<Offset>> {
        self.offset_before(partition, time).await
    }

    async fn max_timestamp(&self, partition: PartitionId) -> Result<Option<Timestamp>> {
        self.latest_timestamp(partition).await
    }

    fn size_bytes(&self, partition: PartitionId) -> u64 {
        self.leadership(partition).map_or(0, |_| self.retained_bytes(partition))
    }

    fn known_bounds(&self, partition: PartitionId) -> Option<Bounds> {
        let partition = self.leadership(partition).ok().map(|_| self.partition(partition))?;
        (partition.status() == Status::Live).then(|| partition.current_bounds())
    }

    fn peek(&self, partition: PartitionId, offset: Offset, limit: ReadLimit) -> Option<Slice> {
        self.partition(partition).peek(offset, limit)
    }

    fn producers(&self, partition: PartitionId) -> Result<Vec<ProducerView>> {
        self.leadership(partition).map(|_| self.partition(partition).producers())
    }

    fn retention(&self) -> Option<Duration> {
        let view = self.view.read();
        let in_stream = view.facts.retention.saturating_sub(EXPIRY_MARGIN);
        let limit = (!archive::is_archived(&view.settings)).then_some(in_stream);
        view.settings.retention.into_iter().chain(limit).min()
    }

    fn stream(&self) -> StreamView {
        let (binding, shards) = (self.binding(), self.shards());
        let has_history = shards.iter().any(|shard| shard.is_finished());
        let view = |shard: &Arc<Shard>| ShardView {
            id: shard.id(),
            keys: shard.saved.keys,
            parents: if has_history {
                self.parents_of(shard.saved.keys, shard.id()).iter().map(|parent| parent.id()).collect()
            } else {
                Vec::new()
            },
            is_open: !shard.is_finished(),
            partitions: binding.layout.anchored_in(shard.saved.keys).collect(),
            meter: shard.meter.clone(),
            behind: Some(shard.distance_from_tip()),
        };
        StreamView { name: self.stream.name.clone(), shards: shards.iter().map(view).collect() }
    }

    async fn offsets_after(&self, checkpoints: &BTreeMap<ShardId, Checkpoint>) -> Result<Offsets> {
        self.translate(checkpoints).await
    }

    async fn delete_records(&self, partition: PartitionId, offset: Offset) -> Result<()> {
        self.raise_start(partition, offset).await
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        archive::check(&self.shared, settings)?;
        let (own, wanted) = (self.facts().retention, provision::stream_retention(settings));
        let must_keep = settings.overrides.contains_key(RETENTION_MS) && !archive::is_archived(settings);
        if !self.binding().is_owned && wanted > own && must_keep {
            return Err(Error::Refused(format!(
                "stream '{}' keeps records for {} hours, and shardgate changes only streams that it created",
                self.stream.name,
                own.as_secs() / 3600
            )));
        }
        Ok(())
    }

    async fn configure(&self, mut settings: Settings) -> Result<()> {
        if !self.binding().is_owned {
            // The stream's own retention is only reported, so that it keeps following the stream.
            settings
                .overrides
                .retain(|name, _| name != RETENTION_MS || settings.retention != Some(self.facts().retention));
        } else if provision::stream_retention(&settings) != provision::stream_retention(&self.settings()) {
            self.verify_stream().await?;
            let facts = provision::set_retention(&self.stream, &settings).await?;
            self.update_view(|view| view.facts = facts)?;
        }
        self.change_binding(|binding| binding.overrides.clone_from(&settings.overrides)).await.map(drop)
    }

    async fn grow(&self, partitions: u32) -> Result<()> {
        self.writable()?;
        self.growth_failure.lock().take();
        self.change_binding(|binding| binding.wanted_partitions = partitions.max(binding.wanted_partitions)).await?;
        self.lineage_changed.notify_one();
        while self.binding().layout.partition_count() < partitions {
            tokio::time::sleep(GROWTH_POLL).await;
            if let Status::Stopped(error) = self.partition(PartitionId(0)).status() {
                return Err(error);
            }
            self.growth_failure.lock().take().map_or(Ok(()), Err)?;
            // Another gateway does the splitting, and this one takes in no news while it is changing the topic.
            if !self.is_steward()
                && let Err(error) = self.reload_binding().await
                && !error.is_transient()
            {
                return Err(error);
            }
            if self.binding().wanted_partitions < partitions {
                return Err(Error::Refused(format!(
                    "stream '{}' cannot be split: a gateway's log has the cause",
                    self.stream.name
                )));
            }
        }
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        provision::delete(self).await
    }
}

pub(super) fn format_of(mappings: &Mappings, topic: &str, binding: &Binding) -> Option<Format> {
    mappings.find(topic).and_then(|mapping| mapping.format).or(binding.is_owned.then_some(Format::Packed(Packing::Kpl)))
}

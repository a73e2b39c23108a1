//! Follows a shard's tip: numbers its records, fills the cache, confirms puts and saves marks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::marks::{EXPIRY_MARGIN, Mark};
use super::numbering::{Blocked, Numbered, Routes};
use super::poller::Poller;
use super::record::Binding;
use super::shard::Shard;
use super::source::Source;
use super::topic::KinesisTopic;
use crate::aws::Kind;
use crate::aws::kinesis::{Page, ShardRecord, StartAt};
use crate::cluster::{Epoch, Tenure};
use crate::error::{Error, Result};
use crate::types::Timestamp;

const MARK_INTERVAL: Duration = Duration::from_secs(10);
const MARK_BYTES: u64 = 8 << 20;
/// An idle shard is marked too, or its last mark would age out of retention.
const IDLE_MARK_INTERVAL: Duration = Duration::from_secs(15 * 60);
/// A mark has to hold the pieces of unfinished batches, so it waits this many intervals for there to be none.
const UNFINISHED_PATIENCE: u32 = 6;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STOPPED_RETRY_INTERVAL: Duration = Duration::from_secs(5);
const RECENT: Duration = Duration::from_secs(60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

struct Reader<'a> {
    topic: &'a Arc<KinesisTopic>,
    shard: &'a Arc<Shard>,
    epoch: Epoch,
    binding: Arc<Binding>,
    routes: Routes,
    /// The next mark, as it would be if it were saved now.
    progress: Mark,
    marked_at: Instant,
    marked_up_to: Timestamp,
    saving: Option<AbortOnDropHandle<Result<()>>>,
    reported_at: Instant,
}

/// Reads the shard to its end, or until the gateway hands over. After any error it starts again from the newest mark.
pub async fn run(topic: &Arc<KinesisTopic>, shard: &Arc<Shard>, tenure: Tenure) {
    let (subject, _reading) = (topic.subject(shard), shard.reading.lock().await);
    while let Err(error) = Reader::follow(topic, shard, tenure).await {
        shard.trouble.report(&subject, &error);
        if error.is_transient() {
            sleep(RETRY_INTERVAL).await;
        } else {
            topic.stop_partitions(topic.binding().layout.anchored_in(shard.saved.keys), &error);
            sleep(STOPPED_RETRY_INTERVAL).await;
        }
    }
    shard.trouble.clear(&subject);
    topic.lineage_changed.notify_one();
}

impl<'a> Reader<'a> {
    async fn follow(topic: &'a Arc<KinesisTopic>, shard: &'a Arc<Shard>, tenure: Tenure) -> Result<()> {
        let epoch = topic.shared.cluster.take_epoch(
            &topic.shared.state,
            topic.slot(shard.id()),
            tenure,
            topic.shared.clock.now(),
        );
        topic.verify_stream().await?;
        let (epoch, newest) = try_join(epoch, shard.marks.newest()).await?;
        topic.refresh().await?;
        let (binding, is_news) =
            (topic.binding(), newest.as_ref().is_some_and(|newest| newest.number > shard.newest().number));
        newest.into_iter().for_each(|newest| topic.note_mark(shard, newest));
        topic.advance_oldest(shard).await?;
        for id in binding.layout.anchored_in(shard.saved.keys).filter(|_| !shard.is_finished()) {
            // That mark may lie past this gateway's puts, which would then never be read back.
            if is_news && topic.partition(id).epoch().is_some() {
                topic.writer.fail(id, &Error::Conflict);
            }
            topic.partition(id).claim();
        }
        let mut progress = Mark::clone(&shard.newest());
        let (routes, marked_up_to, now) = (routes_for(topic, shard, &binding), progress.read_up_to, Instant::now());
        progress.advance();
        let mut reader = Self {
            topic,
            shard,
            epoch,
            binding,
            routes,
            progress,
            marked_at: now,
            marked_up_to,
            saving: None,
            reported_at: now,
        };
        if reader.progress.retention < topic.facts().retention {
            reader.give_up_what_expired_earlier().await?;
        }
        let mut source = Source::new(topic, shard, epoch);
        while !reader.progress.is_final {
            // Taken before the read, so that a pause of the machine never counts as time that was read.
            let began = topic.shared.clock.now();
            let Some(read) = topic.shared.is_handing_over.run_until_cancelled(reader.read(&mut source)).await else {
                return if reader.progress.span.records > 0 {
                    reader.mark_now().await
                } else {
                    reader.await_saving().await
                };
            };
            let (page, asked_at) = read?;
            // Checked after the read, since records may have expired while it was held up.
            if reader.progress.read_up_to + source.crossed_empty() <= topic.horizon() {
                reader.jump(topic.horizon() + EXPIRY_MARGIN).await?;
                source = Source::new(topic, shard, epoch);
                continue;
            }
            reader.take_in(&page.records).await?;
            if page.is_at_tip() {
                reader.progress.read_up_to = reader.progress.read_up_to.max(began);
            }
            reader.progress.is_final = page.is_last;
            reader.show_progress(&page, asked_at);
            reader.mark_if_due().await?;
        }
        Ok(())
    }

    /// The retention was raised at some time since the last mark. Only the oldest record tells what went before that.
    async fn give_up_what_expired_earlier(&mut self) -> Result<()> {
        let (topic, mut poller) = (self.topic, Poller::starting_at(StartAt::Oldest));
        let mut expired_before = topic.shared.clock.now() - self.progress.retention;
        loop {
            let page = match poller.next(topic, self.shard, &self.progress, 1).await {
                Err(error) if matches!(error.kind, Kind::NotFound | Kind::Invalid) => break,
                page => page?,
            };
            expired_before = page.records.iter().map(|record| record.arrival).fold(expired_before, Timestamp::min);
            if !page.records.is_empty() || page.is_last || page.is_at_tip() {
                break;
            }
        }
        if self.progress.read_up_to < expired_before {
            return self.jump(self.progress.read_up_to.max(topic.horizon() + EXPIRY_MARGIN)).await;
        }
        let ends = self.shard.ends();
        let cuts_off = |mark: &Mark| mark.cuts_off_earlier(expired_before - Duration::from_millis(1));
        let oldest = self.shard.marks.search(ends.oldest, ends.newest, cuts_off).await?;
        topic.note_oldest(self.shard, oldest.clone());
        self.shard.marks.delete_before(oldest.number).await?;
        self.mark_now().await
    }

    async fn read(&self, source: &mut Source<'_>) -> Result<(Page, Instant)> {
        let error = match source.next(&self.progress, &self.routes.partitions).await {
            Ok(page) => return Ok(page),
            Err(error) => error,
        };
        if matches!(error.kind, Kind::NotFound | Kind::Invalid) {
            self.topic.verify_stream().await?;
            // A closed shard vanishes once all of its records have expired.
            if !self.topic.stream.list_shards().await?.iter().any(|listed| listed.id == self.shard.id()) {
                return Ok((Page { records: Vec::new(), behind: Duration::ZERO, is_last: true }, Instant::now()));
            }
        }
        Err(error.into())
    }

    /// Numbers and publishes as many of the records as it can.
    async fn take_in(&mut self, records: &[ShardRecord]) -> Result<()> {
        // A put in this page may be for a partition that was added while the page was read.
        self.refresh_routes();
        let (mut numbered, mut outcome) = (Numbered::default(), Ok(()));
        for record in records {
            if !self.progress.state.position.is_before(record) {
                continue;
            }
            if !self.progress.span.has_room_for(record) {
                self.publish(std::mem::take(&mut numbered)).await?;
                self.mark_now().await?;
            }
            outcome = self.number_one(record, &mut numbered).await;
            if outcome.is_err() {
                break;
            }
        }
        self.publish(numbered).await.and(outcome)
    }

    async fn number_one(&mut self, record: &ShardRecord, numbered: &mut Numbered) -> Result<()> {
        loop {
            match self.progress.state.number(&self.routes, record, numbered) {
                Ok(()) => break,
                Err(Blocked::Dormant(key)) => {
                    self.topic.change_binding(|binding| _ = binding.layout.wake(key)).await?;
                    tracing::info!(
                        "topic '{}' has a new partition, for records that Kinesis producers wrote",
                        self.topic.name
                    );
                    self.refresh_routes();
                }
                Err(Blocked::UnknownPartition) => {
                    self.topic.reload_binding().await?;
                    self.refresh_routes();
                    // If the layout does not have it now, it never had.
                    self.routes.unknown_from = None;
                }
                Err(Blocked::UnknownVersion(version)) => {
                    return Err(Error::Unreadable(format!(
                        "record {} has an envelope of version {version}, from a later release: upgrade this gateway",
                        record.sequence.0
                    )));
                }
            }
        }
        self.routes.unknown_from = Some(self.binding.layout.partition_count());
        self.progress.span.add(record);
        self.progress.read_up_to = self.progress.read_up_to.max(self.progress.state.clock);
        // A backlog that is being caught up with is not traffic.
        if self.topic.shared.clock.now().since(record.arrival) < RECENT {
            self.shard.meter.count_write(1, record.data.len());
        }
        Ok(())
    }

    async fn publish(&mut self, numbered: Numbered) -> Result<()> {
        for batch in &numbered.batches {
            self.topic.partition(batch.partition).append(batch, self.shard.id())?;
        }
        let (newest, state) = (self.shard.newest(), &self.progress.state);
        if state.partitions.keys().any(|&partition| state.next_offset(partition) > newest.ceiling(partition)) {
            self.mark_now().await?;
        }
        if !numbered.batches.is_empty() {
            self.progress.state.partitions.iter().for_each(|(&id, state)| self.topic.partition(id).publish(state));
        }
        for put in numbered.puts {
            let log_start = self.topic.partition(put.partition).start();
            self.topic.writer.handle_read_back(put, log_start);
        }
        Ok(())
    }

    fn show_progress(&mut self, page: &Page, asked_at: Instant) {
        *self.shard.behind.lock() = (page.behind, Instant::now());
        if self.shard.trouble.get().is_some() {
            self.shard.trouble.clear(&self.topic.subject(self.shard));
        }
        if page.is_at_tip() {
            self.topic.note_tip(&self.routes.partitions, asked_at, self.epoch);
            self.reported_at = Instant::now();
        } else if !page.is_last && self.reported_at.elapsed() >= PROGRESS_INTERVAL {
            tracing::info!("{}: catching up, {} s behind", self.topic.subject(self.shard), page.behind.as_secs());
            self.reported_at = Instant::now();
        }
    }

    async fn mark_if_due(&mut self) -> Result<()> {
        if self.progress.is_final {
            return if self.shard.is_finished() { Ok(()) } else { self.mark_now().await };
        }
        if self.saving.as_ref().is_some_and(|saving| !saving.is_finished()) {
            return Ok(());
        }
        self.await_saving().await?;
        let Mark { span, state, read_up_to, .. } = &self.progress;
        let patience = if state.has_unfinished_batch() { UNFINISHED_PATIENCE } else { 1 };
        let waited = self.marked_at.elapsed();
        if span.records > 0 && (waited >= MARK_INTERVAL * patience || span.bytes >= MARK_BYTES * u64::from(patience))
            || read_up_to.since(self.marked_up_to) >= IDLE_MARK_INTERVAL
        {
            self.begin_mark();
        }
        Ok(())
    }

    async fn mark_now(&mut self) -> Result<()> {
        self.await_saving().await?;
        self.begin_mark();
        self.await_saving().await
    }

    /// Saves in the background, so that a slow state store does not delay acknowledgements.
    fn begin_mark(&mut self) {
        self.progress.state.sweep();
        self.progress.reserve_offsets();
        self.progress.retention = self.topic.facts().retention;
        let (topic, shard, mark) = (self.topic.clone(), self.shard.clone(), Arc::new(self.progress.clone()));
        (self.marked_at, self.marked_up_to) = (Instant::now(), mark.read_up_to);
        self.progress.advance();
        self.saving = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                match topic.save_aborts(&shard.newest(), &mark).and_then(|()| shard.marks.save(&mark)).await {
                    Err(Error::Unavailable(cause) | Error::TimedOut(cause)) => {
                        tracing::warn!("{}: cannot save a mark: {cause}; trying again", topic.subject(&shard));
                        sleep(RETRY_INTERVAL).await;
                    }
                    saved => return saved.map(|()| topic.note_mark(&shard, mark)),
                }
            }
        })));
    }

    async fn await_saving(&mut self) -> Result<()> {
        match self.saving.take() {
            Some(saving) => saving.await.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string()))),
            None => Ok(()),
        }
    }

    /// Records may have expired unread, or read and unmarked. Their number cannot be known, so offsets go on from
    /// the ceiling, which none of them can have reached.
    async fn jump(&mut self, to: Timestamp) -> Result<()> {
        self.await_saving().await?;
        let unread_for = self.topic.shared.clock.now().since(self.progress.read_up_to).as_secs() / 3600;
        self.progress.jump_to(to);
        self.mark_now().await?;
        self.shard.meter.offset_jumps.add(1);
        let offsets: Vec<_> =
            self.routes.partitions.iter().map(|&id| format!("{id}:{}", self.progress.state.next_offset(id))).collect();
        tracing::error!(
            "{}: records may have been lost: the shard went unread for {unread_for} hours, which reaches the stream's \
             retention. Partitions go on at these offsets: {}",
            self.topic.subject(self.shard),
            offsets.join(" ")
        );
        Ok(())
    }

    fn refresh_routes(&mut self) {
        let binding = self.topic.binding();
        if !Arc::ptr_eq(&binding, &self.binding) {
            (self.routes, self.binding) = (routes_for(self.topic, self.shard, &binding), binding);
        }
    }
}

/// Only the reader goes past the marks, so only it can meet a partition that its layout lacks.
fn routes_for(topic: &KinesisTopic, shard: &Shard, binding: &Binding) -> Routes {
    let mut routes = topic.routes(shard, binding);
    routes.unknown_from = Some(binding.layout.partition_count());
    routes
}

//! Drives a delivery that buffers: reads, transforms, sends, and writes each buffer's objects exactly once.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use super::Pipeline;
use super::book::{Book, Intent};
use super::buffer::Buffer;
use super::record::Record;
use super::render::{Object, Rendered, render};
use super::run::Run;
use super::send::Sender;
use super::source::{Source, WAIT};
use super::transform::{self, Fate};
use crate::blocking;
use crate::checkpoints::Offsets;
use crate::error::Result;
use crate::objects::Objects;

const CONCURRENT_PUTS: usize = 8;

struct Driver<'a> {
    run: &'a Run,
    pipeline: &'a Pipeline,
    objects: Objects,
    book: Book,
    source: Source<'a>,
    /// Read, and not in a buffer yet.
    waiting: VecDeque<(Record, Option<Fate>)>,
}

pub async fn run(run: &Run, pipeline: &Pipeline, mut book: Book) -> Result<Infallible> {
    let objects = run.persist(|| Objects::open(&pipeline.to, None)).await;
    run.note_success();
    if let Some(Intent { until, names, .. }) = book.progress.intent.clone()
        && run
            .persist(|| try_join_all(names.iter().map(|name| objects.exists(name))))
            .await
            .into_iter()
            .all(|exists| exists)
    {
        book.progress.offsets.extend(until);
        book.progress.intent = None;
        book.save().await?;
        *run.place.lock() = Some((book.progress.topic, book.progress.offsets.clone()));
    }
    let source = Source::whole(run, book.progress.topic, book.progress.offsets.clone());
    let mut driver = Driver { run, pipeline, objects, book, source, waiting: VecDeque::new() };
    loop {
        let (expired, buffer) = (run.expired.get(), driver.fill().await?);
        // The objects of an earlier attempt may be all that is left of some records, so they stay.
        driver.book.progress.intent.take_if(|_| run.expired.get() > expired);
        driver.flush(buffer).await?;
    }
}

impl Driver<'_> {
    /// With an intent left from an earlier attempt, the buffer gets exactly the records that it had then.
    async fn fill(&mut self) -> Result<Buffer> {
        self.source.until = self.book.progress.intent.as_ref().map(|intent| intent.until.clone());
        let (is_repeat, mut buffer, mut began) = (self.source.until.is_some(), Buffer::default(), Instant::now());
        loop {
            while (is_repeat || !buffer.is_full(self.pipeline))
                && let Some((record, fate)) = self.waiting.pop_front()
            {
                buffer.push(self.pipeline, record, fate);
            }
            if buffer.oldest.is_none() {
                began = Instant::now();
            }
            let waited = buffer
                .oldest
                .filter(|_| self.source.is_caught_up())
                .map_or(Duration::ZERO, |oldest| self.run.clock.now().since(oldest));
            let left = self.pipeline.interval.saturating_sub(waited.max(began.elapsed()));
            let is_due = match buffer.oldest {
                _ if is_repeat => self.source.is_finished(),
                Some(_) => left.is_zero() || buffer.is_full(self.pipeline),
                // Markers and expired records are passed at once.
                None => self.source.reached != self.book.progress.offsets,
            };
            if is_due {
                return Ok(buffer);
            }

            let records = self.source.take(if buffer.oldest.is_some() { WAIT.min(left) } else { WAIT }).await?;
            let mut fates = match &self.pipeline.transform {
                Some(url) => transform::apply(self.run, url, &records).await,
                None => Vec::new(),
            }
            .into_iter();
            self.waiting.extend(records.into_iter().map(|record| (record, fates.next())));
        }
    }

    async fn flush(&mut self, mut buffer: Buffer) -> Result<()> {
        let (mut reached, run) = (self.source.reached.clone(), self.run);
        self.waiting.iter().rev().for_each(|(record, _)| _ = reached.insert(record.partition, record.offset));
        let (total, dropped) =
            (buffer.data.values().map(Vec::len).sum::<usize>() + buffer.failures.len(), buffer.dropped);
        if let Some(service) = &self.pipeline.send {
            let sender = Sender { run, service, topic: self.book.progress.topic };
            buffer
                .failures
                .extend(sender.send(std::mem::take(&mut buffer.data).into_values().flatten().collect()).await);
        }

        let earlier = self.book.progress.intent.take();
        let id = earlier.as_ref().map_or_else(Uuid::new_v4, |intent| intent.id);
        let (spec, pipeline, now) = (run.spec.clone(), self.pipeline.clone(), run.clock.now());
        let rendered = blocking::run(move || render(&spec, &pipeline, buffer, id, now)).await?;
        self.write(&rendered, id, &reached, earlier.map(|intent| intent.names).unwrap_or_default()).await?;

        (self.book.progress.offsets, self.book.progress.intent) = (reached.clone(), None);
        self.book.save().await?;
        *run.place.lock() = Some((self.book.progress.topic, reached));
        for (tally, count) in
            [(&run.delivered, total - rendered.failed), (&run.failed, rendered.failed), (&run.dropped, dropped)]
        {
            tally.add(count);
        }
        run.note_success();
        Ok(())
    }

    async fn write(&mut self, rendered: &Rendered, id: Uuid, reached: &Offsets, earlier: Vec<String>) -> Result<()> {
        let written: BTreeSet<&String> =
            rendered.objects.iter().chain(&rendered.manifest).map(|object| &object.name).collect();
        let stale: Vec<&String> = earlier.iter().filter(|name| !written.contains(name)).collect();
        if written.is_empty() && stale.is_empty() {
            return Ok(());
        }
        let mut until = reached.clone();
        until.retain(|partition, end| self.book.progress.offsets.get(partition) != Some(end));
        self.book.progress.intent =
            Some(Intent { id, until, names: written.iter().chain(&stale).map(|&name| name.clone()).collect() });
        self.book.save().await?;

        let (run, objects) = (self.run, &self.objects);
        earlier.iter().try_for_each(|name| objects.discard_unfinished(name))?;
        for name in stale {
            run.persist(|| objects.delete(name)).await;
        }
        let put = async |Object { name, body }: &Object| run.persist(|| objects.put(name, vec![body.clone()])).await;
        let puts: Vec<_> = rendered.objects.iter().map(put).collect();
        stream::iter(puts).buffer_unordered(CONCURRENT_PUTS).collect::<()>().await;
        if let Some(manifest) = &rendered.manifest {
            put(manifest).await;
        }
        Ok(())
    }
}

//! Copies one partition.
//!
//! Where source offsets skip, that is written down before the records leave. So after a crash the last sequence number
//! at the target tells exactly where to go on, and a request that is still on its way is a repeat that the broker knows.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ProduceRequest;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::book::{Book, Count, Page};
use super::ledger::{Entry, Subject};
use super::packing::Packer;
use super::topic::Mirrored;
use super::{Mirror, PRODUCE, REQUEST_TIMEOUT, refusal};
use crate::batch::Batch;
use crate::kafka::client::{ClientError, Position, Result, Route, produce_request};
use crate::trouble::Trouble;
use crate::types::Offset;

const FETCH_BYTES: i32 = 2 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// A broker remembers a producer's last five batches.
const IN_FLIGHT: usize = 5;
/// The ledger is read whole at each start, and the target from the last entry on.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Lane {
    pub subject: Subject,
    pub book: Mutex<Book>,
    /// The source's last stable offset.
    pub end: watch::Sender<Offset>,
    /// The count and the source offset that the ledger has.
    saved: tokio::sync::Mutex<(Count, Offset)>,
    pub trouble: Trouble,
    pub is_recovered: AtomicBool,
}

impl Lane {
    pub fn new(subject: Subject, book: Book) -> Self {
        let saved = tokio::sync::Mutex::new((book.copied(), book.source_next));
        Self {
            subject,
            end: watch::Sender::new(book.source_next),
            book: Mutex::new(book),
            saved,
            trouble: Trouble::default(),
            is_recovered: false.into(),
        }
    }

    pub fn remaining(&self) -> i64 {
        (self.end.borrow().0 - self.book.lock().copied_up_to().0).max(0)
    }

    pub async fn run(self: Arc<Self>, mirror: Arc<Mirror>, topic: Arc<Mirrored>) {
        let name = format!("{}-{}", self.subject.topic, self.subject.partition);
        loop {
            let Err(error) = self.follow(&mirror, &topic, &name).await;
            self.is_recovered.store(false, Ordering::Release);
            // A batch from before a crash, or from a second mirror, has come first.
            let is_overtaken =
                matches!(error.code(), Some(Code::OutOfOrderSequenceNumber | Code::DuplicateSequenceNumber));
            self.trouble.report(
                &name,
                &if is_overtaken { crate::error::Error::Unavailable(error.to_string()) } else { error.into() },
            );
            sleep(RETRY_INTERVAL).await;
        }
    }

    pub fn entry(&self, topic: &Mirrored, page: Page) -> Entry {
        Entry {
            subject: self.subject.clone(),
            source_id: topic.source_id,
            upstream: topic.upstream.lock().clone(),
            page,
        }
    }

    /// Writes down what the book has gained. With `must`, even if that is only a plan.
    pub async fn save(&self, mirror: &Mirror, topic: &Mirrored, must: bool) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let page = self.book.lock().page(saved.0);
        let reached = (page.copied, page.source_next);
        if must || reached != *saved {
            mirror.pen.write(&mirror.to, &self.entry(topic, page)).await?;
            *saved = reached;
            self.book.lock().forget_oldest(reached.0);
        }
        Ok(())
    }

    async fn follow(&self, mirror: &Mirror, topic: &Mirrored, name: &str) -> Result<Infallible> {
        let (mut ends, mut is_planned) = (self.end.subscribe(), false);
        mirror.in_turn(self.recover(mirror, topic)).await?;
        if self.remaining() == 0 {
            self.trouble.clear(name);
        }
        self.is_recovered.store(true, Ordering::Release);
        let mut saved_at = Instant::now();
        loop {
            let next = self.book.lock().source_next;
            let has_more =
                timeout_at(saved_at + SAVE_INTERVAL, ends.wait_for(|&end| end > next).map(drop)).await.is_ok();
            if has_more {
                mirror.in_turn(self.copy_some(mirror, topic, next, &mut is_planned)).await?;
            }
            self.trouble.clear(name);
            if saved_at.elapsed() >= SAVE_INTERVAL {
                self.save(mirror, topic, false).await?;
                saved_at = Instant::now();
            }
        }
    }

    /// Looks through the target for the copies that the book does not have.
    async fn recover(&self, mirror: &Mirror, topic: &Mirrored) -> Result<()> {
        let Subject { origin, topic: name, partition, target_id } = &self.subject;
        if mirror.to.topic(name).await?.is_none_or(|found| found.id != *target_id) {
            return Err(ClientError::Lost("the topic has been deleted at the target".into()));
        }
        let start = mirror.to.offset(name, *partition, Position::Start).await?;
        let unseen = Some(self.book.lock().target_next).filter(|&next| next < start);
        let remembered = match unseen {
            Some(_) => mirror.to.next_sequence(name, *partition, origin.0).await?,
            None => None,
        };
        let end = mirror.to.offset(name, *partition, Position::End).await?;
        let is_new = {
            let book = self.book.lock();
            book.source.offset_of(0).is_none() && book.copied() == 0
        };
        loop {
            let next = self.book.lock().target_next.max(start);
            if next >= end {
                break;
            }
            let fetched = mirror.to.fetch_undecided(name, *partition, next, FETCH_BYTES).await?;
            let mut book = self.book.lock();
            for (offset, batch) in &fetched.batches {
                match batch.producer().filter(|stamp| stamp.id == origin.0) {
                    Some(_) if is_new => {
                        return Err(refusal(
                            "the target holds copies from this source, and the ledger has no word of them",
                        ));
                    }
                    Some(stamp) => book.note_copy(*offset, stamp.first_sequence, batch.span()),
                    None => {}
                }
                book.target_next = *offset + batch.span();
            }
            book.target_next = fetched.next;
        }
        if let Some((offset, next_sequence)) = unseen.zip(remembered).filter(|_| !is_new) {
            self.book.lock().note_expired_copies(offset, next_sequence);
        }
        self.book.lock().resume();
        self.save(mirror, topic, false).await
    }

    async fn copy_some(&self, mirror: &Mirror, topic: &Mirrored, from: Offset, is_planned: &mut bool) -> Result<()> {
        let Subject { origin, topic: name, partition, .. } = &self.subject;
        let fetched = match mirror.from.fetch(name, *partition, from, FETCH_BYTES, FETCH_WAIT).await {
            Err(error) if error.code() == Some(Code::OffsetOutOfRange) => {
                return self.skip_expired(mirror, from, error).await;
            }
            fetched => fetched?,
        };
        let packed = {
            let book = &mut *self.book.lock();
            let packer = Packer {
                origin: *origin,
                target: mirror.target,
                max_batch_bytes: topic.max_batch_bytes,
                track: &mut book.source,
            };
            let packed = packer.pack(&fetched.batches, from).map_err(|error| refusal(&error.to_string()))?;
            book.source_next = packed.stopped_at.unwrap_or(fetched.next);
            packed
        };
        // The ledger may still have a plan from before an error, which this one has to replace.
        if !packed.batches.is_empty() && (packed.new_points > 0 || !std::mem::replace(is_planned, true)) {
            self.save(mirror, topic, true).await?;
        }
        self.send(mirror, topic, &packed.batches).await
    }

    async fn send(&self, mirror: &Mirror, topic: &Mirrored, batches: &[Batch]) -> Result<()> {
        let (Subject { topic: name, partition, .. }, false) = (&self.subject, batches.is_empty()) else {
            return Ok(());
        };
        let route = Route::Leader(name.clone(), *partition);
        let (mut connection, mut sent) = (mirror.to.connect(&route).await?, 0);
        for (answered, batch) in batches.iter().enumerate() {
            let exchange = async {
                // A broker that does not know the producer would take the second batch after refusing the first.
                let window = if answered == 0 { 1 } else { IN_FLIGHT };
                while let Some(next) = batches.get(sent).filter(|_| sent < answered + window) {
                    connection
                        .send(&produce_request(name, *partition, next.bytes().clone(), REQUEST_TIMEOUT), PRODUCE)
                        .await?;
                    sent += 1;
                }
                mirror.to.produced(&route, &connection.receive::<ProduceRequest>().await?)
            };
            let offset = exchange.await.inspect_err(|_| mirror.to.forget(&route))?;
            let mut book = self.book.lock();
            if offset < book.target_next {
                return Err(refusal(
                    "the target does not keep a batch's partition and offset: it needs format `kpl` or `kafka`",
                ));
            }
            book.target.push(offset, batch.count().into());
            book.target_next = offset + batch.count();
            topic.copied_records.add(batch.count() as usize);
            topic.copied_bytes.add(batch.bytes().len());
        }
        mirror.to.release(connection);
        Ok(())
    }

    async fn skip_expired(&self, mirror: &Mirror, from: Offset, error: ClientError) -> Result<()> {
        let Subject { topic, partition, .. } = &self.subject;
        let start = Some(mirror.from.offset(topic, *partition, Position::Start).await?)
            .filter(|&start| start > from)
            .ok_or(error)?;
        if from > Offset(0) {
            tracing::error!(
                "{topic}-{partition}: offsets {from} up to {start} left the source before they were copied"
            );
            mirror.expired_offsets.add((start.0 - from.0) as usize);
        }
        self.book.lock().source_next = start;
        Ok(())
    }
}

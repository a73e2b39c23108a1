//! The topic in which mirrors write down their books, on the cluster that they copy to.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::book::{Book, Page};
use super::{PRODUCE, REQUEST_TIMEOUT};
use crate::batch::{Batch, BatchBuilder, MAX_INFLATED_BYTES, Records};
use crate::clock::Clock;
use crate::coalesced::Coalesced;
use crate::kafka::client::{Client, ClientError, Position, Result, Route, produce_request};
use crate::layout::HashKey;
use crate::stored;
use crate::topics::settings::{Overrides, RETENTION_MS};
use crate::types::Offset;

pub const TOPIC: &str = "shardgate-mirror";
/// Kinesis keeps nothing longer without an archive.
const LONGEST_STREAM_RETENTION: Duration = Duration::from_hours(365 * 24);
const BATCH_BYTES: usize = 256 << 10;
const FETCH_BYTES: i32 = 4 << 20;

/// Names a cluster, and is the producer id of every batch that is copied from it. Brokers count their own ids up from
/// far below, so a copy can be told from any other batch with no state at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin(pub i64);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub origin: Origin,
    pub topic: String,
    /// Of the topic at the target. One that is made anew gets a new book.
    pub target_id: Uuid,
    pub partition: i32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub subject: Subject,
    pub source_id: Uuid,
    /// The clusters whose records have reached the source through other mirrors.
    pub upstream: BTreeSet<Origin>,
    pub page: Page,
}

#[derive(Default)]
pub struct Contents {
    next: Option<Offset>,
    /// Each with its last entry, less the page.
    pub books: HashMap<Subject, (Book, Entry)>,
}

#[derive(Default)]
pub struct Pen {
    unwritten: Mutex<VecDeque<Bytes>>,
    writing: Coalesced<Result<()>>,
}

impl Origin {
    pub fn of(cluster_id: &str) -> Self {
        Self(1 << 62 | (HashKey::of(cluster_id.as_bytes()).0 >> 72) as i64)
    }
}

pub async fn create(client: &Client) -> Result<()> {
    let keeping = |retention: String| {
        Overrides::from([
            (RETENTION_MS.into(), retention),
            ("cleanup.policy".into(), "delete".into()),
            ("retention.bytes".into(), "-1".into()),
        ])
    };
    if client.topic(TOPIC).await?.is_some() {
        return Ok(());
    }
    match client.create(TOPIC, 1, &keeping("-1".into())).await {
        Err(error) if error.code() == Some(Code::InvalidConfig) => {
            client.create(TOPIC, 1, &keeping(LONGEST_STREAM_RETENTION.as_millis().to_string())).await
        }
        created => created,
    }
}

impl Contents {
    /// Takes in the entries that have been added since the last call, if `is_wanted` picks them.
    pub async fn catch_up(&mut self, client: &Client, mut is_wanted: impl FnMut(&Entry) -> bool) -> Result<()> {
        if self.next.is_none() && client.topic(TOPIC).await?.is_none() {
            return Ok(());
        }
        let (start, end) =
            (client.offset(TOPIC, 0, Position::Start).await?, client.offset(TOPIC, 0, Position::End).await?);
        while let Some(next) = Some(self.next.map_or(start, |next| next.max(start))).filter(|&next| next < end) {
            let fetched = client.fetch(TOPIC, 0, next, FETCH_BYTES, Duration::from_secs(1)).await?;
            for (_, batch) in &fetched.batches {
                let records = batch.inflate(MAX_INFLATED_BYTES).map_err(unreadable)?;
                for record in Records::new(&records) {
                    let mut entry: Entry =
                        stored::decode(record.map_err(unreadable)?.value.unwrap_or_default()).map_err(unreadable)?;
                    if is_wanted(&entry) {
                        let mut book = self.books.remove(&entry.subject).map(|(book, _)| book).unwrap_or_default();
                        book.apply(&std::mem::take(&mut entry.page));
                        self.books.insert(entry.subject.clone(), (book, entry));
                    }
                }
            }
            self.next = Some(fetched.next);
        }
        Ok(())
    }
}

impl Pen {
    /// After an error the entry is still written before any later one. A repeat of it does no harm.
    pub async fn write(&self, client: &Client, entry: &Entry) -> Result<()> {
        self.unwritten.lock().push_back(stored::encode(entry));
        self.writing.fresh(self.write_out(client)).await
    }

    async fn write_out(&self, client: &Client) -> Result<()> {
        let (route, mut owed) = (Route::Leader(TOPIC.into(), 0), self.unwritten.lock().len());
        while owed > 0 {
            let mut builder = BatchBuilder::new(Clock::default().now());
            for entry in self.unwritten.lock().iter().take(owed) {
                builder.push(None, entry);
                if builder.size_bytes() > BATCH_BYTES {
                    break;
                }
            }
            let batch: Batch = builder.finish();
            client.produced(
                &route,
                &client
                    .call(&route, &produce_request(TOPIC, 0, batch.bytes().clone(), REQUEST_TIMEOUT), PRODUCE)
                    .await?,
            )?;
            self.unwritten.lock().drain(..batch.count() as usize);
            owed -= batch.count() as usize;
        }
        Ok(())
    }
}

fn unreadable(cause: impl ToString) -> ClientError {
    ClientError::Refused { code: Code::InvalidRecord, subject: format!("topic '{TOPIC}'"), detail: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_read_as_format_2_wrote_it() {
        let subject =
            Subject { origin: Origin::of("cluster"), topic: "t".into(), target_id: Uuid::from_u128(1), partition: 2 };
        let page = Page {
            source: vec![(3, Offset(4))],
            target: vec![(5, Offset(6))],
            copied: 7,
            source_next: Offset(8),
            target_next: Offset(9),
        };
        let released = "ApSUz0AGstS5G1yeoXTEEAAAAAAAAAAAAAAAAAAAAAECxBAAAAAAAAAAAAAAAAAAAAAKkQuVkZIDBJGSBQYHCAniB7Q0";
        stored::assert_released(
            released,
            &Entry { subject, source_id: Uuid::from_u128(10), upstream: [Origin(11)].into(), page },
        );
    }
}

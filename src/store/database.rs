//! The SQLite file that holds the last checkpoint: saved state, and where each log stood.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::PartitionKey;
use super::journal::Counters;
use super::partition::Snapshot;
use crate::error::{Error, Result};
use crate::state::{Item, Key, Page, Version};
use crate::stored;
use crate::types::TopicId;

const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE IF NOT EXISTS state (
        space TEXT, name TEXT, version INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (space, name));
    CREATE TABLE IF NOT EXISTS logs (
        topic BLOB, partition INTEGER, snapshot BLOB NOT NULL, PRIMARY KEY (topic, partition));
    CREATE TABLE IF NOT EXISTS checkpoint (only INTEGER PRIMARY KEY, value BLOB NOT NULL);
    COMMIT;";

pub(super) struct Database {
    connection: Connection,
    path: PathBuf,
}

/// Where recovery begins.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Base {
    /// The first journal file that the database does not wholly cover.
    pub(super) generation: u64,
    pub(super) counters: Counters,
}

pub(super) struct Checkpoint<'a> {
    pub(super) base: Base,
    pub(super) logs: &'a [Snapshot],
    pub(super) state: &'a [(Key, Option<Item>)],
    pub(super) dropped: &'a [TopicId],
}

impl Database {
    pub(super) fn open(path: PathBuf, fsync: bool) -> Result<Self> {
        let open = || {
            let connection = Connection::open(&path)?;
            // EXTRA also flushes the removal of the rollback file, which is what commits a transaction.
            connection.pragma_update(None, "synchronous", if fsync { "EXTRA" } else { "OFF" })?;
            connection.execute_batch(SCHEMA)?;
            Ok(connection)
        };
        let database = Self { connection: open().map_err(|error| failure(&path, &error))?, path };
        // Values have checksums. Keys are stored twice, in the table and in its index, and this compares the two.
        match database.query(|db| db.query_one("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0)))? {
            verdict if verdict == "ok" => Ok(database),
            verdict => Err(Error::Unreadable(format!("{} is damaged: {verdict}", database.path.display()))),
        }
    }

    pub(super) fn base(&self) -> Result<Option<Base>> {
        let value: Option<Vec<u8>> =
            self.query(|db| db.query_one("SELECT value FROM checkpoint", [], |row| row.get(0)).optional())?;
        value.map(|value| stored::decode(&value)).transpose()
    }

    pub(super) fn logs(&self) -> Result<Vec<Snapshot>> {
        let values: Vec<Vec<u8>> =
            self.query(|db| db.prepare("SELECT snapshot FROM logs")?.query_map([], |row| row.get(0))?.collect())?;
        values.iter().map(|value| stored::decode(value)).collect()
    }

    pub(super) fn get(&self, key: &Key) -> Result<Option<Item>> {
        let sql = "SELECT version, value FROM state WHERE space = ? AND name = ?";
        self.query(|db| db.prepare_cached(sql)?.query_one([&key.space, &key.name], item).optional())
    }

    /// The page, with `extra` more items than it asks for.
    pub(super) fn list(&self, space: &str, page: Page<'_>, extra: usize) -> Result<Vec<(String, Item)>> {
        let (condition, name, limit) = match page {
            Page::After { name: Some(name), limit } => ("name > ? ORDER BY name", name, limit),
            Page::After { name: None, limit } => ("name >= ? ORDER BY name", "", limit),
            Page::Last => ("name >= ? ORDER BY name DESC", "", 1),
        };
        let sql = format!("SELECT version, value, name FROM state WHERE space = ? AND {condition} LIMIT ?");
        let arguments = params![space, name, (limit + extra) as i64];
        self.query(|db| db.prepare_cached(&sql)?.query_map(arguments, |row| Ok((row.get(2)?, item(row)?)))?.collect())
    }

    pub(super) fn commit(&self, checkpoint: &Checkpoint<'_>) -> Result<()> {
        self.query(|db| {
            let transaction = db.unchecked_transaction()?;
            for snapshot in checkpoint.logs {
                let PartitionKey { topic, partition } = snapshot.key;
                let row = params![topic.0.as_bytes(), partition.0, &stored::encode(snapshot)[..]];
                db.prepare_cached("REPLACE INTO logs VALUES (?, ?, ?)")?.execute(row)?;
            }
            for topic in checkpoint.dropped {
                db.execute("DELETE FROM logs WHERE topic = ?", [topic.0.as_bytes()])?;
            }
            for (Key { space, name }, item) in checkpoint.state {
                match item {
                    Some(Item { value, version }) => db
                        .prepare_cached("REPLACE INTO state VALUES (?, ?, ?, ?)")?
                        .execute(params![space, name, version.0, &value[..]])?,
                    None => {
                        db.prepare_cached("DELETE FROM state WHERE space = ? AND name = ?")?.execute([space, name])?
                    }
                };
            }
            db.execute("REPLACE INTO checkpoint VALUES (0, ?)", [&stored::encode(&checkpoint.base)[..]])?;
            transaction.commit()
        })
    }

    fn query<T>(&self, run: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        run(&self.connection).map_err(|error| failure(&self.path, &error))
    }
}

fn item(row: &Row<'_>) -> rusqlite::Result<Item> {
    Ok(Item { version: Version(row.get(0)?), value: row.get::<_, Vec<u8>>(1)?.into() })
}

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    Error::Disk(format!("{}: {error}", path.display()))
}

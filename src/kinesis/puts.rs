//! What PutRecord and PutRecords share: checking records, and storing them under a rehearsal's quotas and faults.

use serde::Deserialize;

use super::context::{Context, Stream};
use super::exception::{Exception, Outcome};
use super::validate;
use super::wire::Blob;
use crate::backend::local::{NativeRecord, Placed};
use crate::format::MAX_PARTITION_KEY_CHARS;
use crate::layout::HashKey;
use crate::rehearsal::{PutFault, RecordFault, Rehearsal};
use crate::topics::MAX_PARTITIONS;
use crate::types::ShardId;

pub const MAX_REQUEST_BYTES: usize = 10 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    pub data: Option<Blob>,
    pub partition_key: Option<String>,
    pub explicit_hash_key: Option<String>,
}

pub fn size(record: &NativeRecord) -> usize {
    record.data.len() + record.partition_key.as_ref().map_or(0, String::len)
}

pub fn check(stream: &Stream, entry: Entry) -> Outcome<NativeRecord> {
    let Entry { data, partition_key, explicit_hash_key } = entry;
    let (data, attributes) = (validate::required("data", data)?.0, &stream.record.stream);
    if let Some(key) = &partition_key {
        validate::length("partitionKey", key.encode_utf16().count(), 1..=MAX_PARTITION_KEY_CHARS as u32)?;
    }
    let explicit = explicit_hash_key.map(|key| validate::hash_key("explicitHashKey", &key)).transpose()?;
    let hash_key = match attributes.ignores_hash_keys {
        true => HashKey(fastrand::u128(..)),
        false => {
            let key = validate::required("partitionKey", partition_key.as_ref())?;
            explicit.unwrap_or_else(|| HashKey::of(key.as_bytes()))
        }
    };
    let record = NativeRecord { partition_key, hash_key, data };
    validate::length("data", size(&record), 0..=attributes.max_record_bytes() as u32)?;
    Ok(record)
}

/// One outcome for each record.
pub async fn store(context: &Context, stream: &Stream, records: Vec<NativeRecord>) -> Outcome<Vec<Outcome<Placed>>> {
    let Some(rehearsal) = context.rehearsal() else {
        return Ok(stream.topic.put(&records).await?.into_iter().map(Ok).collect());
    };
    context.delay_data_call().await;
    let (mut admitted, mut refusals, mut hot_shards) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        let refusal = refuse(rehearsal, stream, &record, &mut hot_shards);
        admitted.extend(refusal.is_none().then_some(record));
        refusals.push(refusal);
    }
    for shard in hot_shards {
        scale_up(context, stream, shard).await?;
    }
    match rehearsal.put_fault() {
        None => {
            let mut placed = stream.topic.put(&admitted).await?.into_iter();
            Ok(refusals
                .into_iter()
                .map(|refusal| refusal.map_or_else(|| placed.next().ok_or_else(Exception::internal), Err))
                .collect())
        }
        Some(PutFault::StoredButFailed) => {
            stream.topic.put(&admitted).await.map_err(Exception::from).and(Err(Exception::internal()))
        }
        Some(PutFault::Late(delay)) => {
            let topic = stream.topic.clone();
            context.service.tasks.spawn(async move {
                tokio::time::sleep(delay).await;
                // The caller was told that the put failed, so it may as well.
                let _ = topic.put(&admitted).await;
            });
            Err(Exception::internal())
        }
    }
}

fn refuse(
    rehearsal: &Rehearsal,
    stream: &Stream,
    record: &NativeRecord,
    hot_shards: &mut Vec<ShardId>,
) -> Option<Exception> {
    let shard = stream.topic.shard_for(record.hash_key);
    let mut is_within_quota = || {
        rehearsal.with_quotas(|quotas, now| {
            if stream.record.stream.is_on_demand && quotas.heat_up(now, (stream.id(), shard), size(record)) {
                hot_shards.push(shard);
            }
            quotas.write(now, (stream.id(), shard), size(record))
        })
    };
    match rehearsal.record_fault() {
        Some(RecordFault::Failed) => Some(Exception::internal()),
        Some(RecordFault::Throttled) => Some(stream.throttle_write(shard)),
        None => (is_within_quota() == Some(false)).then(|| stream.throttle_write(shard)),
    }
}

async fn scale_up(context: &Context, stream: &Stream, shard: ShardId) -> Outcome<()> {
    stream
        .topic
        .change(|record, at| {
            let hot = record.shard(shard).filter(|shard| shard.closed.is_none()).map(|shard| shard.keys);
            if let Some(keys) = hot.filter(|_| record.open_shards().count() < MAX_PARTITIONS as usize) {
                record.split(keys.middle(), at);
                context.quotas(|quotas, now| quotas.note_update(now, record.id));
            }
            Ok(())
        })
        .await
}

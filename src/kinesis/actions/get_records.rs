//! GetRecords.

use crate::backend::local::PageLimit;
use crate::budget;
use crate::checkpoints::ConsumerKind;
use crate::kinesis::context::{Context, stop_dry_run};
use crate::kinesis::exception::{Exception, Kind, Outcome};
use crate::kinesis::shapes::{Page, input};
use crate::kinesis::tokens::ShardIterator;
use crate::kinesis::wire::Reply;
use crate::kinesis::{tokens, validate};
use crate::rehearsal::ReadFault;

const MAX_RECORDS: u32 = 10_000;
const MAX_BYTES: usize = 10 << 20;

input! { shard_iterator: String, limit: i64, dry_run: bool }

pub async fn handle(context: &Context, input: Input) -> Outcome<Reply> {
    let records = validate::page_size("limit", input.limit, MAX_RECORDS)?;
    let iterator = tokens::open_iterator(&validate::required("shardIterator", input.shard_iterator)?, context.now())?;
    let (stream, shard) = (context.stream_by_id(iterator.topic)?, iterator.shard);
    stop_dry_run(input.dry_run)?;
    context.delay_data_call().await;
    let fault = context.rehearsal().and_then(|rehearsal| rehearsal.read_fault());
    if fault == Some(ReadFault::ExpiredIterator) {
        return Err(Exception::new(Kind::ExpiredIteratorException, "The ShardIterator has expired."));
    }
    if fault == Some(ReadFault::Throttled)
        || context.quotas(|quotas, now| quotas.read(now, (stream.id(), shard))) == Some(false)
    {
        return Err(stream.throttle_read(shard));
    }
    let records = if fault == Some(ReadFault::EmptyPage) { 0 } else { records };
    let mut share = budget::REPLIES.take(MAX_BYTES).await;
    let page = stream.topic.read_shard(shard, iterator.cursor, PageLimit { records, bytes: MAX_BYTES }).await?;
    context.quotas(|quotas, now| quotas.charge_read(now, (stream.id(), shard), page.bytes));
    stream.topic.note_read(ConsumerKind::Poller, &context.access_key, shard, page.next);
    let mut output = Page::new(&stream, shard, &page);
    output.next_shard_iterator =
        (!page.is_last).then(|| tokens::seal(&ShardIterator { cursor: page.next, ..iterator }, context.now()));
    let body = context.encoding.encode(&output, Page::size_hint(&page));
    drop(share.split(MAX_BYTES.saturating_sub(body.len())));
    Ok(context.encoding.reply_with(budget::cover(body.into(), share)))
}

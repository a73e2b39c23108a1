//! DescribeLimits. The limits are those of AWS's largest regions, and are enforced only with its other limits.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;

const SHARD_LIMIT: usize = 20_000;
const ON_DEMAND_STREAM_LIMIT: usize = 50;

input! {}

pub async fn handle(context: &Context, _: Input) -> Outcome {
    let (shards, on_demand_streams) = usage(context);
    Ok(document! {
        "ShardLimit": SHARD_LIMIT,
        "OpenShardCount": shards,
        "OnDemandStreamCount": on_demand_streams,
        "OnDemandStreamCountLimit": ON_DEMAND_STREAM_LIMIT,
    })
}

/// Checks that the account has room for one more on-demand stream, or else for more provisioned shards.
pub fn check_account(context: &Context, more_shards: u32, is_on_demand: bool) -> Outcome<()> {
    match context.quotas(|_, _| ()).map(|()| usage(context)) {
        Some((_, streams)) if is_on_demand && streams >= ON_DEMAND_STREAM_LIMIT => {
            Err(Exception::limit(format!("The account may have {ON_DEMAND_STREAM_LIMIT} ON_DEMAND streams.")))
        }
        Some((shards, _)) if !is_on_demand && more_shards > 0 && shards + more_shards as usize > SHARD_LIMIT => {
            Err(Exception::limit(format!("The account may have {SHARD_LIMIT} provisioned shards, and has {shards}.")))
        }
        _ => Ok(()),
    }
}

fn usage(context: &Context) -> (usize, usize) {
    let (on_demand, provisioned): (Vec<_>, Vec<_>) =
        context.streams().into_iter().partition(|stream| stream.record.stream.is_on_demand);
    (provisioned.iter().map(|stream| stream.record.open_shards().count()).sum(), on_demand.len())
}

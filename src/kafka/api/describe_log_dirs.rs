//! DescribeLogDirs v1-5. On Kinesis a partition's size is what its stream retains, not what is cached.

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::{Context, text, topic_name};
use crate::topics::Topic;
use crate::types::PartitionId;

pub const VERSIONS: Versions = 1..=5;

pub async fn handle(context: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let refused @ Err(_) = context.require(Right::Describe, Resource::Server) {
        return DescribeLogDirsResponse::default().with_error_code(refused.code());
    }
    let broker = context.broker();
    let topics = match request.topics {
        None => broker.topics.catalog.all().iter().map(|topic| describe(topic, topic.partition_ids())).collect(),
        Some(wanted) => (wanted.iter())
            .filter_map(|wanted| Some((broker.topics.catalog.get(&wanted.topic)?, &wanted.partitions)))
            .map(|(topic, indexes)| describe(&topic, indexes.iter().flat_map(|&index| topic.partition(index))))
            .filter(|topic| !topic.partitions.is_empty())
            .collect(),
    };
    let mut folder =
        DescribeLogDirsResult::default().with_log_dir(text(broker.data_dir.to_string_lossy())).with_topics(topics);
    if let Ok(disk) = rustix::fs::statvfs(&broker.data_dir) {
        (folder.total_bytes, folder.usable_bytes) =
            ((disk.f_blocks * disk.f_frsize) as i64, (disk.f_bavail * disk.f_frsize) as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![folder])
}

fn describe(topic: &Topic, partitions: impl Iterator<Item = PartitionId>) -> DescribeLogDirsTopic {
    let partitions = partitions.filter(|&partition| topic.store.leadership(partition).is_ok()).map(|partition| {
        DescribeLogDirsPartition::default()
            .with_partition_index(partition.0 as i32)
            .with_partition_size(topic.store.size_bytes(partition) as i64)
    });
    DescribeLogDirsTopic::default().with_name(topic_name(&topic.name)).with_partitions(partitions.collect())
}

//! CreatePartitions v0-3. Replica assignments are accepted and not used.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use tokio::time::Instant;

use super::{CONCURRENT_CHANGES, Versions};
use crate::kafka::codes::{OutcomeExt, within};
use crate::kafka::wire::{self, Context};

pub const VERSIONS: Versions = 0..=3;

pub async fn handle(context: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let deadline = Instant::now() + wire::timeout(request.timeout_ms);
    let answer = async |topic: CreatePartitionsTopic| {
        let growth = context.broker().topics.grow(&topic.name, topic.count.max(0) as u32, request.validate_only);
        let outcome = context.change_or_check(&topic.name, request.validate_only, within(deadline, growth)).await;
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(outcome.code())
            .with_error_message(outcome.message())
    };
    let results = stream::iter(request.topics).map(answer).buffered(CONCURRENT_CHANGES).collect().await;
    CreatePartitionsResponse::default().with_results(results)
}

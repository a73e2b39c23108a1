//! AddPartitionsToTxn v0-3. Later versions pass only between brokers.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::Context;
use crate::transactions::Producer;

pub const VERSIONS: Versions = 0..=3;
const FIRST_WITH_FENCING: i16 = 2;

pub async fn handle(context: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let (broker, mut response, mut partitions) = (context.broker(), AddPartitionsToTxnResponse::default(), Vec::new());
    let allowed = context.require(Right::Write, Resource::Transaction(&request.v3_and_below_transactional_id));
    for wanted in request.v3_and_below_topics {
        let mut add = |index| -> Outcome {
            let topic = allowed.clone().and_then(|()| context.named(Right::Write, &wanted.name))?;
            let partition = topic.partition(index)?;
            // A topic that takes no transactions gets no marker. Its refusal comes with the produce, which can say why.
            partitions.extend(topic.store.check_transactions().ok().map(|()| (topic.id, partition)));
            Ok(())
        };
        let results = wanted.partitions.iter().map(|&index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(add(index).code())
        });
        let topic = AddPartitionsToTxnTopicResult::default().with_results_by_partition(results.collect());
        response.results_by_topic_v3_and_below.push(topic.with_name(wanted.name));
    }
    let results = response.results_by_topic_v3_and_below.iter_mut().flat_map(|topic| &mut topic.results_by_partition);
    let (known, unknown): (Vec<_>, Vec<_>) = results.partition(|result| result.partition_error_code == 0);
    let producer = Producer { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
    let code = match unknown.is_empty() && allowed.is_ok() {
        true => {
            (broker.transactions.add_partitions(&request.v3_and_below_transactional_id, producer, partitions).await)
                .map_err(|error| Refusal::from(error).unless_fencing_is_known(context.version >= FIRST_WITH_FENCING))
                .code()
        }
        false => Code::OperationNotAttempted.code(),
    };
    known.into_iter().for_each(|result| result.partition_error_code = code);
    response
}

//! WriteTxnMarkers v1-2, as an operator's abort. Only the coordinator commits.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::Context;
use crate::transactions::Producer;

pub const VERSIONS: Versions = 1..=2;

pub async fn handle(context: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    for marker in &request.markers {
        let mut result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        for wanted in &marker.topics {
            let mut topic = WritableTxnMarkerTopicResult::default().with_name(wanted.name.clone());
            for &index in &wanted.partition_indexes {
                let code = context
                    .change(Resource::Topic(&wanted.name), abort(context, marker, &wanted.name, index))
                    .await
                    .code();
                topic.partitions.push(
                    WritableTxnMarkerPartitionResult::default().with_partition_index(index).with_error_code(code),
                );
            }
            result.topics.push(topic);
        }
        response.markers.push(result);
    }
    response
}

async fn abort(context: &Context, marker: &WritableTxnMarker, topic: &str, index: i32) -> Outcome {
    // The transaction is aborted in all of its topics.
    context.require(Right::Admin, Resource::Server)?;
    let topic = context.broker().topics.get(topic)?;
    let partition = topic.partition(index)?;
    if marker.transaction_result {
        return Err(Code::InvalidRequest.into());
    }
    let producer = Producer { id: marker.producer_id.0, epoch: marker.producer_epoch };
    match topic.store.producers(partition)?.into_iter().find(|known| known.id == producer.id) {
        Some(known) if known.epoch > producer.epoch => Err(Code::InvalidProducerEpoch.into()),
        Some(known) if known.transaction.is_some() => {
            Ok(context.broker().transactions.abort(producer, (topic.id, partition)).await?)
        }
        _ => Ok(()),
    }
}

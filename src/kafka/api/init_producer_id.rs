//! InitProducerId v0-5, for idempotent producers. As in Kafka, each call gets a new id at epoch 0.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Versions;
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=5;

pub async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let refuse = |code: Code| InitProducerIdResponse::default().with_error_code(code.code()).with_producer_epoch(-1);
    if request.transactional_id.is_some() {
        return refuse(Code::InvalidRequest);
    }
    match context.broker().producer_ids.next().await {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()),
        Err(error) => {
            tracing::warn!("cannot reserve producer ids: {error}");
            refuse(Code::CoordinatorLoadInProgress)
        }
    }
}

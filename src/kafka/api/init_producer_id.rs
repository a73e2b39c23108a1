//! InitProducerId v0-5. Without a transactional id, each call gets a new producer id at epoch 0, as in Kafka.
//!
//! An open transaction is aborted within the call, where Kafka has the client ask again.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal};
use crate::kafka::wire::{Context, millis};
use crate::transactions::Producer;

pub const VERSIONS: Versions = 0..=5;
const FIRST_WITH_FENCING: i16 = 4;

pub const NO_PRODUCER: Producer = Producer { id: -1, epoch: -1 };

pub async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = init(context, request).await;
    let outcome = outcome.map_err(|refusal| refusal.unless_fencing_is_known(context.version >= FIRST_WITH_FENCING));
    let (code, Producer { id, epoch }) = (outcome.code(), outcome.unwrap_or(NO_PRODUCER));
    InitProducerIdResponse::default().with_error_code(code).with_producer_id(id.into()).with_producer_epoch(epoch)
}

async fn init(context: &Context, request: InitProducerIdRequest) -> Outcome<Producer> {
    match &request.transactional_id {
        Some(id) => context.require(Right::Write, Resource::Transaction(id))?,
        None if context.session.caller.read().may_write_somewhere() => {}
        None => context.require(Right::Write, Resource::Server)?,
    }
    let was = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    if (was.id == NO_PRODUCER.id) != (was.epoch == NO_PRODUCER.epoch) {
        return Err(Code::InvalidRequest.into());
    }
    let (broker, timeout) = (context.broker(), millis(request.transaction_timeout_ms));
    match &request.transactional_id {
        Some(id) => Ok(broker.transactions.init(id, Some(was).filter(|&was| was != NO_PRODUCER), timeout).await?),
        None => broker.producer_ids.next().await.map(|id| Producer { id, epoch: 0 }).map_err(|error| {
            tracing::warn!("cannot reserve producer ids: {error}");
            Refusal::new(Code::CoordinatorLoadInProgress, error)
        }),
    }
}

//! EndTxn v0-5. The reply waits for the markers, where Kafka's waits only for the decision.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::Versions;
use super::init_producer_id::NO_PRODUCER;
use crate::access::{Resource, Right};
use crate::batch::Decision;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::Context;
use crate::transactions::Producer;

pub const VERSIONS: Versions = 0..=5;
const FIRST_WITH_FENCING: i16 = 2;
const FIRST_OF_SECOND_PROTOCOL: i16 = 5;

pub async fn handle(context: &Context, request: EndTxnRequest) -> EndTxnResponse {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let decision = if request.committed { Decision::Commit } else { Decision::Abort };
    let protocol = context.transaction_protocol(FIRST_OF_SECOND_PROTOCOL);
    let ended = async {
        context.require(Right::Write, Resource::Transaction(&request.transactional_id))?;
        Outcome::Ok(context.broker().transactions.end(&request.transactional_id, producer, decision, protocol).await?)
    };
    let ended = ended.await.map_err(|refusal| refusal.unless_fencing_is_known(context.version >= FIRST_WITH_FENCING));
    let (code, Producer { id, epoch }) = (ended.code(), ended.unwrap_or(NO_PRODUCER));
    EndTxnResponse::default().with_error_code(code).with_producer_id(id.into()).with_producer_epoch(epoch)
}

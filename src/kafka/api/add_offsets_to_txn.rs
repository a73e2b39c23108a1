//! AddOffsetsToTxn v0-4.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::Versions;
use crate::access::{Resource, Right};
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::Context;
use crate::transactions::Producer;

pub const VERSIONS: Versions = 0..=4;
const FIRST_WITH_FENCING: i16 = 2;

pub async fn handle(context: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let added = async {
        context.require(Right::Write, Resource::Transaction(&request.transactional_id))?;
        context.require(Right::Read, Resource::Group(&request.group_id))?;
        Outcome::Ok(
            context.broker().transactions.add_group(&request.transactional_id, producer, &request.group_id).await?,
        )
    };
    let added = added.await.map_err(|refusal| refusal.unless_fencing_is_known(context.version >= FIRST_WITH_FENCING));
    AddOffsetsToTxnResponse::default().with_error_code(added.code())
}

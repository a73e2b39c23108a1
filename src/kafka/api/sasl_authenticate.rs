//! SaslAuthenticate v0-2. A session does not expire: it ends when its user is removed or given a new password.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Answer, Versions};
use crate::kafka::Session;
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::{Context, Violation};

pub const VERSIONS: Versions = 0..=2;

pub async fn handle(context: &Context, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let reply = context.session.authenticate(&request.auth_bytes).await;
    let response =
        SaslAuthenticateResponse::default().with_error_code(reply.code()).with_error_message(reply.message());
    response.with_auth_bytes(reply.unwrap_or_default())
}

/// The form from before this API, which has no way to tell of a failure but closing.
pub fn answer_bare(session: Arc<Session>, message: Bytes) -> Answer {
    Answer::alone(async move {
        let reply =
            session.authenticate(&message).await.map_err(|refusal| Violation::Unauthenticated(refusal.message))?;
        Ok(vec![Bytes::copy_from_slice(&(reply.len() as u32).to_be_bytes()), reply])
    })
}

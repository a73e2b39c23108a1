//! SaslHandshake v0-1. Without users it answers as a Kafka listener without SASL does.

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::Versions;
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=1;

pub async fn handle(context: &Context, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let offered = context.session.mechanisms().map(|mechanism| text(<&str>::from(mechanism)));
    let chosen = context.session.choose(&request.mechanism, context.version == 0);
    SaslHandshakeResponse::default().with_error_code(chosen.code()).with_mechanisms(offered.collect())
}

//! DeleteTopics v1-6.

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use tokio::time::Instant;

use super::{CONCURRENT_CHANGES, Versions};
use crate::access::{Resource, Right};
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal, within};
use crate::kafka::wire::{self, Context, topic_name};

pub const VERSIONS: Versions = 1..=6;

pub async fn handle(context: &Context, mut request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let deadline = Instant::now() + wire::timeout(request.timeout_ms);
    request
        .topics
        .extend(request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))));
    let answer = async |wanted: DeleteTopicState| {
        let mut result = DeletableTopicResult::default().with_name(wanted.name).with_topic_id(wanted.topic_id);
        let outcome = delete(context, &mut result, deadline).await;
        result.with_error_code(outcome.code()).with_error_message(outcome.message())
    };
    DeleteTopicsResponse::default()
        .with_responses(stream::iter(request.topics).map(answer).buffered(CONCURRENT_CHANGES).collect().await)
}

/// Fills in whichever of name and id the request left out.
async fn delete(context: &Context, result: &mut DeletableTopicResult, deadline: Instant) -> Outcome {
    let broker = context.broker();
    let topic = match (&result.name, result.topic_id.is_nil()) {
        (Some(name), true) => context.named(Right::Admin, name)?,
        (None, false) => context.by_id(Right::Admin, result.topic_id)?,
        _ => return Err(Refusal::new(Code::InvalidRequest, "give either a topic's name or its id")),
    };
    (result.name, result.topic_id) = (Some(topic_name(&topic.name)), topic.id.0);
    context.change(Resource::Topic(&topic.name), within(deadline, broker.delete_topic(&topic))).await
}

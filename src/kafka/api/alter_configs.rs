//! AlterConfigs v0-2, for topics. The request replaces all of a topic's configs.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use tokio::time::Instant;

use super::Versions;
use super::describe_configs::TOPIC_RESOURCE;
use crate::error::Result;
use crate::kafka::codes::{Outcome, OutcomeExt, Refusal, within};
use crate::kafka::wire::{self, Context};
use crate::topics::settings::Overrides;

pub const VERSIONS: Versions = 0..=2;

pub async fn handle(context: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut response = AlterConfigsResponse::default();
    for resource in request.resources {
        let replace = move |overrides: &mut Overrides| {
            *overrides =
                resource.configs.into_iter().filter_map(|c| Some((c.name.to_string(), c.value?.to_string()))).collect();
            Ok(())
        };
        let outcome =
            alter(context, resource.resource_type, &resource.resource_name, request.validate_only, replace).await;
        response.responses.push(
            (AlterConfigsResourceResponse::default()
                .with_error_code(outcome.code())
                .with_error_message(outcome.message()))
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name),
        );
    }
    response
}

pub async fn alter(
    context: &Context,
    resource_type: i8,
    name: &str,
    check_only: bool,
    change: impl FnOnce(&mut Overrides) -> Result<()> + Send + 'static,
) -> Outcome {
    if resource_type != TOPIC_RESOURCE {
        return Err(Refusal::new(Code::InvalidRequest, "only topic configs can be changed while shardgate runs"));
    }
    let configure =
        within(Instant::now() + wire::timeout(0), context.broker().topics.configure(name, check_only, change));
    context.change_or_check(name, check_only, configure).await
}

//! ListConfigResources v1. Topics and the broker have configs. v0 lists only client metrics, which nothing collects.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::Versions;
use super::describe_configs::{BROKER_RESOURCE, TOPIC_RESOURCE};
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 1..=1;

/// With broker loggers, client metrics and groups.
const KNOWN_TYPES: [i8; 5] = [TOPIC_RESOURCE, BROKER_RESOURCE, 8, 16, 32];

pub async fn handle(context: &Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let types = &request.resource_types;
    if !types.iter().all(|kind| KNOWN_TYPES.contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(Code::UnsupportedVersion.code());
    }
    let topics =
        context.visible(context.broker().topics.catalog.all()).map(|topic| (TOPIC_RESOURCE, topic.name.clone()));
    let wanted = topics
        .chain(context.brokers().into_iter().map(|(id, _)| (BROKER_RESOURCE, id.to_string())))
        .filter(|(kind, _)| types.is_empty() || types.contains(kind));
    let resources =
        wanted.map(|(kind, name)| ConfigResource::default().with_resource_type(kind).with_resource_name(text(name)));
    ListConfigResourcesResponse::default().with_config_resources(resources.collect())
}

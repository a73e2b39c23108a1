//! IncrementalAlterConfigs v0-1, for topics.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Versions;
use super::alter_configs::alter;
use crate::error::{Error, Result};
use crate::kafka::codes::OutcomeExt;
use crate::kafka::wire::Context;
use crate::topics::settings::{Definition, Kind, Overrides};

pub const VERSIONS: Versions = 0..=1;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(context: &Context, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let mut response = IncrementalAlterConfigsResponse::default();
    for resource in request.resources {
        let edit =
            move |overrides: &mut Overrides| resource.configs.iter().try_for_each(|config| apply(overrides, config));
        let outcome =
            alter(context, resource.resource_type, &resource.resource_name, request.validate_only, edit).await;
        let answer = AlterConfigsResourceResponse::default().with_resource_type(resource.resource_type);
        let answer = answer.with_resource_name(resource.resource_name).with_error_code(outcome.code());
        response.responses.push(answer.with_error_message(outcome.message()));
    }
    response
}

fn apply(overrides: &mut Overrides, config: &AlterableConfig) -> Result<()> {
    let name = config.name.as_str();
    if config.config_operation == DELETE {
        overrides.remove(name);
        return Ok(());
    }
    let definition = Definition::named(name)?;
    let value = match (config.config_operation, config.value.as_deref(), definition.kind) {
        (SET, Some(value), _) => value.to_owned(),
        (operation @ (APPEND | SUBTRACT), Some(value), Kind::List(_)) => {
            let given: Vec<&str> = value.split(',').map(str::trim).collect();
            let kept = definition.value_in(overrides).split(',').filter(|item| !given.contains(item));
            kept.chain(given.iter().copied().filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
        }
        _ => return Err(Error::InvalidSetting(format!("that operation or value does not apply to {name}"))),
    };
    overrides.insert(name.into(), value);
    Ok(())
}

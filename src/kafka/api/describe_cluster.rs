//! DescribeCluster v0-2.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{CLUSTER_OPERATIONS, Versions, operations};
use crate::kafka::NODE;
use crate::kafka::wire::{Context, text};

pub const VERSIONS: Versions = 0..=2;

const BROKER_ENDPOINTS: i8 = 1;

pub async fn handle(context: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        return DescribeClusterResponse::default()
            .with_error_code(Code::MismatchedEndpointType.code())
            .with_error_message(Some(text("shardgate has no controller endpoint")));
    }
    let session = &context.session;
    DescribeClusterResponse::default()
        .with_cluster_id(text(&context.broker().cluster_id))
        .with_controller_id(NODE)
        .with_brokers(vec![
            DescribeClusterBroker::default()
                .with_broker_id(NODE)
                .with_host(session.host.clone())
                .with_port(session.port),
        ])
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

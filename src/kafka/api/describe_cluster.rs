//! DescribeCluster v0-2.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::Versions;
use crate::access::Resource;
use crate::cluster::NodeId;
use crate::kafka::wire::{Context, text};
use crate::net::HostPort;

pub const VERSIONS: Versions = 0..=2;

const BROKER_ENDPOINTS: i8 = 1;

pub async fn handle(context: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        return DescribeClusterResponse::default()
            .with_error_code(Code::MismatchedEndpointType.code())
            .with_error_message(Some(text("shardgate has no controller endpoint")));
    }
    let brokers = context.brokers();
    let describe = |(id, address): &(NodeId, HostPort)| {
        DescribeClusterBroker::default()
            .with_broker_id(BrokerId(id.0))
            .with_host(text(&address.host))
            .with_port(address.port.into())
    };
    DescribeClusterResponse::default()
        .with_cluster_id(text(&context.broker().cluster_id))
        .with_controller_id(context.controller())
        .with_brokers(brokers.iter().map(describe).collect())
        .with_cluster_authorized_operations(
            context.operations(request.include_cluster_authorized_operations, Resource::Server),
        )
}

//! One file per Kafka API. Each declares its `VERSIONS`, and both dispatch and ApiVersions follow from those.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;

use super::Session;
use super::wire::{Context, Reply, Violation};

mod alter_configs;
mod api_versions;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;

type Versions = RangeInclusive<i16>;
type Answer = BoxFuture<'static, Result<Reply, Violation>>;

pub struct Admitted {
    pub reply: Answer,
    /// The request has already taken effect in order, so the next may be admitted behind it.
    pub is_pipelined: bool,
    pub api: &'static str,
    pub arrived: Instant,
}

/// A `typed` API has `async fn handle(&Context, Request) -> Response`, which runs when its turn comes.
/// A `raw` one has `fn admit(Context, Bytes) -> Result<Answer, Violation>`, which runs on arrival.
macro_rules! apis {
    ($($key:ident => $kind:ident $module:ident,)*) => {
        pub const SUPPORTED: &[(ApiKey, Versions)] = &[$((ApiKey::$key, $module::VERSIONS)),*];

        fn name_of(api: ApiKey) -> &'static str {
            match api {
                $(ApiKey::$key => stringify!($key),)*
                _ => "",
            }
        }

        fn dispatch(context: Context, body: Bytes) -> Result<Answer, Violation> {
            match context.api {
                $(ApiKey::$key if $module::VERSIONS.contains(&context.version) => apis!(@$kind $module context body),)*
                ApiKey::ApiVersions => Ok(api_versions::refuse(context)),
                _ => Err(context.unsupported()),
            }
        }
    };
    (@raw $module:ident $context:ident $body:ident) => { $module::admit($context, $body) };
    (@typed $module:ident $context:ident $body:ident) => {{
        let request = $context.decode($body)?;
        Ok(async move { $context.encode(&$module::handle(&$context, request).await) }.boxed())
    }};
}

apis! {
    Produce => raw produce,
    Fetch => raw fetch,
    ListOffsets => raw list_offsets,
    Metadata => typed metadata,
    OffsetCommit => raw offset_commit,
    OffsetFetch => typed offset_fetch,
    FindCoordinator => typed find_coordinator,
    JoinGroup => typed join_group,
    Heartbeat => typed heartbeat,
    LeaveGroup => typed leave_group,
    SyncGroup => typed sync_group,
    DescribeGroups => typed describe_groups,
    ListGroups => typed list_groups,
    ApiVersions => typed api_versions,
    CreateTopics => typed create_topics,
    DeleteTopics => typed delete_topics,
    DeleteRecords => typed delete_records,
    InitProducerId => typed init_producer_id,
    OffsetForLeaderEpoch => typed offset_for_leader_epoch,
    DescribeAcls => typed describe_acls,
    DescribeConfigs => typed describe_configs,
    AlterConfigs => typed alter_configs,
    DescribeLogDirs => typed describe_log_dirs,
    CreatePartitions => typed create_partitions,
    DeleteGroups => typed delete_groups,
    IncrementalAlterConfigs => typed incremental_alter_configs,
    ListPartitionReassignments => typed list_partition_reassignments,
    OffsetDelete => typed offset_delete,
    DescribeCluster => typed describe_cluster,
}

pub fn admit(session: &Arc<Session>, mut frame: Bytes) -> Result<Admitted, Violation> {
    let mut head = &frame[..];
    let (key, version, correlation_id) = (head.get_i16(), head.get_i16(), head.get_i32());
    let api = ApiKey::try_from(key).map_err(|_| Violation::UnknownApi(key))?;
    let mut context = Context { session: session.clone(), api, version, correlation_id, client_id: String::new() };
    match RequestHeader::decode(&mut frame, api.request_header_version(version)) {
        Ok(header) => context.client_id = header.client_id.as_deref().unwrap_or_default().into(),
        // A client from the future may have a header from the future, and must still be told our versions.
        Err(_) if api == ApiKey::ApiVersions && !api_versions::VERSIONS.contains(&version) => {}
        Err(error) => return Err(context.malformed(error)),
    }
    Ok(Admitted {
        api: name_of(api),
        arrived: Instant::now(),
        reply: dispatch(context, frame)?,
        is_pipelined: matches!(api, ApiKey::Produce | ApiKey::OffsetCommit),
    })
}

/// The bit set of ACL operations that a client asked to be told, all of which everyone has.
fn operations(is_asked: bool, all: i32) -> i32 {
    if is_asked { all } else { i32::MIN }
}

const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// How many topics of one request are created, changed or deleted at a time.
const CONCURRENT_CHANGES: usize = 4;

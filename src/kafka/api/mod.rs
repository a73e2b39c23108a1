//! One file per Kafka API. Each declares its `VERSIONS`, and both dispatch and ApiVersions follow from those.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;

pub use self::fetch::FetchSessions;
pub use self::list_offsets::decode_v0 as decode_list_offsets_v0;
use super::Session;
use super::wire::{Context, Reply, Violation};
use crate::groups::TopicPartition;
use crate::kafka::frames::Expected;
use crate::topics::Topic;

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod txn_offset_commit;
mod write_txn_markers;

type Versions = RangeInclusive<i16>;

pub struct Answer {
    pub reply: BoxFuture<'static, Result<Reply, Violation>>,
    /// The request has already taken effect in order, so the next may be admitted behind it.
    pub is_pipelined: bool,
}

pub struct Admitted {
    pub answer: Answer,
    pub api: &'static str,
    pub arrived: Instant,
}

impl Answer {
    fn alone(reply: impl Future<Output = Result<Reply, Violation>> + Send + 'static) -> Self {
        Self { reply: reply.boxed(), is_pipelined: false }
    }

    fn pipelined(reply: impl Future<Output = Result<Reply, Violation>> + Send + 'static) -> Self {
        Self { reply: reply.boxed(), is_pipelined: true }
    }
}

/// A `typed` API has `async fn handle(&Context, Request) -> Response`, which runs when its turn comes.
/// A `raw` one has `fn admit(Context, Bytes) -> Result<Answer, Violation>`, which runs on arrival.
macro_rules! apis {
    ($($key:ident => $kind:ident $module:ident,)*) => {
        pub const SUPPORTED: &[(ApiKey, Versions)] = &[$((ApiKey::$key, $module::VERSIONS)),*];

        pub fn name_of(api: ApiKey) -> &'static str {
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
        Ok(Answer::alone(async move { $context.encode(&$module::handle(&$context, request).await) }))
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
    SaslHandshake => typed sasl_handshake,
    ApiVersions => typed api_versions,
    CreateTopics => typed create_topics,
    DeleteTopics => typed delete_topics,
    DeleteRecords => typed delete_records,
    InitProducerId => typed init_producer_id,
    OffsetForLeaderEpoch => typed offset_for_leader_epoch,
    AddPartitionsToTxn => typed add_partitions_to_txn,
    AddOffsetsToTxn => typed add_offsets_to_txn,
    EndTxn => typed end_txn,
    WriteTxnMarkers => typed write_txn_markers,
    TxnOffsetCommit => typed txn_offset_commit,
    DescribeAcls => typed describe_acls,
    DescribeConfigs => typed describe_configs,
    AlterConfigs => typed alter_configs,
    DescribeLogDirs => typed describe_log_dirs,
    SaslAuthenticate => typed sasl_authenticate,
    CreatePartitions => typed create_partitions,
    DeleteGroups => typed delete_groups,
    ElectLeaders => typed elect_leaders,
    IncrementalAlterConfigs => typed incremental_alter_configs,
    ListPartitionReassignments => typed list_partition_reassignments,
    OffsetDelete => typed offset_delete,
    DescribeClientQuotas => typed describe_client_quotas,
    DescribeCluster => typed describe_cluster,
    DescribeProducers => typed describe_producers,
    DescribeTransactions => typed describe_transactions,
    ListTransactions => typed list_transactions,
    ConsumerGroupHeartbeat => typed consumer_group_heartbeat,
    ConsumerGroupDescribe => typed consumer_group_describe,
    ListConfigResources => typed list_config_resources,
    DescribeTopicPartitions => typed describe_topic_partitions,
}

pub fn admit(session: &Arc<Session>, mut frame: Bytes, expected: Expected) -> Result<Admitted, Violation> {
    if expected == Expected::SaslMessage {
        let answer = sasl_authenticate::answer_bare(session.clone(), frame);
        return Ok(Admitted { api: name_of(ApiKey::SaslAuthenticate), arrived: Instant::now(), answer });
    }
    let mut head = &frame[..];
    let (key, version, correlation_id) = (head.get_i16(), head.get_i16(), head.get_i32());
    let api = ApiKey::try_from(key).map_err(|_| Violation::UnknownApi(key))?;
    if expected == Expected::RequestOfStranger
        && !matches!(api, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
    {
        let refusal =
            session.caller.read().refuse(name_of(api), "the client has not logged in as a current user".into());
        return Err(Violation::Unauthenticated(refusal.to_string()));
    }
    let mut context = Context { session: session.clone(), api, version, correlation_id, client_id: String::new() };
    match RequestHeader::decode(&mut frame, api.request_header_version(version)) {
        Ok(header) => context.client_id = header.client_id.as_deref().unwrap_or_default().into(),
        // A client from the future may have a header from the future, and must still be told our versions.
        Err(_) if api == ApiKey::ApiVersions && !api_versions::VERSIONS.contains(&version) => {}
        Err(error) => return Err(context.malformed(error)),
    }
    Ok(Admitted { api: name_of(api), arrived: Instant::now(), answer: dispatch(context, frame)? })
}

/// Gathers partitions, which must come in order, under their topics. A topic that is deleted, or not for the caller to see, is left out.
fn by_topic<'a>(
    context: &Context,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<(Arc<Topic>, Vec<i32>)> {
    let partitions: Vec<_> = partitions.into_iter().collect();
    let gather = |same: &[&TopicPartition]| {
        Some((
            context.broker().topics.catalog.get_by_id(same[0].0).filter(|topic| context.sees(topic))?,
            same.iter().map(|(_, id)| id.0 as i32).collect(),
        ))
    };
    partitions.chunk_by(|a, b| a.0 == b.0).filter_map(gather).collect()
}

/// How many topics of one request are created, changed or deleted at a time.
const CONCURRENT_CHANGES: usize = 4;

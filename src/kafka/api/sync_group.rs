//! SyncGroup v0-5. Partitions that the group may not read yet are taken out of the leader's assignment.

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{ConsumerProtocolAssignment, SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Versions;
use crate::access::Right;
use crate::groups::TopicPartition;
use crate::groups::classic::{Identity, Sync};
use crate::kafka::codes::{OutcomeExt, Refusal};
use crate::kafka::wire::{Context, text};
use crate::types::TopicId;

pub const VERSIONS: Versions = 0..=5;
const FIRST_WITH_PROTOCOL: i16 = 5;

/// Other assignors, such as Streams', keep their own record of what they assigned, and must not be edited.
const STANDARD_ASSIGNORS: [&str; 5] = ["range", "roundrobin", "sticky", "cooperative-sticky", "RoundRobinAssigner"];

pub async fn handle(context: &Context, mut request: SyncGroupRequest) -> SyncGroupResponse {
    if let refused @ Err(_) = context.group(Right::Read, &request.group_id) {
        return SyncGroupResponse::default().with_error_code(refused.code());
    }
    if context.version >= FIRST_WITH_PROTOCOL && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(Code::InconsistentGroupProtocol.code());
    }
    let (mut held, mut topics) = (Vec::new(), Vec::new());
    let group = Some(&request.group_id)
        .filter(|_| !request.assignments.is_empty())
        .and_then(|id| context.broker().groups.describe(id).ok());
    if let Some((_, group)) = group.filter(|(_, group)| group.protocol_type == "consumer") {
        let holder = STANDARD_ASSIGNORS.contains(&group.protocol.as_str()).then_some(request.group_id.as_str());
        for given in &mut request.assignments {
            if let Some(edited) = review(context, holder, given.assignment.clone(), &mut held, &mut topics) {
                given.assignment = edited;
            }
        }
    }
    topics.sort_unstable();
    topics.dedup();
    let sync = Sync {
        identity: Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        },
        held,
        topics,
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|given| (given.member_id.as_str(), &given.assignment[..]))
            .collect(),
    };
    match context.broker().groups.sync(&request.group_id, &sync).wait().await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(Refusal::from(error).code.code()),
    }
}

/// Notes an assignment's topics, and takes out what `holder`, if given, may not have yet. None if nothing changed.
fn review(
    context: &Context,
    holder: Option<&str>,
    mut encoded: Bytes,
    held: &mut Vec<TopicPartition>,
    topics: &mut Vec<TopicId>,
) -> Option<Bytes> {
    let (broker, held_before) = (context.broker(), held.len());
    // Every version begins as v0 does, and what follows that is passed on.
    let mut edited = encoded.try_get_i16().ok()?.to_be_bytes().to_vec();
    let mut assignment = ConsumerProtocolAssignment::decode(&mut encoded, 0).ok()?;
    for assigned in &mut assignment.assigned_partitions {
        let Some(topic) = broker.topics.catalog.get(&assigned.topic) else { continue };
        topics.push(topic.id);
        let Some(group) = holder else { continue };
        assigned.partitions.retain(|&index| {
            let holding =
                topic.partition(index).ok().filter(|&partition| broker.groups.must_hold(group, &topic, partition));
            held.extend(holding.map(|partition| (topic.id, partition)));
            holding.is_none()
        });
    }
    assignment.assigned_partitions.retain(|assigned| !assigned.partitions.is_empty());
    assignment.encode(&mut edited, 0).ok()?;
    (held.len() > held_before).then(|| [&edited[..], &encoded].concat().into())
}

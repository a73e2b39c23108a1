//! OffsetDelete v0.

use std::collections::HashSet;

use bytes::Buf;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{ConsumerProtocolSubscription, OffsetDeleteRequest, OffsetDeleteResponse};
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::Versions;
use crate::access::{Resource, Right};
use crate::groups::GroupError;
use crate::groups::classic::Membership;
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::Context;

pub const VERSIONS: Versions = 0..=0;

pub async fn handle(context: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (broker, mut topics) = (context.broker(), Vec::new());
    let delete = async {
        let pending = broker.groups.delete_commits(&request.group_id, |membership, subscribed_ids| {
            let (subscribed, mut changes) = (subscribed_topics(&membership).ok_or(GroupError::NotEmpty)?, Vec::new());
            for wanted in request.topics {
                let mut delete = |index: i32| -> Outcome {
                    let topic = context.named(Right::Read, &wanted.name)?;
                    let partition = topic.partition(index)?;
                    if subscribed.contains(&wanted.name.0) || subscribed_ids.contains(&topic.id) {
                        return Err(Code::GroupSubscribedToTopic.into());
                    }
                    changes.push(((topic.id, partition), None));
                    Ok(())
                };
                let partitions = wanted.partitions.iter().map(|partition| partition.partition_index).map(|index| {
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(index)
                        .with_error_code(delete(index).code())
                });
                topics.push(
                    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(wanted.name),
                );
            }
            Ok(changes)
        });
        Ok(pending.wait().await?)
    };
    let code = context.change(Resource::Group(&request.group_id), delete).await.code();
    OffsetDeleteResponse::default().with_error_code(code).with_topics(if code == 0 { topics } else { Vec::new() })
}

/// None if the members are not consumers whose subscriptions can be read.
fn subscribed_topics(membership: &Membership) -> Option<HashSet<StrBytes>> {
    let mut topics = HashSet::new();
    for member in &membership.members {
        let mut metadata =
            member.profile.protocols.first().filter(|_| membership.protocol_type == "consumer")?.metadata.clone();
        // Every version begins as v0 does.
        let _version = metadata.try_get_i16().ok()?;
        topics.extend(ConsumerProtocolSubscription::decode(&mut metadata, 0).ok()?.topics);
    }
    Some(topics)
}

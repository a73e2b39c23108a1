//! ConsumerGroupDescribe v0-1.

use std::collections::HashSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::{Versions, by_topic};
use crate::access::{Resource, Right};
use crate::groups::TopicPartition;
use crate::groups::consumer::{self, ConsumerGroup};
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, text, topic_name};

pub const VERSIONS: Versions = 0..=1;

const CONSUMER_MEMBER: i8 = 1;

pub async fn handle(context: &Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let mut seen = HashSet::new();
    let groups = request.group_ids.into_iter().filter(|id| seen.insert(id.clone())).map(|id| {
        let group: Outcome<_> = match id.is_empty() {
            true => Err(Code::InvalidGroupId.into()),
            false => context
                .group(Right::Describe, &id)
                .and_then(|()| Ok(context.broker().groups.describe_consumers(&id)?)),
        };
        let (code, message) = (group.code(), group.message());
        let operations = context.operations(request.include_authorized_operations, Resource::Group(&id));
        let described = group.map(|group| describe(context, group).with_authorized_operations(operations));
        described.unwrap_or_default().with_group_id(id).with_error_code(code).with_error_message(message)
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn describe(context: &Context, group: ConsumerGroup) -> DescribedGroup {
    let describe_member = |(id, member): (String, consumer::Member)| {
        Member::default()
            .with_member_id(text(id))
            .with_instance_id(member.instance_id.map(text))
            .with_rack_id(member.rack_id.map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(member.client_id))
            .with_client_host(text(member.client_host))
            .with_subscribed_topic_names(
                member
                    .subscription
                    .names
                    .iter()
                    .filter(|name| context.may(Right::Describe, Resource::Topic(name)))
                    .map(|name| topic_name(name))
                    .collect(),
            )
            .with_subscribed_topic_regex(Some(text(member.subscription.pattern)))
            .with_assignment(assignment(context, member.assigned.keys()))
            .with_target_assignment(assignment(context, &member.target))
            .with_member_type(CONSUMER_MEMBER)
    };
    DescribedGroup::default()
        .with_group_state(text(group.state()))
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(text(<&str>::from(group.assignor())))
        .with_members(group.members.into_iter().map(describe_member).collect())
}

fn assignment<'a>(context: &Context, partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Assignment {
    let topics = by_topic(context, partitions).into_iter().map(|(topic, ids)| {
        TopicPartitions::default()
            .with_topic_id(topic.id.0)
            .with_topic_name(topic_name(&topic.name))
            .with_partitions(ids)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

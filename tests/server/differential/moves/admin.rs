//! Topics, configs and the cluster.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Played, Player};
use crate::one;
use crate::support::kafka::*;

fn config(player: &mut Player) -> (StrBytes, Option<StrBytes>) {
    let valid =
        player.pick(&[("retention.ms", "86400000"), ("max.message.bytes", "500000"), ("cleanup.policy", "delete")]);
    let invalid = [("retention.ms", "soon"), ("unheard.of", "1"), ("cleanup.policy", "shred"), ("segment.bytes", "5")];
    let invalid = player.pick(&invalid);
    let (key, value) = player.pick(&[valid, valid, invalid]);
    (name(key), Some(name(value)))
}

pub fn api_versions(player: &mut Player) -> Played {
    let version = player.version::<ApiVersionsRequest>();
    player.play(
        &one!(ApiVersionsRequest, client_software_name = name("test"), client_software_version = name("1")),
        version,
    )
}

pub fn metadata(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<MetadataRequest>(), player.topic());
    let by_name = one!(
        metadata_request::MetadataRequestTopic,
        name = Some(name(&player.mostly(topic.clone(), &["no spaces".into()])))
    );
    let by_id = one!(metadata_request::MetadataRequestTopic, name = None, topic_id = player.topic_id(&topic));
    let all = (version == 0).then(Vec::new);
    let topics = player.pick(&[Some(vec![by_name]), all, Some(vec![by_id])][..if version < 12 { 2 } else { 3 }]);
    let asks = player.random.bool() && version >= 8;
    let request = one!(
        MetadataRequest,
        topics = topics,
        include_topic_authorized_operations = asks,
        include_cluster_authorized_operations = asks && version <= 10
    );
    player.play(&request, version)
}

pub fn create_topics(player: &mut Player) -> Played {
    let (version, topic, (key, value)) =
        (player.version::<CreateTopicsRequest>(), player.named(&["t2", "t2", "t0"]), config(player));
    let wanted = one!(
        create_topics_request::CreatableTopic,
        name = name(&player.mostly(topic.clone(), &["no spaces".into(), String::new()])),
        num_partitions = player.mostly(2, &[0, -2]),
        replication_factor = player.mostly(1, &[0, -1]),
        configs = vec![one!(create_topics_request::CreatableTopicConfig, name = key, value = value)]
    );
    let request = one!(
        CreateTopicsRequest,
        topics = vec![wanted],
        timeout_ms = 30_000,
        validate_only = player.mostly(false, &[true])
    );
    player.play_and(&request, version, |player, reply| {
        if reply.topics[0].error_code == 0 && !request.validate_only {
            player.await_topic(&topic, 2);
        }
    })
}

pub fn delete_topics(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<DeleteTopicsRequest>(), player.named(&["t2", "absent", "absent"]));
    let by_name = one!(delete_topics_request::DeleteTopicState, name = Some(name(&topic)));
    let by_id = one!(delete_topics_request::DeleteTopicState, name = None, topic_id = player.topic_id(&topic));
    let wanted = player.pick(&[by_name, by_id]);
    let request = match version {
        ..6 => one!(DeleteTopicsRequest, topic_names = vec![name(&topic)]),
        _ => one!(DeleteTopicsRequest, topics = vec![wanted]),
    };
    player.play_and(&request.with_timeout_ms(30_000), version, |player, reply| {
        if reply.responses[0].error_code == 0 {
            player.await_topic(&topic, 0);
            player.memory.sequences.retain(|key, _| key.2 != topic);
            player.memory.fetch_session = (0, 0);
        }
    })
}

pub fn create_partitions(player: &mut Player) -> Played {
    let (version, topic, count) =
        (player.version::<CreatePartitionsRequest>(), player.named(&["t2", "absent"]), player.pick(&[1, 2, 3, 4]));
    let wanted =
        one!(create_partitions_request::CreatePartitionsTopic, name = name(&topic), count = count, assignments = None);
    player.play_and(
        &one!(CreatePartitionsRequest, topics = vec![wanted], timeout_ms = 30_000),
        version,
        |player, reply| {
            if reply.results[0].error_code == 0 {
                player.await_topic(&topic, count);
            }
        },
    )
}

pub fn describe_configs(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<DescribeConfigsRequest>(), player.topic());
    let keys = player.pick(&[None, Some(vec![name("retention.ms"), name("unheard.of")])]);
    let wanted = one!(
        describe_configs_request::DescribeConfigsResource,
        resource_type = 2,
        resource_name = name(&topic),
        configuration_keys = keys
    );
    let request = one!(DescribeConfigsRequest, resources = vec![wanted], include_synonyms = player.random.bool());
    player.play(&request, version)
}

pub fn alter_configs(player: &mut Player) -> Played {
    let (version, topic, (key, value)) = (player.version::<AlterConfigsRequest>(), player.topic(), config(player));
    let configs = vec![one!(alter_configs_request::AlterableConfig, name = key, value = value)];
    let wanted = one!(
        alter_configs_request::AlterConfigsResource,
        resource_type = 2,
        resource_name = name(&topic),
        configs = configs
    );
    let request = one!(AlterConfigsRequest, resources = vec![wanted], validate_only = player.mostly(false, &[true]));
    player.play_and(&request, version, |player, _| player.let_settle())
}

pub fn incremental_alter_configs(player: &mut Player) -> Played {
    let (version, topic, (key, value)) =
        (player.version::<IncrementalAlterConfigsRequest>(), player.topic(), config(player));
    let configs = vec![one!(
        incremental_alter_configs_request::AlterableConfig,
        name = key,
        value = value,
        config_operation = player.pick(&[0, 0, 1, 2])
    )];
    let wanted = one!(
        incremental_alter_configs_request::AlterConfigsResource,
        resource_type = 2,
        resource_name = name(&topic),
        configs = configs
    );
    player.play_and(&one!(IncrementalAlterConfigsRequest, resources = vec![wanted]), version, |player, _| {
        player.let_settle()
    })
}

pub fn describe_topic_partitions(player: &mut Player) -> Played {
    let version = player.version::<DescribeTopicPartitionsRequest>();
    let (names, from) = (BTreeSet::from([player.topic(), player.topic()]), player.topic());
    let cursor = one!(
        describe_topic_partitions_request::Cursor,
        topic_name = name(&from),
        partition_index = player.mostly(1, &[0, -1])
    );
    let request = one!(
        DescribeTopicPartitionsRequest,
        topics = names
            .iter()
            .map(|topic| one!(describe_topic_partitions_request::TopicRequest, name = name(topic)))
            .collect(),
        response_partition_limit = player.pick(&[1, 2, 3, 2000]),
        cursor = player.pick(&[None, Some(cursor)])
    );
    player.play(&request, version)
}

pub fn about_the_cluster(player: &mut Player) -> Played {
    macro_rules! play {
        ($kind:ty $(, $field:ident = $value:expr)*) => {{
            let (version, request) = (player.version::<$kind>(), one!($kind $(, $field = $value)*));
            player.play(&request, version)
        }};
    }
    let (topic, partitions, flag) =
        (name::<TopicName>(&player.topic()), vec![player.partition()], player.random.bool());
    match player.random.u8(..9) {
        7 => play!(SaslHandshakeRequest, mechanism = name("PLAIN")),
        8 => play!(SaslAuthenticateRequest, auth_bytes = "token".into()),
        0 => play!(DescribeClusterRequest, include_cluster_authorized_operations = flag),
        1 => play!(
            DescribeAclsRequest,
            resource_type_filter = 1,
            pattern_type_filter = 1,
            operation = 1,
            permission_type = 1
        ),
        2 => play!(
            DescribeLogDirsRequest,
            topics = Some(vec![one!(
                describe_log_dirs_request::DescribableLogDirTopic,
                topic = topic,
                partitions = partitions
            )])
        ),
        3 => play!(ListPartitionReassignmentsRequest, topics = None),
        4 => play!(DescribeClientQuotasRequest, strict = flag),
        5 => play!(ListConfigResourcesRequest, resource_types = if flag { vec![2, 4] } else { vec![99] }),
        _ => play!(
            ElectLeadersRequest,
            topic_partitions = flag.then(|| vec![one!(
                elect_leaders_request::TopicPartitions,
                topic = topic,
                partitions = partitions
            )])
        ),
    }
}

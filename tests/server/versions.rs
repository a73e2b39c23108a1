//! Version negotiation, and each API at every version that is advertised.

use bytes::{Buf, BufMut};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::one;
use crate::support::Node;
use crate::support::batches::{batch, decode, text};
use crate::support::kafka::*;

fn advertised<R: Request>(kafka: &mut Kafka) -> std::ops::RangeInclusive<i16> {
    let apis = kafka.call(&ApiVersionsRequest::default(), 0).api_keys;
    apis.iter().find(|api| api.api_key == R::KEY).map(|api| api.min_version..=api.max_version).unwrap()
}

/// Sends a request at each version that the crate can write, and returns the replies, which must parse exactly.
fn sweep<R: Request>(kafka: &mut Kafka, mut request: impl FnMut(i16) -> R) -> Vec<R::Response> {
    let versions = advertised::<R>(kafka).filter(|&version| version >= R::VERSIONS.min);
    versions.map(|version| kafka.call(&request(version), version)).collect()
}

#[test]
fn a_newer_client_is_told_the_range_and_may_go_on() {
    let node = Node::start("");
    let mut kafka = node.kafka();
    kafka.write(&[0, 0, 0, 9, 0, 18, 0, 99, 0, 0, 0, 7, 0xff]);
    let (correlation_id, refusal) = kafka.receive::<ApiVersionsResponse>(0);
    assert_eq!((correlation_id, outcome(refusal.error_code)), (7, Err(Code::UnsupportedVersion)));
    assert_eq!(kafka.call(&ApiVersionsRequest::default(), refusal.api_keys[0].max_version).error_code, 0);
}

#[test]
fn produce_is_advertised_from_v0_and_a_refusal_is_logged_with_its_client() {
    let node = Node::start("");
    let mut kafka = node.kafka();
    assert_eq!(*advertised::<ProduceRequest>(&mut kafka).start(), 0);
    kafka.write(b"\0\0\0\x0d\0\0\0\x02\0\0\0\0\0\x03old");
    assert!(kafka.is_closed());
    node.await_log("client 'old' sent Produce v2");
}

#[test]
fn list_offsets_v0_is_served() {
    let node = Node::start("topics: [{topic: t}]");
    let mut kafka = node.kafka();
    kafka.produce("t", 0, batch(["a", "b"])).unwrap();
    let mut body = b"\0\x02\0\0\0\0\0\0\xff\xff\xff\xff\xff\xff\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0".to_vec();
    body.put_i64(-1);
    body.put_i32(1);
    kafka.write(&[&(body.len() as u32).to_be_bytes()[..], &body].concat());
    let mut reply = kafka.read_frame().unwrap().slice(19..);
    assert_eq!((reply.get_i16(), reply.get_i32(), reply.get_i64(), reply.remaining()), (0, 1, 2, 0));
}

#[test]
fn records_go_in_and_out_at_every_version() {
    let node = Node::start("topics: [{topic: t}]");
    let kafka = &mut node.kafka();
    let (id, large) = (kafka.metadata("t", false).topic_id, "x".repeat(5000));
    let produced = sweep(kafka, |_| {
        let mut request = produce_request("t", [(0, batch([&large]))]);
        request.topic_data[0].topic_id = id;
        request
    });
    assert_eq!(produced.iter().map(|reply| offset_of(reply).unwrap()).collect::<Vec<_>>(), Vec::from_iter(0..11));
    for reply in sweep(kafka, |_| {
        let mut request = fetch_request("t", 0, 10);
        request.topics[0].topic_id = id;
        request.topics[0].partitions.push(one!(fetch_request::FetchPartition, partition = 9));
        request
    }) {
        let [found, unknown] = &reply.responses[0].partitions[..] else { panic!("two partitions were asked for") };
        assert_eq!((found.high_watermark, text(&decode(found.records.clone().unwrap())[0].value)), (11, large.clone()));
        assert_eq!((outcome(unknown.error_code), unknown.high_watermark), (Err(Code::UnknownTopicOrPartition), -1));
        assert_eq!(unknown.records.as_deref(), Some(&[][..]));
    }
    let partitions = vec![one!(list_offsets_request::ListOffsetsPartition, timestamp = -1)];
    let topics = vec![one!(list_offsets_request::ListOffsetsTopic, name = name("t"), partitions = partitions)];
    let ends = sweep(kafka, |_| one!(ListOffsetsRequest, topics = topics.clone()));
    assert!(ends.iter().all(|reply| reply.topics[0].partitions[0].offset == 11));
    let partitions = vec![offset_for_leader_epoch_request::OffsetForLeaderPartition::default()];
    let topics =
        vec![one!(offset_for_leader_epoch_request::OffsetForLeaderTopic, topic = name("t"), partitions = partitions)];
    let epochs = sweep(kafka, |_| one!(OffsetForLeaderEpochRequest, topics = topics.clone()));
    assert!(epochs.iter().all(|reply| reply.topics[0].partitions[0].end_offset == 11));
    let ids = sweep(kafka, |_| one!(InitProducerIdRequest, transactional_id = None));
    assert!(ids.is_sorted_by(|a, b| a.producer_id < b.producer_id));
}

#[test]
fn groups_work_at_every_version() {
    let node = Node::start("topics: [{topic: t}]");
    let kafka = &mut node.kafka();
    let id = kafka.metadata("t", false).topic_id;
    for reply in sweep(kafka, |v| one!(FindCoordinatorRequest, coordinator_keys = vec![name("g"); usize::from(v >= 4)]))
    {
        assert_eq!(
            reply.coordinators.first().map_or(reply.port, |found| found.port),
            i32::from(node.kafka_addresses[0].port())
        );
    }
    let protocols = vec![one!(join_group_request::JoinGroupRequestProtocol, name = name("range"))];
    let joins = sweep(kafka, |version| {
        let group = name(&format!("g{version}"));
        one!(
            JoinGroupRequest,
            group_id = group,
            session_timeout_ms = 60_000,
            protocol_type = name("consumer"),
            protocols = protocols.clone()
        )
    });
    assert!(joins.iter().map(|reply| reply.error_code).eq([0, 0, 0, 0, 79, 79, 79, 79, 79, 79]));
    let member = &joins[0].member_id;
    let syncs = sweep(kafka, |_| {
        one!(
            SyncGroupRequest,
            protocol_type = Some(name("consumer")),
            protocol_name = Some(name("range")),
            group_id = name("g0"),
            member_id = member.clone(),
            generation_id = 1
        )
    });
    let beats =
        sweep(kafka, |_| one!(HeartbeatRequest, group_id = name("g0"), member_id = member.clone(), generation_id = 1));
    assert!(syncs.iter().all(|reply| reply.error_code == 0) && beats.iter().all(|reply| reply.error_code == 0));
    let described = sweep(kafka, |_| one!(DescribeGroupsRequest, groups = vec![name("g0"), name("absent")]));
    assert!(
        described.iter().all(|reply| reply
            .groups
            .iter()
            .map(|group| group.group_state.as_str())
            .eq(["Stable", "Dead"]))
    );
    assert!(sweep(kafka, |_| ListGroupsRequest::default()).iter().all(|reply| reply.groups.len() == 10));
    for reply in sweep(kafka, |v| {
        one!(LeaveGroupRequest, group_id = name("g0"), members = vec![Default::default(); usize::from(v >= 3)])
    }) {
        assert_eq!(
            outcome(reply.members.first().map_or(reply.error_code, |m| m.error_code)),
            Err(Code::UnknownMemberId)
        );
    }

    let commits = sweep(kafka, |version| {
        let mut request = commit_request("tool", "t", [(0, version.into())]);
        request.topics[0].topic_id = id;
        request
    });
    assert!(commits.iter().all(|reply| reply.topics[0].partitions[0].error_code == 0));
    let topics =
        vec![one!(offset_fetch_request::OffsetFetchRequestTopic, name = name("t"), partition_indexes = vec![0])];
    let groups = vec![one!(offset_fetch_request::OffsetFetchRequestGroup, group_id = name("tool"), topics = None)];
    for reply in sweep(kafka, |version| match version {
        ..8 => one!(OffsetFetchRequest, group_id = name("tool"), topics = Some(topics.clone())),
        _ => one!(OffsetFetchRequest, groups = groups.clone()),
    }) {
        let old = reply.topics.first().map(|topic| topic.partitions[0].committed_offset);
        assert_eq!(old.unwrap_or_else(|| reply.groups[0].topics[0].partitions[0].committed_offset), 10);
    }
    let deletions = sweep(kafka, |_| one!(DeleteGroupsRequest, groups_names = vec![name("g0"), name("tool")]));
    let codes: Vec<Vec<i16>> =
        deletions.iter().map(|reply| reply.results.iter().map(|result| result.error_code).collect()).collect();
    assert_eq!(codes, [[68, 0], [68, 69], [68, 69]]);
}

#[test]
fn admin_calls_work_at_every_version() {
    let node = Node::start("topics: [{topic: t}]");
    let kafka = &mut node.kafka();
    let created = sweep(kafka, |version| {
        let topic = name(&format!("t{version}"));
        one!(
            CreateTopicsRequest,
            topics = vec![one!(
                create_topics_request::CreatableTopic,
                name = topic,
                num_partitions = 1,
                replication_factor = 3
            )]
        )
    });
    assert!(created.iter().all(|reply| reply.topics[0].error_code == 0));
    assert!(
        sweep(kafka, |v| one!(MetadataRequest, topics = (v == 0).then(Vec::new)))
            .iter()
            .all(|reply| reply.topics.len() == 7)
    );
    let deleted = sweep(kafka, |version| match name(&format!("t{}", version + 1)) {
        topic if version < 6 => one!(DeleteTopicsRequest, topic_names = vec![topic]),
        topic => {
            one!(DeleteTopicsRequest, topics = vec![one!(delete_topics_request::DeleteTopicState, name = Some(topic))])
        }
    });
    assert!(deleted.iter().all(|reply| reply.responses[0].error_code == 0));
    let grown = sweep(kafka, |version| {
        one!(
            CreatePartitionsRequest,
            topics = vec![one!(
                create_partitions_request::CreatePartitionsTopic,
                name = name("t"),
                count = i32::from(version) + 2
            )]
        )
    });
    assert!(grown.iter().all(|reply| reply.results[0].error_code == 0));
    let resource = |kind, id| {
        one!(describe_configs_request::DescribeConfigsResource, resource_type = kind, resource_name = name(id))
    };
    let configs = sweep(kafka, |_| {
        one!(DescribeConfigsRequest, resources = vec![resource(2, "t"), resource(4, "1")], include_synonyms = true)
    });
    assert!(configs.iter().flat_map(|reply| &reply.results).all(|result| result.configs.len() > 10));
    let resources =
        vec![one!(alter_configs_request::AlterConfigsResource, resource_type = 2, resource_name = name("t"))];
    assert!(
        sweep(kafka, |_| one!(AlterConfigsRequest, resources = resources.clone()))
            .iter()
            .all(|reply| reply.responses[0].error_code == 0)
    );
    assert!(
        sweep(kafka, |_| one!(DescribeLogDirsRequest, topics = None))
            .iter()
            .all(|reply| reply.results[0].topics[0].partitions.len() == 5)
    );
    assert!(sweep(kafka, |_| DescribeClusterRequest::default()).iter().all(|reply| reply.cluster_id.len() == 22));
    assert!(
        sweep(kafka, |_| DescribeAclsRequest::default())
            .iter()
            .all(|reply| outcome(reply.error_code) == Err(Code::SecurityDisabled))
    );
}

/// With `SHARDGATE_WRITE_DOCS` set, it writes the table.
#[test]
fn the_documented_versions_are_the_advertised_ones() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka.md");
    let (page, heading) = (std::fs::read_to_string(path).unwrap(), "| API | Versions |\n|---|---|\n");
    let row = |(api, versions): &(_, std::ops::RangeInclusive<i16>)| {
        format!("| {api:?} | {}-{} |\n", versions.start(), versions.end())
    };
    let table: String = shardgate::kafka::SUPPORTED.iter().map(row).collect();
    let (before, documented) = page.split_once(heading).unwrap();
    match std::env::var_os("SHARDGATE_WRITE_DOCS") {
        Some(_) => std::fs::write(path, [before, heading, &table].concat()).unwrap(),
        None => assert_eq!(documented, table, "run this test with SHARDGATE_WRITE_DOCS=1"),
    }
}

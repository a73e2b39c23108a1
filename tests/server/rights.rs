//! Every API of every port, as a stranger and as a user without the right.

use std::collections::BTreeSet;
use std::fmt::Debug;

use aws_sdk_kinesis::config::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use serde_json::{Value, json};

use crate::one;
use crate::support::batches::*;
use crate::support::kafka::*;
use crate::support::kinesis::{arn, entry, shard_id, with};
use crate::support::node::http;
use crate::support::transactions::Transactor;
use crate::support::{Node, PASSWORD};

const USERS: &str = "
audit_log: audit.jsonl
rehearsal: {}
topics: [{topic: secret}, {topic: open}]
users:
  - {name: root, password: {env: TEST_PASSWORD}, admin: '*'}
  - {name: other, password: {env: TEST_PASSWORD}, admin: {topics: op*, groups: op*, transactions: op*}}
  - {name: watcher, password: {env: TEST_PASSWORD}, describe: '*'}
  - {name: reader, password: {env: TEST_PASSWORD}, read: {topics: secret, groups: [secret]}}
  - {name: writer, password: {env: TEST_PASSWORD}, write: {topics: secret, transactions: secret}}
";

fn logged_in(node: &Node, user: &str) -> Kafka {
    let mut kafka = node.kafka();
    kafka.log_in(user, PASSWORD).unwrap();
    kafka
}

/// The topic, the group and the transactional id that are called "secret" all exist.
fn start() -> Node {
    let node = Node::start(USERS);
    let mut root = logged_in(&node, "root");
    root.produce("secret", 0, batch(["v"])).unwrap();
    root.commit(&commit_request("secret", "secret", [(0, 0)])).unwrap();
    Transactor::init(&mut root, "secret");
    node
}

fn audit(node: &Node) -> Vec<Value> {
    std::fs::read_to_string(node.folder.path().join("audit.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

struct Sweep<'a> {
    node: &'a Node,
    covered: BTreeSet<i16>,
}

impl Sweep<'_> {
    fn reply_to<R: Request<Response: Debug>>(&mut self, user: &str, request: &R, version: i16) -> String {
        let mut stranger = self.node.kafka();
        stranger.write(&frame(request, version, 0));
        assert!(stranger.is_closed(), "API {} answers a stranger", R::KEY);
        self.covered.insert(R::KEY);
        format!("{:?}", logged_in(self.node, user).call(request, version))
    }

    /// Each of `users` gets `code`, and so does a user with every right on other names.
    fn refuses<R: Request<Response: Debug>>(&mut self, users: &[&str], code: Code, version: i16, request: R) {
        for user in users.iter().chain(&["other"]) {
            let reply = self.reply_to(user, &request, version);
            assert!(reply.contains(&format!("error_code: {}", code.code())), "{user}: {reply}");
        }
    }

    fn hides<R: Request<Response: Debug>>(&mut self, version: i16, request: R) {
        assert!(self.reply_to("watcher", &request, version).contains("secret"));
        assert!(!self.reply_to("other", &request, version).contains("secret"));
    }
}

#[test]
fn every_kafka_api_closes_on_a_stranger_and_refuses_a_user_without_the_right() {
    const TOPIC: Code = Code::TopicAuthorizationFailed;
    const GROUP: Code = Code::GroupAuthorizationFailed;
    const TRANSACTION: Code = Code::TransactionalIdAuthorizationFailed;
    let (not_admin, not_reader, not_writer) =
        (&["watcher", "reader", "writer"], &["watcher", "writer"], &["watcher", "reader"]);
    let node = start();
    let (mut sweep, id) =
        (Sweep { node: &node, covered: BTreeSet::new() }, logged_in(&node, "root").metadata("secret", false).topic_id);
    macro_rules! secret { ($kind:ty, $field:ident $(, $other:ident = $value:expr)*) => { one!($kind, $field = name("secret") $(, $other = $value)*) }; }
    let any = || vec![0];

    sweep.refuses(not_writer, TOPIC, PRODUCE, produce_request("secret", [(0, batch(["v"]))]));
    sweep.refuses(
        &[],
        TRANSACTION,
        PRODUCE,
        produce_request("open", [(0, batch(["v"]))]).with_transactional_id(Some(name("secret"))),
    );
    let mut fetch = fetch_request("secret", 0, 0);
    fetch.topics[0].topic_id = id;
    [12, 16].into_iter().for_each(|version| sweep.refuses(not_reader, TOPIC, version, fetch.clone()));
    sweep.refuses(
        &[],
        TOPIC,
        7,
        one!(
            ListOffsetsRequest,
            topics = vec![secret!(list_offsets_request::ListOffsetsTopic, name, partitions = vec![Default::default()])]
        ),
    );
    for wanted in [
        one!(metadata_request::MetadataRequestTopic, name = Some(name("absent"))),
        one!(metadata_request::MetadataRequestTopic, name = None, topic_id = id),
    ] {
        sweep.refuses(&[], TOPIC, 12, one!(MetadataRequest, topics = Some(vec![wanted])));
    }
    sweep.refuses(
        &[],
        TOPIC,
        4,
        one!(
            OffsetForLeaderEpochRequest,
            topics = vec![secret!(
                offset_for_leader_epoch_request::OffsetForLeaderTopic,
                topic,
                partitions = vec![Default::default()]
            )]
        ),
    );
    sweep.refuses(
        not_reader,
        TOPIC,
        0,
        one!(
            DescribeProducersRequest,
            topics = vec![secret!(describe_producers_request::TopicRequest, name, partition_indexes = any())]
        ),
    );
    sweep.refuses(
        &[],
        TOPIC,
        0,
        one!(
            DescribeTopicPartitionsRequest,
            topics = vec![secret!(describe_topic_partitions_request::TopicRequest, name)]
        ),
    );
    sweep.refuses(
        &[],
        TOPIC,
        4,
        one!(
            DescribeConfigsRequest,
            resources =
                vec![secret!(describe_configs_request::DescribeConfigsResource, resource_name, resource_type = 2)]
        ),
    );

    sweep.refuses(
        not_admin,
        TOPIC,
        7,
        one!(CreateTopicsRequest, topics = vec![secret!(create_topics_request::CreatableTopic, name)]),
    );
    sweep.refuses(not_admin, TOPIC, 5, one!(DeleteTopicsRequest, topic_names = vec![name("secret")]));
    sweep.refuses(
        not_admin,
        TOPIC,
        2,
        one!(
            DeleteRecordsRequest,
            topics =
                vec![secret!(delete_records_request::DeleteRecordsTopic, name, partitions = vec![Default::default()])]
        ),
    );
    sweep.refuses(
        not_admin,
        TOPIC,
        3,
        one!(
            CreatePartitionsRequest,
            topics = vec![secret!(create_partitions_request::CreatePartitionsTopic, name, count = 2)]
        ),
    );
    sweep.refuses(
        not_admin,
        TOPIC,
        2,
        one!(
            AlterConfigsRequest,
            resources = vec![secret!(alter_configs_request::AlterConfigsResource, resource_name, resource_type = 2)]
        ),
    );
    sweep.refuses(
        not_admin,
        TOPIC,
        1,
        one!(
            IncrementalAlterConfigsRequest,
            resources = vec![secret!(
                incremental_alter_configs_request::AlterConfigsResource,
                resource_name,
                resource_type = 2
            )]
        ),
    );
    sweep.refuses(
        not_admin,
        TOPIC,
        2,
        one!(
            ElectLeadersRequest,
            topic_partitions = Some(vec![secret!(elect_leaders_request::TopicPartitions, topic, partitions = any())])
        ),
    );
    let topics = vec![secret!(write_txn_markers_request::WritableTxnMarkerTopic, name, partition_indexes = any())];
    sweep.refuses(
        not_admin,
        TOPIC,
        1,
        one!(
            WriteTxnMarkersRequest,
            markers = vec![one!(write_txn_markers_request::WritableTxnMarker, topics = topics)]
        ),
    );

    sweep.refuses(not_reader, GROUP, COMMIT, commit_request("secret", "open", [(0, 0)]));
    sweep.refuses(&[], TOPIC, COMMIT, commit_request("open", "secret", [(0, 0)]));
    sweep.refuses(&["writer"], GROUP, 7, secret!(OffsetFetchRequest, group_id, topics = None));
    sweep.refuses(&["writer"], GROUP, 3, secret!(FindCoordinatorRequest, key));
    sweep.refuses(not_reader, GROUP, 7, secret!(JoinGroupRequest, group_id));
    sweep.refuses(not_reader, GROUP, 4, secret!(SyncGroupRequest, group_id));
    sweep.refuses(not_reader, GROUP, 4, secret!(HeartbeatRequest, group_id));
    sweep.refuses(not_reader, GROUP, 4, secret!(LeaveGroupRequest, group_id));
    sweep.refuses(not_reader, GROUP, 1, secret!(ConsumerGroupHeartbeatRequest, group_id));
    sweep.refuses(
        &[],
        TOPIC,
        1,
        one!(
            ConsumerGroupHeartbeatRequest,
            group_id = name("open"),
            subscribed_topic_names = Some(vec![name("secret")])
        ),
    );
    sweep.refuses(&["writer"], GROUP, 5, one!(DescribeGroupsRequest, groups = vec![name("secret")]));
    sweep.refuses(&["writer"], GROUP, 1, one!(ConsumerGroupDescribeRequest, group_ids = vec![name("secret")]));
    sweep.refuses(not_admin, GROUP, 2, one!(DeleteGroupsRequest, groups_names = vec![name("secret")]));
    sweep.refuses(not_admin, GROUP, 0, secret!(OffsetDeleteRequest, group_id));

    sweep.refuses(not_writer, TRANSACTION, 4, one!(InitProducerIdRequest, transactional_id = Some(name("secret"))));
    let topics = vec![secret!(add_partitions_to_txn_request::AddPartitionsToTxnTopic, name, partitions = any())];
    sweep.refuses(
        not_writer,
        TRANSACTION,
        3,
        secret!(AddPartitionsToTxnRequest, v3_and_below_transactional_id, v3_and_below_topics = topics),
    );
    sweep.refuses(not_writer, TRANSACTION, 3, secret!(AddOffsetsToTxnRequest, transactional_id));
    sweep.refuses(not_writer, TRANSACTION, 3, secret!(EndTxnRequest, transactional_id));
    let topics = vec![secret!(
        txn_offset_commit_request::TxnOffsetCommitRequestTopic,
        name,
        partitions = vec![Default::default()]
    )];
    sweep.refuses(not_writer, TRANSACTION, 3, secret!(TxnOffsetCommitRequest, transactional_id, topics = topics));
    sweep.refuses(
        &["reader"],
        TRANSACTION,
        0,
        one!(DescribeTransactionsRequest, transactional_ids = vec![name("secret")]),
    );
    sweep.refuses(&["reader"], Code::ClusterAuthorizationFailed, 4, one!(DescribeLogDirsRequest, topics = None));

    sweep.hides(12, one!(MetadataRequest, topics = None));
    sweep.hides(0, DescribeTopicPartitionsRequest::default());
    sweep.hides(2, one!(ElectLeadersRequest, topic_partitions = None));
    sweep.hides(1, ListConfigResourcesRequest::default());
    sweep.hides(5, ListGroupsRequest::default());
    sweep.hides(1, ListTransactionsRequest::default());

    // These tell nothing about any topic, group or transaction.
    sweep.reply_to("other", &DescribeClusterRequest::default(), 1);
    sweep.reply_to("other", &DescribeAclsRequest::default(), 1);
    sweep.reply_to("other", &DescribeClientQuotasRequest::default(), 1);
    sweep.reply_to("other", &ListPartitionReassignmentsRequest::default(), 0);
    sweep.covered.extend([ApiVersionsRequest::KEY, SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY]);
    assert_eq!(sweep.covered, shardgate::kafka::SUPPORTED.iter().map(|(api, _)| *api as i16).collect());

    assert_eq!(logged_in(&node, "writer").produce("secret", 0, batch(["w"])), Ok(1));
    assert_eq!(logged_in(&node, "reader").values("secret", 0), ["v", "w"]);
    assert_eq!(
        outcome(logged_in(&node, "watcher").metadata("absent", true).error_code),
        Err(Code::UnknownTopicOrPartition)
    );
}

fn signed(node: &Node, user: &str, password: &str, action: &str, input: &Value) -> (u16, String) {
    let (address, body, target) =
        (node.kinesis_address.unwrap(), input.to_string(), format!("Kinesis_20131202.{action}"));
    let identity = Credentials::new(user, password, None, None, "test").into();
    let parameters =
        aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).region("us-east-1").name("kinesis");
    let parameters =
        parameters.time(std::time::SystemTime::now()).settings(SigningSettings::default()).build().unwrap();
    let request = SignableRequest::new(
        "POST",
        format!("http://{address}/"),
        [("x-amz-target", &*target)].into_iter(),
        SignableBody::Bytes(body.as_bytes()),
    );
    let (signing, _) = sign(request.unwrap(), &parameters.into()).unwrap().into_parts();
    let headers: Vec<_> =
        signing.headers().chain([("x-amz-target", &*target)]).map(|(name, value)| format!("{name}: {value}")).collect();
    let (status, reply) =
        http(address, "POST /", &headers[if user.is_empty() { headers.len() - 1 } else { 0 }..], body.as_bytes());
    (status, String::from_utf8_lossy(&reply).into())
}

#[test]
fn every_kinesis_action_refuses_a_stranger_a_wrong_key_and_a_user_without_the_right() {
    let node = start();
    let call = |user: &str, action: &str, input: &Value| signed(&node, user, PASSWORD, action, input).1;
    let output = |action, input| serde_json::from_str::<Value>(&call("root", action, &input)).unwrap();
    let shard = json!({"StreamName": "secret", "ShardId": shard_id(0), "ShardIteratorType": "TRIM_HORIZON"});
    let consumer = output("RegisterStreamConsumer", json!({"StreamARN": arn("secret"), "ConsumerName": "c"}))["Consumer"]["ConsumerARN"].take();
    let input = json!({
        "StreamARN": arn("secret"), "ResourceARN": arn("secret"), "ConsumerARN": consumer, "ConsumerName": "c",
        "ShardIterator": output("GetShardIterator", shard.clone())["ShardIterator"], "Records": [entry("k", "v")],
        "Tags": {"a": "b"}, "TagKeys": ["a"], "RetentionPeriodHours": 48, "ShardCount": 1, "TargetShardCount": 2,
        "StartingPosition": {"Type": "LATEST"}, "ScalingType": "UNIFORM_SCALING", "ShardLevelMetrics": ["ALL"], "ShardToSplit": shard_id(0), "NewStartingHashKey": "9",
        "ShardToMerge": shard_id(0), "AdjacentShardToMerge": shard_id(1), "MaxRecordSizeInKiB": 2048,
        "StreamModeDetails": {"StreamMode": "PROVISIONED"}, "RecordDistributionStrategy": "USER_PARTITION_KEY",
    });
    let input = with(with(input, shard), entry("k", "v"));
    for action in shardgate::kinesis::ACTIONS {
        assert!(call("", action, &input).contains("MissingAuthenticationTokenException"), "{action}");
        assert!(signed(&node, "root", "guess", action, &input).1.contains("InvalidSignatureException"), "{action}");
        let lacking: &[&str] = match *action {
            "DescribeLimits" | "DescribeAccountSettings" | "ListStreams" => {
                assert!(!call("other", action, &input).contains("secret"));
                continue;
            }
            _ if action.starts_with("Describe") || action.starts_with("List") => &[],
            "PutRecord" | "PutRecords" => &["watcher", "reader"],
            "GetRecords" | "GetShardIterator" | "SubscribeToShard" | "RegisterStreamConsumer" => &["watcher", "writer"],
            _ => &["watcher", "reader", "writer"],
        };
        for user in lacking.iter().chain(&["other"]) {
            let reply = call(user, action, &input);
            assert!(reply.contains("AccessDeniedException"), "{user}, {action}: {reply}");
        }
    }
    assert!(
        call("writer", "PutRecord", &input).contains("SequenceNumber")
            && call("reader", "GetRecords", &input).contains("Data")
    );
}

#[test]
fn the_http_port_shows_and_allows_what_the_rights_do() {
    let node = start();
    let call = |user: &str, request: &str, body: &str| {
        let login = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{PASSWORD}")));
        let (status, reply) = http(node.http, request, &[login][usize::from(user.is_empty())..], body.as_bytes());
        (status, String::from_utf8(reply).unwrap().contains("secret"))
    };
    assert_eq!(["GET /healthz", "GET /readyz"].map(|request| call("", request, "").0), [200, 200]);
    for request in ["GET /metrics", "GET /lag.json", "GET /status.json"] {
        assert_eq!(
            ["", "nobody", "other", "watcher"].map(|user| call(user, request, "")),
            [(401, false), (401, false), (200, false), (200, true)]
        );
    }
    let import =
        r#"{"group": "secret", "topic": "secret", "action": {"Import": {"checkpoints": {}, "is_dry_run": false}}}"#;
    for (request, body) in [
        ("PUT /rehearsal/faults", "{}"),
        ("PUT /rehearsal/clock", r#"{"advance_seconds": 1}"#),
        ("PUT /checkpoints", import),
    ] {
        assert_eq!(["", "other", "watcher"].map(|user| call(user, request, body).0), [401, 403, 403]);
    }
    assert_eq!([call("", "GET /", "").0, call("root", "PUT /rehearsal/faults", "{}").0], [401, 200]);
}

#[test]
fn changes_and_refusals_are_audited_and_no_password_is_written_anywhere() {
    let node = start();
    logged_in(&node, "other").create("opened", 1);
    assert_eq!(logged_in(&node, "other").delete("secret"), Err(Code::TopicAuthorizationFailed));
    assert_eq!(node.kafka().log_in("root\n{", PASSWORD), Err(Code::SaslAuthenticationFailed));
    signed(&node, "root", PASSWORD, "DeleteStream", &json!({"StreamName": "opened"}));
    signed(&node, "root", PASSWORD, "DeleteStream", &json!({"StreamName": "opened"}));
    let line =
        |line: &Value| ["protocol", "user", "action", "outcome"].map(|key| line[key].as_str().unwrap()).join(" ");
    let expected = [
        "kafka other CreateTopics done",
        "kafka other DeleteTopics refused",
        "kafka anonymous log in refused",
        "kinesis root DeleteStream done",
        "kinesis root DeleteStream failed",
    ];
    assert_eq!(audit(&node).iter().map(line).collect::<Vec<_>>(), expected);
    assert_eq!(audit(&node)[0]["detail"], "topic 'opened'");
    assert!(!format!("{:?}{}", audit(&node), node.log()).contains(PASSWORD));
}

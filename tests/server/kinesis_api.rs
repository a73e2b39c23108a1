//! The Kinesis API's control calls, validation and errors.

use serde_json::{Value, json};

use crate::admin::config;
use crate::support::Node;
use crate::support::kinesis::*;

fn start(shards: u32) -> (Node, Kinesis) {
    let node = Node::rehearsal("");
    let kinesis = node.kinesis();
    kinesis.create("s", shards);
    (node, kinesis)
}

fn ids(shards: &Value) -> Vec<usize> {
    list(shards).iter().map(|shard| shard["ShardId"].as_str().unwrap()[8..].parse().unwrap()).collect()
}

#[test]
fn bad_requests_get_awss_error_in_their_own_encoding() {
    let (_node, kinesis) = start(3);
    let on = |input| with(json!({"StreamName": "s"}), input);
    let first = |kind: &str| on(json!({"ShardId": shard_id(0), "ShardIteratorType": kind}));
    let foreign = kinesis.put("s", "b", "")["SequenceNumber"].take();
    for (action, input, expected) in [
        ("Nonsense", json!({}), "UnknownOperation"),
        ("StartStreamEncryption", on(json!({})), "InvalidArgument"),
        ("CreateQueue", json!({}), "InvalidArgument"),
        ("CreateStream", json!({"StreamName": 5}), "Serialization"),
        ("CreateStream", json!({"ShardCount": 1}), "Validation"),
        ("CreateStream", json!({"StreamName": "a b", "ShardCount": 1}), "Validation"),
        ("CreateStream", json!({"StreamName": "n", "ShardCount": 0}), "Validation"),
        ("CreateStream", json!({"StreamName": "n", "ShardCount": 10_001}), "LimitExceeded"),
        (
            "CreateStream",
            json!({"StreamName": "n", "ShardCount": 1, "RecordDistributionStrategy": "AUTO"}),
            "InvalidArgument",
        ),
        ("CreateStream", on(json!({"ShardCount": 1})), "ResourceInUse"),
        ("DescribeStream", json!({}), "InvalidArgument"),
        ("DescribeStream", json!({"StreamName": "absent"}), "ResourceNotFound"),
        ("DescribeStream", json!({"StreamARN": "arn:nonsense"}), "Validation"),
        ("DescribeStream", on(json!({"StreamARN": arn("other")})), "InvalidArgument"),
        ("PutRecord", on(json!({"PartitionKey": "k"})), "Validation"),
        ("PutRecords", on(json!({"Records": []})), "Validation"),
        ("PutRecords", on(json!({"Records": vec![json!({}); 501]})), "Validation"),
        ("GetShardIterator", first("SOMEWHERE"), "Validation"),
        ("GetShardIterator", first("AT_TIMESTAMP"), "InvalidArgument"),
        ("GetShardIterator", with(first("AT_TIMESTAMP"), json!({"Timestamp": 9e9})), "InvalidArgument"),
        (
            "GetShardIterator",
            with(first("AT_SEQUENCE_NUMBER"), json!({"StartingSequenceNumber": foreign})),
            "InvalidArgument",
        ),
        ("GetShardIterator", with(first("LATEST"), json!({"ShardId": shard_id(9)})), "ResourceNotFound"),
        ("GetShardIterator", with(first("LATEST"), json!({"DryRun": true})), "DryRunOperation"),
        ("GetRecords", json!({"ShardIterator": "garbage"}), "InvalidArgument"),
        ("GetRecords", json!({"ShardIterator": "x", "Limit": 10_001}), "Validation"),
        ("SplitShard", on(json!({"ShardToSplit": shard_id(0), "NewStartingHashKey": "0"})), "InvalidArgument"),
        (
            "MergeShards",
            on(json!({"ShardToMerge": shard_id(0), "AdjacentShardToMerge": shard_id(2)})),
            "InvalidArgument",
        ),
        ("UpdateShardCount", on(json!({"TargetShardCount": 7, "ScalingType": "UNIFORM_SCALING"})), "InvalidArgument"),
        ("IncreaseStreamRetentionPeriod", on(json!({"RetentionPeriodHours": 8761})), "InvalidArgument"),
        ("DecreaseStreamRetentionPeriod", on(json!({"RetentionPeriodHours": 25})), "InvalidArgument"),
        ("AddTagsToStream", on(json!({"Tags": {"aws:own": "x"}})), "InvalidArgument"),
        ("ListShards", on(json!({"NextToken": "x"})), "InvalidArgument"),
    ] {
        let mut cbor = Vec::new();
        ciborium::into_writer(&input, &mut cbor).unwrap();
        let (status, body) = kinesis.send(action, "cbor", &cbor);
        let in_cbor: Value = ciborium::from_reader(&body[..]).unwrap();
        let expected = format!("{expected}Exception");
        assert_eq!((status, in_cbor["__type"].as_str()), (400, Some(&*expected)), "{action} {input}");
        assert_eq!(kinesis.try_call(action, input), Err(expected));
    }
    assert_eq!(
        [kinesis.send("ListStreams", "json", b"{").0, kinesis.send("ListStreams", "cbor", b"\xbf").0],
        [400, 400]
    );
}

#[test]
fn a_stream_is_a_topic_and_their_retention_is_one() {
    let (node, kinesis) = start(2);
    let mut kafka = node.kafka();
    assert_eq!((kafka.partitions("s"), config(&mut kafka, "s", "retention.ms").as_str()), (2, "86400000"));
    kinesis.on("s", "IncreaseStreamRetentionPeriod", json!({"RetentionPeriodHours": 48}));
    assert_eq!(config(&mut kafka, "s", "retention.ms"), "172800000");

    kafka.create("t", 3);
    assert_eq!([&kinesis.summary("t")["OpenShardCount"], &kinesis.summary("t")["RetentionPeriodHours"]], [3, 168]);
    kafka.grow("t", 4).unwrap();
    assert_eq!((kinesis.shards("t").len(), kinesis.open_shards("t").len()), (5, 4));
    kinesis.on("t", "DeleteStream", json!({}));
    assert_eq!(kafka.partitions("t"), 0);
}

#[test]
fn a_topic_name_too_long_for_a_stream_is_shortened() {
    let node = Node::start("");
    let (topic, kinesis) = ("t".repeat(249), node.kinesis());
    node.kafka().create(&topic, 1);
    let stream = kinesis.call("ListStreams", json!({}))["StreamNames"][0].take();
    kinesis.put(stream.as_str().unwrap(), "k", "v");
    assert_eq!((stream.as_str().unwrap().len(), node.kafka().values(&topic, 0)), (128, vec!["v".into()]));
}

#[test]
fn a_closed_shard_keeps_its_range_ends_and_names_its_children() {
    let (_node, kinesis) = start(1);
    let before = kinesis.shards("s").remove(0);
    let last = kinesis.put("s", "b", "before")["SequenceNumber"].take();
    kinesis.split("s", &shard_id(0), 1 << 127);
    let next = kinesis.put("s", "b", "after");
    kinesis.merge("s", &shard_id(2), &shard_id(1));

    let shards = kinesis.shards("s");
    assert_eq!(shards[0]["HashKeyRange"], before["HashKeyRange"]);
    let ending = &shards[0]["SequenceNumberRange"]["EndingSequenceNumber"];
    assert!(last.as_str() < ending.as_str() && ending.as_str() < next["SequenceNumber"].as_str());
    assert_eq!([&shards[3]["ParentShardId"], &shards[3]["AdjacentParentShardId"]], [&shard_id(2), &shard_id(1)]);
    assert_eq!(shards[3]["SequenceNumberRange"].get("EndingSequenceNumber"), None);

    let at_the_end = json!({"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": ending});
    for (position, records) in [(json!({}), 1), (at_the_end, 0), (json!({"ShardIteratorType": "LATEST"}), 0)] {
        let page = kinesis.call("GetRecords", json!({"ShardIterator": kinesis.iterator("s", 0, position)}));
        assert_eq!(
            (list(&page["Records"]).len(), page.get("NextShardIterator"), ids(&page["ChildShards"])),
            (records, None, vec![1, 2])
        );
    }
    let again = json!({"ShardToSplit": shard_id(0), "NewStartingHashKey": "5"});
    assert_eq!(kinesis.try_on("s", "SplitShard", again), Err("InvalidArgumentException".into()));
}

#[test]
fn rescaling_gives_equal_shards_with_whole_lineage() {
    let (_node, kinesis) = start(2);
    for count in [4, 3, 5] {
        kinesis.rescale("s", count);
        let open = kinesis.open_shards("s");
        assert_eq!(open.len(), count);
        assert!(open.iter().all(|(_, first, last)| (last - first).abs_diff(u128::MAX / count as u128) <= 1));
    }
    assert!(kinesis.shards("s")[2..].iter().all(|shard| shard.get("ParentShardId").is_some()));
}

#[test]
fn shard_filters_and_expiry() {
    let (node, kinesis) = start(1);
    let created = kinesis.summary("s")["StreamCreationTimestamp"].as_f64().unwrap();
    node.advance_clock(3600);
    kinesis.split("s", &shard_id(0), 1 << 127);
    node.advance_clock(3600);
    kinesis.split("s", &shard_id(1), 1 << 126);
    let listed = |filter: Value| ids(&kinesis.on("s", "ListShards", json!({"ShardFilter": filter}))["Shards"]);
    assert_eq!(listed(json!({"Type": "AT_TRIM_HORIZON"})), [0]);
    assert_eq!(listed(json!({"Type": "AT_LATEST"})), [2, 3, 4]);
    assert_eq!(listed(json!({"Type": "AFTER_SHARD_ID", "ShardId": shard_id(2)})), [3, 4]);
    assert_eq!(listed(json!({"Type": "AT_TIMESTAMP", "Timestamp": created + 5000.0})), [1, 2]);
    assert_eq!(listed(json!({"Type": "FROM_TIMESTAMP", "Timestamp": created + 5000.0})), [1, 2, 3, 4]);
    node.advance_clock(23 * 3600 + 1800);
    assert_eq!(
        [listed(json!({"Type": "FROM_TRIM_HORIZON"})), listed(json!({"Type": "AT_TRIM_HORIZON"}))],
        [vec![1, 2, 3, 4], vec![1, 2]]
    );
}

#[test]
fn lists_come_in_pages_whose_tokens_expire() {
    let (node, kinesis) = start(5);
    let first = kinesis.on("s", "ListShards", json!({"MaxResults": 3}));
    let second = kinesis.call("ListShards", json!({"NextToken": first["NextToken"]}));
    assert_eq!(
        (ids(&first["Shards"]), ids(&second["Shards"]), second.get("NextToken")),
        (vec![0, 1, 2], vec![3, 4], None)
    );
    let described = kinesis.on("s", "DescribeStream", json!({"Limit": 2, "ExclusiveStartShardId": shard_id(1)}))["StreamDescription"].take();
    assert_eq!((ids(&described["Shards"]), &described["HasMoreShards"]), (vec![2, 3], &json!(true)));
    kinesis.create("t", 1);
    let streams = kinesis.call("ListStreams", json!({"Limit": 1}));
    assert_eq!(kinesis.call("ListStreams", json!({"NextToken": streams["NextToken"]}))["StreamNames"], json!(["t"]));
    node.advance_clock(301);
    assert_eq!(
        kinesis.try_call("ListShards", json!({"NextToken": first["NextToken"]})),
        Err("ExpiredNextTokenException".into())
    );
}

#[test]
fn consumers_tags_modes_and_metrics_outlast_a_crash() {
    let (mut node, kinesis) = start(1);
    let register =
        |name: &str| kinesis.try_call("RegisterStreamConsumer", json!({"StreamARN": arn("s"), "ConsumerName": name}));
    let consumer = register("c").unwrap()["Consumer"]["ConsumerARN"].take();
    assert_eq!(register("c"), Err("ResourceInUseException".into()));
    assert_eq!((0..25).filter(|n| register(&format!("c{n}")).is_ok()).count(), 19);
    kinesis.call("TagResource", json!({"ResourceARN": consumer, "Tags": {"a": "1", "b": "2"}}));
    kinesis.call("UntagResource", json!({"ResourceARN": consumer, "TagKeys": ["a"]}));
    kinesis.on("s", "AddTagsToStream", json!({"Tags": {"x": "1", "y": "", "z": "3"}}));
    kinesis.on("s", "RemoveTagsFromStream", json!({"TagKeys": ["x"]}));
    kinesis.on("s", "EnableEnhancedMonitoring", json!({"ShardLevelMetrics": ["ALL"]}));
    kinesis.on("s", "DisableEnhancedMonitoring", json!({"ShardLevelMetrics": ["IncomingBytes"]}));
    kinesis.call("UpdateStreamMode", json!({"StreamARN": arn("s"), "StreamModeDetails": {"StreamMode": "ON_DEMAND"}}));

    node.restart();
    let kinesis = node.kinesis();
    assert_eq!(
        kinesis.call("ListTagsForResource", json!({"ResourceARN": consumer}))["Tags"],
        json!([{"Key": "b", "Value": "2"}])
    );
    assert_eq!(
        kinesis.on("s", "ListTagsForStream", json!({"Limit": 1})),
        json!({"Tags": [{"Key": "y", "Value": ""}], "HasMoreTags": true})
    );
    assert_eq!(list(&kinesis.summary("s")["EnhancedMonitoring"][0]["ShardLevelMetrics"]).len(), 6);
    assert_eq!(kinesis.call("DescribeLimits", json!({}))["OnDemandStreamCount"], 1);
    assert!(
        kinesis.try_on("s", "SplitShard", json!({"ShardToSplit": shard_id(0), "NewStartingHashKey": "5"})).is_err()
    );
    kinesis.call("DeregisterStreamConsumer", json!({"ConsumerARN": consumer}));
    assert_eq!(kinesis.consumers("s").len(), 19);
    assert_eq!(kinesis.try_on("s", "DeleteStream", json!({})), Err("ResourceInUseException".into()));
    kinesis.on("s", "DeleteStream", json!({"EnforceConsumerDeletion": true}));
}

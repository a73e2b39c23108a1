"""The admin tools that come with Apache Kafka."""

import json
import re

import pytest

from harness.broker import numbered, take, values_of
from harness.programs import kafka_tool
from harness.waiting import eventually

TOPICS = "org.apache.kafka.tools.TopicCommand"
CONFIGS = "org.apache.kafka.tools.ConfigCommand"
GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
OFFSETS = "org.apache.kafka.tools.GetOffsetShell"
DELETE_RECORDS = "org.apache.kafka.tools.DeleteRecordsCommand"
LOG_DIRS = "org.apache.kafka.tools.LogDirsCommand"
CLUSTER = "org.apache.kafka.tools.ClusterTool"
API_VERSIONS = "org.apache.kafka.tools.BrokerApiVersionsCommand"


@pytest.fixture
def tool(broker, processes):
    def run(name, *arguments):
        command = kafka_tool(name, *arguments, "--bootstrap-server", broker.address)
        return processes.start(name.rpartition(".")[2], command).output()

    return run


def table_row(output, first_cell):
    """The row that starts with `first_cell`, by the headings above it."""
    rows = [line.split() for line in output.splitlines() if line.strip()]
    headings = next(row for row in rows if row[0] == "GROUP")
    return dict(zip(headings, next(row for row in rows if row[0] == first_cell), strict=False))


def test_create_list_describe_and_delete_a_topic(tool, broker, topic_name):
    topic = topic_name()
    tool(TOPICS, "--create", "--topic", topic, "--partitions", 2, "--config=retention.ms=172800000")
    broker.wait_for_topic(topic)
    assert topic in tool(TOPICS, "--list").split()

    description = tool(TOPICS, "--describe", "--topic", topic)
    assert "PartitionCount: 2" in description
    assert "retention.ms=172800000" in description
    assert re.findall(r"Partition: (\d+)\s+Leader: (\d+)", description) == [("0", "1"), ("1", "1")]

    tool(TOPICS, "--delete", "--topic", topic)
    eventually(lambda: topic not in broker.topics(), "the topic to go")


@pytest.mark.only("local", "kinesis")
def test_any_replication_factor_is_accepted(tool, broker, topic_name):
    topic = topic_name()
    tool(TOPICS, "--create", "--topic", topic, "--partitions", 1, "--replication-factor", 3)
    assert broker.write(topic, [b"value"]) == [0]


@pytest.mark.only("local", "apache-kafka")
def test_add_partitions(tool, broker, new_topic):
    topic = new_topic()
    broker.write(topic, [b"old"])
    tool(TOPICS, "--alter", "--topic", topic, "--partitions", 3)
    eventually(lambda: len(broker.topics()[topic].partitions) == 3, "three partitions")
    broker.write(topic, [b"new"], partition=2)
    assert broker.ends(topic) == [1, 0, 1]


def test_set_and_unset_a_topic_config(tool, new_topic):
    entity = ("--entity-type", "topics", "--entity-name", new_topic())
    tool(CONFIGS, *entity, "--alter", "--add-config", "max.message.bytes=500000")
    assert "max.message.bytes=500000" in tool(CONFIGS, *entity, "--describe")

    tool(CONFIGS, *entity, "--alter", "--delete-config", "max.message.bytes")
    everything = tool(CONFIGS, *entity, "--describe", "--all")
    assert re.search(r"^\s*max\.message\.bytes=(\d+)", everything, re.MULTILINE)[1] != "500000"
    assert "cleanup.policy=delete" in everything


def test_describe_broker_configs(tool):
    output = tool(CONFIGS, "--entity-type", "brokers", "--entity-name", 1, "--describe", "--all")
    assert re.search(r"^\s*num\.partitions=1 ", output, re.MULTILINE)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_describe_a_live_group(tool, broker, new_topic, group, protocol):
    topic = new_topic()
    broker.write(topic, numbered(0, 10))
    with broker.consumer(group, {"client.id": "reader", "group.protocol": protocol}) as consumer:
        consumer.subscribe([topic])
        take(consumer, 4)
        consumer.commit(asynchronous=False)
        row = table_row(tool(GROUPS, "--describe", "--group", group), group)
    expected = {"CURRENT-OFFSET": "4", "LOG-END-OFFSET": "10", "LAG": "6", "CLIENT-ID": "reader"}
    assert {heading: row[heading] for heading in expected} == expected


def test_list_reset_and_delete_a_group(tool, broker, new_topic, group):
    topic = new_topic()
    broker.write(topic, numbered(0, 10))
    broker.commit(group, topic, 10)
    assert group in tool(GROUPS, "--list").split()

    tool(
        GROUPS, "--group", group, "--topic", topic, "--reset-offsets", "--shift-by=-3", "--execute"
    )
    assert broker.committed(group) == {0: 7}

    assert "was successful" in tool(GROUPS, "--delete", "--group", group)
    assert group not in broker.groups()
    assert broker.committed(group) == {}


def test_delete_the_offsets_of_a_group(tool, broker, new_topic, group):
    topic = new_topic()
    broker.write(topic, numbered(0, 3))
    broker.commit(group, topic, 2)
    assert "Successful" in tool(GROUPS, "--delete-offsets", "--group", group, "--topic", topic)
    assert broker.committed(group) == {}


def test_get_offsets(tool, broker, new_topic):
    topic = new_topic(partitions=2)
    broker.write(topic, numbered(0, 5), partition=1)
    assert tool(OFFSETS, "--topic", topic).split() == [f"{topic}:0:0", f"{topic}:1:5"]


def test_delete_records(tool, broker, new_topic, tmp_path):
    topic = new_topic()
    broker.write(topic, numbered(0, 10))
    plan = tmp_path / "plan.json"
    cut = {"topic": topic, "partition": 0, "offset": 4}
    plan.write_text(json.dumps({"version": 1, "partitions": [cut]}))

    assert "low_watermark: 4" in tool(DELETE_RECORDS, "--offset-json-file", plan)
    assert broker.watermarks(topic) == [(4, 10)]
    with broker.consumer() as consumer:
        consumer.subscribe([topic])
        assert values_of(take(consumer, 6)) == numbered(4, 10)


def test_log_dirs(tool, broker, new_topic):
    topic = new_topic()
    broker.write(topic, numbered(0, 10))
    output = tool(LOG_DIRS, "--describe", "--topic-list", topic)
    [node] = json.loads(output.splitlines()[-1])["brokers"]
    [folder] = node["logDirs"]
    [partition] = folder["partitions"]
    assert (node["broker"], folder["error"], partition["partition"]) == (1, None, f"{topic}-0")
    assert partition["size"] > 0


def test_cluster_id(tool, broker):
    cluster_id = broker.admin().list_topics().cluster_id
    assert cluster_id
    assert tool(CLUSTER, "cluster-id").strip() == f"Cluster ID: {cluster_id}"


def test_broker_api_versions(tool, broker):
    output = tool(API_VERSIONS)
    assert output.startswith(f"{broker.address} (id: 1 ")
    usable = set(re.findall(r"(\w+)\(\d+\): [^\n]*\[usable: \d+\]", output))
    assert {"Produce", "Fetch", "Metadata", "JoinGroup", "InitProducerId"} <= usable

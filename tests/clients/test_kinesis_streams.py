"""How topics map to streams."""

import hashlib

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness.aws import Stream, unpack
from harness.broker import numbered, values_of
from harness.servers import unique
from harness.waiting import eventually

pytestmark = pytest.mark.only("kinesis")


def refusal(action, *arguments):
    with pytest.raises(KafkaException) as raised:
        action(*arguments)
    return raised.value.args[0].code()


def test_a_topic_makes_and_takes_its_stream(broker, new_topic, emulators):
    topic = new_topic(partitions=3)
    stream = Stream(emulators.kinesis, topic)
    assert len(stream.shards()) == 3
    eventually(lambda: stream.summary()["RetentionPeriodHours"] == 168, "a week's retention")

    broker.delete_topic(topic)
    eventually(lambda: stream.status() is None, "the stream to go")


def test_a_topic_is_not_created_on_first_use(broker, topic_name, emulators):
    topic = topic_name()
    metadata = broker.producer().list_topics(topic)
    assert metadata.topics[topic].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert Stream(emulators.kinesis, topic).status() is None


def test_more_partitions_than_shards(gateway, stream):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 8, "shards": 2}
    broker = gateway(mapping).start()
    broker.wait_for_topic("orders")
    assert len(stream.shards()) == 2

    values = numbered(0, 24)
    messages = [{"value": value, "partition": index % 8} for index, value in enumerate(values)]
    assert broker.send("orders", messages) == [index // 8 for index in range(24)]
    for partition in range(8):
        assert values_of(broker.read("orders", 3, partition)) == values[partition::8]
    assert [len(unpack(stream.records(shard))) for shard in range(2)] == [12, 12]


def test_native_records_go_to_the_partition_that_holds_their_hash(gateway, stream):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 4, "shards": 2}
    broker = gateway(mapping).start()
    broker.wait_for_topic("orders")
    keys = [b"key-%d" % number for number in range(20)]
    for key in keys:
        stream.put(key.decode(), b"data")

    eventually(lambda: sum(broker.ends("orders")) == len(keys), "the native records")
    quarters = {key: hashlib.md5(key).digest()[0] // 64 for key in keys}
    assert {record.key: record.partition for record in broker.read_all("orders")} == quarters


def test_an_existing_stream_is_mapped_by_name(gateway, stream):
    stream.create(shards=2)
    values = numbered(0, 10)
    for value in values:
        stream.put(value.decode(), value)

    broker = gateway({"topic": "orders", "stream": stream.name}).start()
    broker.wait_for_topic("orders")
    assert len(broker.ends("orders")) == 2
    assert sorted(values_of(broker.read_all("orders"))) == values


def test_a_pattern_maps_the_streams_that_match_and_no_others(gateway, emulators):
    prefix = unique("prod")
    for name in ("logs.web", "logs.db", "metrics.web"):
        Stream(emulators.kinesis, f"{prefix}-{name}").create().put("key", name.encode())

    broker = gateway({"topic": "logs.*", "stream": prefix + "-{topic}"}).start()
    for topic in ("logs.web", "logs.db"):
        broker.wait_for_topic(topic)
        assert values_of(broker.read_all(topic)) == [topic.encode()]
    assert set(broker.topics()) - {"__consumer_offsets"} == {"logs.web", "logs.db"}


def test_an_unmapped_stream_is_invisible(gateway, stream):
    stream.create().put("key", b"private")
    broker = gateway().start()
    assert broker.topics() == {}
    metadata = broker.producer().list_topics(stream.name)
    assert metadata.topics[stream.name].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_an_adopted_stream_is_read_only_until_it_has_a_format(gateway, stream):
    stream.create().put("key", b"native")
    mapping = {"topic": "orders", "stream": stream.name}
    broker = gateway(mapping).start()
    broker.wait_for_topic("orders")
    assert refusal(broker.write, "orders", [b"refused"]) == KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert len(stream.records()) == 1

    broker.stop()
    broker.config["topics"] = [mapping | {"format": "kpl"}]
    broker.start()
    assert broker.write("orders", [b"accepted"]) == [1]
    assert values_of(broker.read_all("orders")) == [b"native", b"accepted"]


def test_an_adopted_stream_is_never_deleted(gateway, stream):
    stream.create().put("key", b"native")
    broker = gateway({"topic": "orders", "stream": stream.name, "format": "kpl"}).start()
    broker.wait_for_topic("orders")
    assert refusal(broker.delete_topic, "orders") == KafkaError.POLICY_VIOLATION
    assert stream.status() == "ACTIVE"
    assert values_of(broker.read_all("orders")) == [b"native"]


def test_state_can_be_kept_on_local_disk(gateway, stream, emulators, group):
    tables = emulators.dynamodb.list_tables()["TableNames"]
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 1}
    broker = gateway(mapping, state={"type": "local"}).start()
    broker.wait_for_topic("orders")
    broker.write("orders", numbered(0, 5))
    broker.commit(group, "orders", 3)

    broker.kill()
    broker.start()

    assert broker.committed(group) == {0: 3}
    assert broker.write("orders", numbered(5, 6)) == [5]
    assert values_of(broker.read_all("orders")) == numbered(0, 6)
    assert emulators.dynamodb.list_tables()["TableNames"] == tables

"""Streams split and merge under Kafka clients, who see every record once and each key in order."""

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from harness.aws import unpack
from harness.broker import numbered, record_of, values_of
from harness.counting import KEYS, JavaCounter, NativeCounter, by_key, counted, put_rounds
from harness.programs import Line
from harness.waiting import eventually

pytestmark = pytest.mark.only("kinesis")


@pytest.fixture
def broker(gateway, stream):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 2, "format": "kpl"}
    broker = gateway(mapping, polls_per_second=10).start()
    broker.wait_for_topic("orders")
    return broker


@pytest.fixture
def paused_group(broker, group):
    """A group that has committed past a record in each partition, and has no members."""
    for partition in range(2):
        broker.write("orders", [b"old"], partition)
    with broker.consumer(group) as consumer:
        offsets = [TopicPartition("orders", partition, 1) for partition in range(2)]
        consumer.commit(offsets=offsets, asynchronous=False)
    return group


def resume(broker, group, count):
    settings = {
        "auto.offset.reset": "latest",
        # A new partition is held back until the group's commit has passed the cut.
        "enable.auto.commit": True,
        "auto.commit.interval.ms": 100,
        "heartbeat.interval.ms": 200,
        "topic.metadata.refresh.interval.ms": 500,
    }
    records = []
    with broker.consumer(group, settings) as consumer:
        consumer.subscribe(["orders"])

        def enough():
            while (message := consumer.poll(0.1)) is not None:
                records.append(record_of(message))
            return len(records) >= count

        eventually(enough, f"{count} records")
    ends = broker.ends("orders")
    committed = broker.committed(group)
    assert [committed.get(partition, 0) for partition in range(len(ends))] == ends
    return records


def numbers_of(records):
    return by_key((record.key, record.value) for record in records)


def scale_under(load, stream):
    with load:
        for shards in (4, 3):
            load.advance(5)
            stream.scale(shards)
        load.advance(5)
    return load.sent


def test_scaling_under_a_kafka_producer_changes_nothing(broker, stream, paused_group, processes):
    sent = scale_under(JavaCounter(processes, broker, "orders"), stream)

    records = resume(broker, paused_group, len(sent))
    assert numbers_of(records) == by_key(counted(range(len(sent) // len(KEYS))))
    lines = [Line(r.partition, r.offset, r.key.decode(), r.value.decode()) for r in records]
    assert sorted(lines) == sorted(sent)
    assert len(broker.ends("orders")) == 2
    assert len({(line.key, line.partition) for line in sent}) == len(KEYS)


def test_scaling_under_a_native_producer_adds_partitions(broker, stream, paused_group):
    sent = scale_under(NativeCounter(stream), stream)

    records = resume(broker, paused_group, len(sent))
    assert numbers_of(records) == by_key(sent)
    assert {record.partition for record in records} == {0, 1, 2, 3}


@pytest.mark.parametrize("cache", ["kept", "lost"])
def test_scaling_while_the_gateway_is_down(cache, broker, stream, paused_group):
    put_rounds(stream, range(3))
    eventually(lambda: sum(broker.ends("orders")) == 2 + 3 * len(KEYS), "the first records")
    before = broker.read_all("orders")
    broker.kill()
    if cache == "lost":
        broker.delete_data()

    put_rounds(stream, range(3, 6))
    stream.scale(4)
    put_rounds(stream, range(6, 9))
    stream.scale(3)
    put_rounds(stream, range(9, 12))
    broker.start()

    sent = counted(range(12))
    assert numbers_of(resume(broker, paused_group, len(sent))) == by_key(sent)
    after = broker.read_all("orders")
    assert [record for record in before if record not in after] == []
    assert [(record.partition, record.offset) for record in after] == [
        (partition, offset)
        for partition, end in enumerate(broker.ends("orders"))
        for offset in range(end)
    ]


def test_create_partitions_splits_shards(broker, stream):
    for partition in range(2):
        broker.write("orders", numbered(0, 3), partition)

    admin = broker.admin()
    admin.create_partitions([NewPartitions("orders", 4)])["orders"].result()
    eventually(lambda: len(broker.topics()["orders"].partitions) == 4, "the new partitions")
    eventually(lambda: len(stream.settle().open_shards()) == 4, "the splits")

    offsets = [broker.write("orders", numbered(3, 5), partition) for partition in range(4)]
    assert offsets == [[3, 4], [3, 4], [0, 1], [0, 1]]
    assert values_of(broker.read_all("orders")) == 2 * numbered(0, 5) + 2 * numbered(3, 5)
    shards = stream.shards()
    for shard in stream.open_shards():
        users = unpack(stream.records(shards.index(shard)))
        assert [user["data"] for user in users] == numbered(3, 5)

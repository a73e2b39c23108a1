"""After kill -9 under load, every acknowledged record is at its acknowledged offset, once."""

import pytest

from harness.faults import Unreliable
from harness.load import Load
from harness.waiting import eventually

PARTITIONS = 4
ROUNDS = 3


def assert_promises_kept(broker, topic, load):
    assert load.failures == []
    records = broker.read_all(topic)
    assert len(records) == len(load.acknowledged) == load.sent
    misplaced = [
        record
        for record in records
        if load.acknowledged.get(record.value) != (record.partition, record.offset)
    ]
    assert misplaced[:10] == []
    for partition in range(PARTITIONS):
        own = [record for record in records if record.partition == partition]
        assert [record.offset for record in own] == list(range(len(own)))
        sent_order = list(range(partition, load.sent, PARTITIONS))
        assert [int(record.value) for record in own] == sent_order


def mapping(stream, record_format):
    # Partitions share shards, so that one put and one mark cover several.
    layout = {"partitions": PARTITIONS, "shards": 2}
    return {"topic": "load", "stream": stream.name, "format": record_format} | layout


@pytest.mark.only("local", "apache-kafka")
def test_kill(own_broker):
    topic = own_broker.create_topic("load", PARTITIONS)
    with Load(own_broker, topic, PARTITIONS, window=2000) as load:
        for _ in range(ROUNDS):
            load.advance(10_000)
            own_broker.kill()
            own_broker.start()
        load.advance(10_000)
    assert_promises_kept(own_broker, topic, load)


@pytest.mark.only("kinesis")
def test_kill_and_lose_the_data_folder(gateway, stream, record_format):
    broker = gateway(mapping(stream, record_format)).start()
    broker.wait_for_topic("load")
    with Load(broker, "load", PARTITIONS, window=100) as load:
        for _ in range(ROUNDS):
            load.advance(400)
            broker.kill()
            broker.delete_data()
            broker.start()
        load.advance(400)
    assert_promises_kept(broker, "load", load)


@pytest.mark.only("kinesis")
def test_kill_while_kinesis_misbehaves(gateway, stream, proxy, record_format):
    proxy.rule = faults = Unreliable(seed=record_format)
    broker = gateway(mapping(stream, record_format), endpoint=proxy.url).start()
    broker.wait_for_topic("load")
    with Load(broker, "load", PARTITIONS, window=100) as load:
        for _ in range(ROUNDS):
            load.advance(300)
            broker.kill()
            broker.start()
        load.advance(300)
        eventually(lambda: faults.dealt_each(3), "every kind of fault")
    faults.settle()
    assert_promises_kept(broker, "load", load)

    # Numbering the shards afresh, with every repeat and late put now in them, changes nothing.
    broker.kill()
    broker.delete_data()
    broker.start()
    assert_promises_kept(broker, "load", load)

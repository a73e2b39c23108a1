"""After kill -9 under load, every acknowledged record is at its acknowledged offset, once."""

import random

import pytest

from harness import wire
from harness.faults import Unreliable
from harness.load import Load, assert_promises_kept
from harness.waiting import eventually

PARTITIONS = 4
ROUNDS = 3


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


@pytest.mark.only("kinesis")
def test_a_membership_larger_than_a_dynamodb_item_survives(gateway, stream, group):
    broker = gateway(mapping(stream, "kpl")).start()
    broker.wait_for_topic("load")
    # Random, so that no compression brings them under 400 KB.
    metadata, assignment = random.randbytes(500_000), random.randbytes(450_000)
    member = wire.Member(broker, group, metadata)
    assert member.sync(assignment) == (0, assignment)
    # The membership is saved in the background, and a commit waits behind it.
    assert member.commit("load", 0) == 0

    broker.kill()
    broker.delete_data()
    broker.start()

    assert member.heartbeat() == 0
    assert member.sync() == (0, assignment)
    assert metadata in member.description()
    assert broker.committed(group) == {0: 0}

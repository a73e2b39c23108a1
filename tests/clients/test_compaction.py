"""Compacted topics as real consumers see them, and an archive in an independent S3 server."""

import pytest

from harness.programs import PROGRAMS, parse
from harness.servers import on_kinesis, unique
from harness.waiting import eventually

EAGER = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.001"}
OURS = pytest.mark.only("local", "kinesis")


def write_rounds(broker, topic, codec="none"):
    """Leaves a thinned batch of each round, and gaps between. Returns the latest of each key."""
    latest = {}
    for keys in (range(40), range(5, 15), range(3, 30), range(20, 25)):
        messages = [{"key": f"key-{key}", "value": f"{keys}-{'x' * 100}"} for key in keys]
        offsets = broker.send(topic, messages, {"compression.type": codec})
        latest |= {
            m["key"]: (at, m["key"], m["value"]) for m, at in zip(messages, offsets, strict=True)
        }
    eventually(lambda: len(broker.read_committed(topic)) == len(latest), "compaction")
    return sorted(latest.values())


@OURS
@pytest.mark.parametrize(
    ("client", "codec"),
    [
        ("java", "lz4"),
        ("java", "snappy"),
        ("franz-go", "zstd"),
        ("sarama", "snappy"),
        ("kafka-python", "lz4"),
        ("kafkajs", "gzip"),
        ("confluent-kafka", "none"),
    ],
)
def test_a_consumer_reads_the_latest_of_each_key(
    broker, new_topic, group, processes, client, codec
):
    topic = new_topic(config=EAGER, record_format="kafka")
    latest = write_rounds(broker, topic, codec)
    command = PROGRAMS[client].consume(broker.address, topic, group, len(latest))
    assert [line[1:] for line in parse(processes.start(client, command).output())] == latest


@pytest.mark.only("kinesis")
def test_the_archive_may_be_in_s3(processes, emulators, s3):
    archive = {"to": "s3://lake/gateway/one", "endpoint": s3.url}
    gateway = on_kinesis(processes, emulators, archive=archive)
    assert gateway.launch().wait() != 0
    assert "s3://lake/gateway/one" in gateway.process.stderr

    s3.client.create_bucket(Bucket="lake")
    topic = gateway.start().create_topic(unique("topic"), config=EAGER)
    latest = write_rounds(gateway, topic)
    gateway.kill()
    records = gateway.start().read_committed(topic)
    assert [(r.offset, r.key.decode(), r.value.decode()) for r in records] == latest

    assert s3.keys("lake")
    assert all(key.startswith("gateway/one/") for key in s3.keys("lake"))
    gateway.delete_topic(topic)
    eventually(lambda: not s3.keys("lake"), "the objects to go")

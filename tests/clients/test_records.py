"""Records come back exactly as they were sent."""

import random
import time

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from harness import kafka_python
from harness.broker import numbered, values_of
from harness.waiting import DEADLINE

MIB = 1 << 20
ROOMY_TOPIC = {"max.message.bytes": str(4 * MIB)}
ROOMY_PRODUCER = {"message.max.bytes": 4 * MIB, "batch.size": 4 * MIB, "linger.ms": 500}
EVERY_BYTE = bytes(range(256))
KEYS = [None, b"", b"plain", "ключ".encode(), b"\x00\xff\xfe", b"k" * 300, (EVERY_BYTE * 2)[:300]]
# The last one starts like a KPL aggregate.
VALUES = [None, b"", EVERY_BYTE, b"\xf3\x89\x9a\xc2" + bytes(40)]
HEADERS = [
    [],
    [("same", b"1"), ("other", b"2"), ("same", b"3"), ("same", b"1")],
    [("null", None), ("empty", b""), ("binary", EVERY_BYTE), ("", b"nameless")],
]


def now_ms():
    return int(time.time() * 1000)


@pytest.mark.parametrize("reader", ["librdkafka", "kafka-python"])
def test_keys_values_headers_and_timestamps(reader, broker, new_topic, record_format):
    topic = new_topic(record_format=record_format)
    # Timestamps go back as well as forward within a batch.
    hour = 3_600_000
    timestamps = (now_ms() - random.Random(seed).randrange(hour) for seed in range(1000))
    sent = [
        {"key": key, "value": value, "headers": headers, "timestamp": next(timestamps)}
        for key in KEYS
        for value in VALUES
        for headers in HEADERS
    ]
    assert broker.send(topic, sent) == list(range(len(sent)))

    if reader == "librdkafka":
        records = broker.read(topic, len(sent))
    else:
        records = kafka_python.read(broker, topic, len(sent))
    assert [{field: getattr(record, field) for field in sent[0]} for record in records] == sent
    assert [record.offset for record in records] == list(range(len(sent)))


def test_a_record_alone_in_its_batch(broker, new_topic, record_format):
    topic = new_topic(record_format=record_format)
    sent = [(None, None), (b"", b""), (b"key", b"value")]
    for key, value in sent:
        broker.send(topic, [{"key": key, "value": value}])
    assert [(record.key, record.value) for record in broker.read_all(topic)] == sent


def test_a_batch_larger_than_a_kinesis_record(broker, new_topic, record_format):
    topic = new_topic(config=ROOMY_TOPIC, record_format=record_format)
    values = [random.Random(seed).randbytes(50_000) for seed in range(30)]
    assert broker.write(topic, values, settings=ROOMY_PRODUCER) == list(range(30))
    assert broker.write(topic, [b"after"]) == [30]
    assert values_of(broker.read_all(topic)) == [*values, b"after"]


def test_a_record_larger_than_a_kinesis_record(broker, new_topic, record_format):
    topic = new_topic(config=ROOMY_TOPIC, record_format=record_format)
    large = [random.Random(0).randbytes(MIB + 1000)]
    if record_format == "kpl":
        # Native readers could not put the pieces of one record together.
        with pytest.raises(KafkaException) as refusal:
            broker.write(topic, large, settings=ROOMY_PRODUCER)
        assert refusal.value.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
        large = []
    else:
        broker.write(topic, large, settings=ROOMY_PRODUCER)
    broker.write(topic, [b"after"])
    assert values_of(broker.read_all(topic)) == [*large, b"after"]


def test_a_read_can_start_inside_a_batch(broker, new_topic, record_format):
    topic = new_topic(record_format=record_format)
    broker.write(topic, numbered(0, 20))
    assert values_of(broker.read(topic, 7, start=13)) == numbered(13, 20)


def test_seek_by_time(broker, new_topic, record_format):
    topic = new_topic(record_format=record_format)
    base = now_ms() - 60_000
    for batch in ([0, 1000, 2000], [5000, 3000, 6000]):
        broker.send(topic, [{"value": b"", "timestamp": base + delta} for delta in batch])

    # The answer is the first offset at or after the time, or -1 if there is none.
    expected = {-1: 0, 0: 0, 1: 1, 2000: 2, 2001: 3, 3000: 3, 5001: 5, 6000: 5, 6001: -1}
    with broker.consumer() as consumer:

        def seek(delta):
            [found] = consumer.offsets_for_times([TopicPartition(topic, 0, base + delta)], DEADLINE)
            return found.offset

        assert {delta: seek(delta) for delta in expected} == expected

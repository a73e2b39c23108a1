"""Every codec, in the framing of each family of producers."""

import random

import pytest

from harness import kafka_python, wire
from harness.programs import PROGRAMS, as_input

# 200 KB, so that a batch spans several blocks of the framed snappy and lz4 formats.
PAIRS = [(f"key-{seed}", random.Random(seed).randbytes(50).hex() * 10) for seed in range(200)]


# kcat stands for older librdkafka, which stops compressing unless Produce v0 is advertised.
@pytest.mark.parametrize("client", ["java", "franz-go", "confluent-kafka", "kcat"])
@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches(client, codec, broker, new_topic, record_format, processes):
    topic = new_topic(record_format=record_format)
    command = PROGRAMS[client].compress(broker.address, topic, codec)
    processes.start(client, command, stdin=as_input(PAIRS)).output()

    records = kafka_python.read(broker, topic, len(PAIRS))
    assert [(record.key.decode(), record.value.decode()) for record in records] == PAIRS

    batches = wire.fetch(broker, topic).batches
    if record_format == "kpl":
        assert {batch.codec for batch in batches} == {"none"}
    else:
        largest = max(batches, key=lambda batch: batch.records)
        assert largest.codec == codec
        assert largest.records >= len(PAIRS) // 2

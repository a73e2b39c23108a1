"""On the local backend, Kafka clients and boto3 share streams, and a kill loses nothing."""

import hashlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ConnectionError, HTTPClientError

from harness.aws import Stream
from harness.broker import values_of
from harness.load import Load
from harness.programs import PROGRAMS, as_input, parse
from harness.waiting import eventually

pytestmark = pytest.mark.only("local")

CLIENTS = ["java", "confluent-kafka", "franz-go"]
PAIRS = [(f"key-{number % 10}", f"value-{number}") for number in range(50)]


def crash(broker):
    broker.kill()
    broker.start()


@pytest.mark.parametrize("client", CLIENTS)
def test_boto3_reads_what_a_kafka_client_wrote(client, own_broker, processes):
    topic = own_broker.create_topic("orders", 2)
    stream = Stream(own_broker.kinesis, topic)
    command = PROGRAMS[client].compress(own_broker.address, topic, "zstd")
    processes.start(client, command, stdin=as_input(PAIRS)).output()
    before = [stream.records(shard) for shard in range(2)]

    crash(own_broker)

    assert [stream.records(shard) for shard in range(2)] == before
    seen = [(shard, r["PartitionKey"], r["Data"]) for shard in range(2) for r in before[shard]]
    assert seen == [(r.partition, r.key.decode(), r.value) for r in own_broker.read_all(topic)]
    assert sorted((key, data.decode()) for _, key, data in seen) == sorted(PAIRS)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_kafka_client_reads_what_boto3_wrote(client, own_broker, processes, group):
    stream = Stream(own_broker.kinesis, "orders").create(shards=2)
    stream.put(*PAIRS[0])
    stream.put_all(PAIRS[1:])

    crash(own_broker)

    command = PROGRAMS[client].consume(own_broker.address, "orders", group, len(PAIRS))
    lines = sorted(parse(processes.start(client, command).output()))
    halves = [
        [pair for pair in PAIRS if hashlib.md5(pair[0].encode()).digest()[0] // 128 == half]
        for half in range(2)
    ]
    assert lines == [
        (half, offset, *pair) for half in range(2) for offset, pair in enumerate(halves[half])
    ]


def put_until_killed(broker, first, acknowledged):
    # A retry would store a record twice.
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client("kinesis", endpoint_url=broker.kinesis_url, config=once)
    with suppress(ConnectionError, HTTPClientError):
        for number in itertools.count(first):
            data = b"native-%d" % number
            reply = client.put_record(StreamName="orders", PartitionKey="key", Data=data)
            acknowledged[reply["SequenceNumber"]] = data
    return number + 1


def test_kill_while_both_protocols_write(own_broker):
    topic = own_broker.create_topic("orders")
    native, first = {}, 0
    with ThreadPoolExecutor(1) as pool, Load(own_broker, topic, 1, window=10) as load:
        for _ in range(3):
            goal = len(native) + 100
            puts = pool.submit(put_until_killed, own_broker, first, native)
            try:
                load.advance(100)
                eventually(lambda goal=goal: len(native) >= goal, "native puts")
            finally:
                own_broker.kill()
            first = puts.result()
            own_broker.start()

    assert load.failures == []
    records = own_broker.read_all(topic)
    stored = Stream(own_broker.kinesis, topic).records()
    assert [record["Data"] for record in stored] == values_of(records)
    assert len(set(values_of(records))) == len(records)
    assert [record.offset for record in records] == list(range(len(records)))
    numbers = [int(record["SequenceNumber"]) for record in stored]
    assert numbers == sorted(set(numbers))
    assert native.items() <= {(record["SequenceNumber"], record["Data"]) for record in stored}
    assert load.acknowledged.items() <= {(r.value, (0, r.offset)) for r in records}

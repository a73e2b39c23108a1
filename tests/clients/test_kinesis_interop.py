"""Native Kinesis clients and Kafka clients see each other's records."""

import base64
import hashlib

import pytest
from confluent_kafka import TopicPartition

from harness.aws import unpack
from harness.broker import numbered, take, values_of
from harness.programs import PROGRAMS, as_input

pytestmark = pytest.mark.only("kinesis")

MEMBERS = [(f"member-{number}", b"data-%d" % number) for number in range(5)]


@pytest.fixture
def broker(gateway, stream, proxy):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 1, "format": "kpl"}
    broker = gateway(mapping, endpoint=proxy.url).start()
    broker.wait_for_topic("orders")
    return broker


def test_native_records_and_aggregates_reach_a_kafka_consumer(broker, stream):
    first, last = ("first", bytes(range(256))), ("ключ", b"last")
    stream.put(*first)
    stream.put_aggregate(MEMBERS)
    stream.put(*last)

    records = broker.read("orders", 7)
    assert [(record.key.decode(), record.value) for record in records] == [first, *MEMBERS, last]
    assert [record.offset for record in records] == list(range(7))
    arrivals = [user["approximateArrivalTimestamp"] for user in unpack(stream.records())]
    # Arrival times travel as fractional seconds, which may round either way.
    assert [record.timestamp for record in records] == pytest.approx(
        [arrival.timestamp() * 1000 for arrival in arrivals], abs=1.5, rel=0
    )
    assert broker.ends("orders") == [7]


def test_native_and_kafka_writes_share_one_run_of_offsets(broker, stream):
    stream.put("key", b"native")
    assert broker.write("orders", numbered(0, 2)) == [1, 2]
    stream.put_aggregate(MEMBERS)
    assert broker.write("orders", [b"last"]) == [8]
    members = [data for _, data in MEMBERS]
    assert values_of(broker.read_all("orders")) == [b"native", *numbered(0, 2), *members, b"last"]


def test_a_group_resumes_inside_an_aggregate(broker, stream, group):
    stream.put_aggregate(MEMBERS)
    broker.read("orders", len(MEMBERS))
    with broker.consumer(group) as consumer:
        consumer.subscribe(["orders"])
        take(consumer, 2)
        consumer.commit(offsets=[TopicPartition("orders", 0, 2)], asynchronous=False)

    broker.stop()
    broker.delete_data()
    broker.start()

    with broker.consumer(group) as consumer:
        consumer.subscribe(["orders"])
        records = take(consumer, 3)
    assert [(record.key.decode(), record.value) for record in records] == MEMBERS[2:]
    assert [record.offset for record in records] == [2, 3, 4]


def test_a_damaged_aggregate_is_one_ordinary_record(broker, stream):
    stream.put_aggregate(MEMBERS)
    data = stream.records()[0]["Data"]
    damaged = data[:-16] + hashlib.md5(b"something else").digest()
    stream.put("key", damaged)
    assert values_of(broker.read("orders", 1, start=len(MEMBERS))) == [damaged]


def test_a_native_reader_unpacks_what_kafka_producers_wrote(broker, stream, processes):
    pairs = [(f"key-{number}", f"value-{number}" * 20) for number in range(100)]
    command = PROGRAMS["franz-go"].compress(broker.address, "orders", "zstd")
    processes.start("franz-go", command, stdin=as_input(pairs)).output()

    users = unpack(stream.records())
    assert [user["data"].decode() for user in users] == [value for _, value in pairs]


def test_user_records_carry_the_hash_key_of_their_aggregate(gateway, stream, proxy):
    """KCL drops a whole aggregate if one of its user records hashes outside the shard."""
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 4, "shards": 2}
    broker = gateway(mapping | {"format": "kpl"}, endpoint=proxy.url).start()
    broker.wait_for_topic("orders")
    values = numbered(0, 100)
    broker.send("orders", [{"key": value, "value": value} for value in values])

    # GetRecords does not return the outer hash key, so it is taken from the puts.
    outer = {
        base64.b64decode(entry["Data"]): entry["ExplicitHashKey"]
        for put in proxy.bodies("PutRecords")
        for entry in put["Records"]
    }
    found = []
    for shard in range(2):
        for record in stream.records(shard):
            users = unpack([record])
            assert {user["explicitHashKey"] for user in users} == {outer[record["Data"]]}
            found += [user["data"] for user in users]
    assert sorted(found) == sorted(values)
    assert len(set(outer.values())) == 4

"""Lag as `shardgate lag` prints it, and as it is read from KCL's lease tables."""

import json
import os
import time

import pytest

from harness import aggregates
from harness.aggregates import LENGTH, TOPIC, checkpoints_before, split_both
from harness.aws import REGION, Stream
from harness.broker import numbered
from harness.monitoring import get, series, settles
from harness.processes import free_port
from harness.proxy import Proxy
from harness.servers import Shardgate, http_address_of, on_kinesis

pytestmark = pytest.mark.only("local", "kinesis")

AGE, LAG = "shardgate_iterator_age_seconds", "shardgate_lag_records"
HEADROOM = "shardgate_retention_headroom_seconds"
# How far an age may be from the truth.
TOLERANCE = 0.1
DAY = 24 * 3600


def shardgate(processes, *arguments, env=None):
    return processes.start("shardgate", [os.environ["SHARDGATE_BIN"], *arguments], env=env)


def arrival(record):
    return record["ApproximateArrivalTimestamp"].timestamp()


def assert_oldest_unread(address, consumer, records):
    """`records` has the oldest unread record by partition, or None where all are read."""

    def wrong_ages():
        before = time.time()
        ages = series(address, AGE, consumer=consumer, kind="kcl", topic=TOPIC)
        after = time.time()

        def is_right(partition):
            if partition not in ages or partition not in records:
                return False
            if not (record := records[partition]):
                return ages[partition] == 0
            return before - TOLERANCE <= arrival(record) + ages[partition] <= after + TOLERANCE

        return {p: ages.get(p) for p in ages.keys() | records.keys() if not is_right(p)}

    settles(wrong_ages, {})


def test_lag_as_json_and_as_a_table(own_broker, processes):
    topic = own_broker.create_topic("orders", config={"retention.ms": str(2 * DAY * 1000)})
    before = time.time()
    own_broker.write(topic, numbered(0, 500))
    own_broker.commit("billing", topic, 500)
    own_broker.commit("search", topic, 163)
    lag = ["lag", "--http", own_broker.http_address]

    rows = json.loads(shardgate(processes, *lag, "--json").output())
    billing, search = sorted(rows, key=lambda row: row["consumer"])
    place = {"kind": "group", "topic": topic, "partition": "0"}
    nothing_lost = place | {"expired_records": 0, "unknown": None}
    headroom, age = billing.pop("headroom_seconds"), search.pop("age_seconds")
    assert 0 < age < time.time() - before
    assert DAY < headroom <= 2 * DAY
    assert search.pop("headroom_seconds") == pytest.approx(headroom - age, abs=TOLERANCE)
    assert (billing.pop("offset"), search.pop("offset")) == (500, 163)
    assert billing == nothing_lost | {"consumer": "billing", "lag_records": 0, "age_seconds": 0}
    assert search == nothing_lost | {"consumer": "search", "lag_records": 337}

    header, *lines = shardgate(processes, *lag).output().splitlines()
    assert {"consumer", "topic"} <= set(header.lower().split())
    words = {line.split()[0]: set(line.split()) for line in lines}
    assert words.keys() == {"billing", "search"}
    assert {"group", topic, "337"} <= words["search"]
    assert {"group", topic, "0"} <= words["billing"]


@pytest.mark.only("local")
def test_lag_names_the_address_that_does_not_answer(processes):
    address = f"127.0.0.1:{free_port()}"
    lag = shardgate(processes, "lag", "--http", address)
    assert lag.wait() != 0
    assert address in lag.stderr


@pytest.fixture
def watched(target, processes, emulators, stream, leases):
    """A server that watches a lease table, and its stream of aggregates."""
    mapping = aggregates.mapping(stream.name)
    entry = {"table": leases.name, "topic": TOPIC, "interval": "1s"}
    if target == "local":
        broker = Shardgate(processes, topics=[mapping])
        stream = Stream(broker.kinesis, stream.name)
        entry |= {"region": REGION, "endpoint": emulators.dynamodb_url}
    else:
        broker = on_kinesis(processes, emulators, [mapping])
    broker.config["kcl"] = [entry]
    return aggregates.fill(broker.start(), stream), stream


def test_kcl_lag_inside_aggregates_across_a_split_and_a_restart(watched, leases):
    broker, stream = watched

    def own(metric):
        # On the local backend, this test's own reads show as a poller's.
        return series(broker.http_address, metric, consumer=leases.name, kind="kcl", topic=TOPIC)

    def assert_lag(*counts):
        expected = {str(partition): count for partition, count in enumerate(counts)}
        settles(lambda: own(LAG), expected)

    def assert_ages(*records):
        by_partition = {str(partition): record for partition, record in enumerate(records)}
        assert_oldest_unread(broker.http_address, leases.name, by_partition)

    # A table that is not there yet must not pass for an application that has caught up.
    settles(lambda: own("shardgate_lag_unknown"), {"0": 1, "1": 1})
    assert own(LAG) == own(AGE) == {}

    leases.seed(stream.shards())
    assert_lag(LENGTH, LENGTH)
    leases.save(checkpoints_before(stream, [4, 14]))
    assert_lag(LENGTH - 4, LENGTH - 14)
    assert_ages(stream.records(0)[0], stream.records(1)[1])

    # The children have no leases yet.
    split_both(broker, stream)
    assert_lag(LENGTH + 1, LENGTH - 9)

    # The application finishes the second shard, and reads two records of its child.
    shards = [shard["ShardId"] for shard in stream.shards()]
    lower, upper = (shard["ShardId"] for shard in stream.open_shards()[2:])
    [aggregate] = stream.records(shards.index(lower))
    leases.save(
        {
            shards[1]: ("SHARD_END", 0),
            lower: (aggregate["SequenceNumber"], 1),
            upper: ("TRIM_HORIZON", 0),
        }
    )
    assert_lag(LENGTH + 1, 3)
    assert_ages(stream.records(0)[0], aggregate)

    # KCL deletes a finished lease once the children are under way.
    leases.drop(shards[1])
    broker.kill()
    if "backend" in broker.config:
        broker.delete_data()
    broker.start()
    assert_lag(LENGTH + 1, 3)
    assert_ages(stream.records(0)[0], aggregate)

    leases.save({lower: (aggregate["SequenceNumber"], 4)})
    assert_lag(LENGTH + 1, 0)
    assert_ages(stream.records(0)[0], None)


@pytest.mark.only("kinesis")
def test_the_monitor_gives_ages_and_only_reads(processes, emulators, stream, leases, proxy):
    stream.create(shards=2)
    leases.seed(stream.shards())
    first, second = (shard["ShardId"] for shard in stream.shards())
    stream.put_aggregate(("a", value) for value in numbered(0, 5))
    # Far enough apart for an age to tell which record it is of.
    time.sleep(5 * TOLERANCE)
    stream.put("a", b"last")
    aggregate, last = stream.records(0)
    tables = emulators.dynamodb.list_tables()["TableNames"]

    with Proxy(emulators.dynamodb_url) as dynamodb:
        config = {
            "backend": {"type": "kinesis", "region": REGION, "endpoint": proxy.url},
            "topics": [{"topic": TOPIC, "stream": stream.name}],
            "kcl": [
                {"table": leases.name, "topic": TOPIC, "endpoint": dynamodb.url, "interval": "1s"}
            ],
        }
        path = processes.folder / "monitor.yaml"
        path.write_text(json.dumps(config))
        # A call for a state table would take this way, and be seen too.
        env = os.environ | {"AWS_ENDPOINT_URL_DYNAMODB": dynamodb.url}
        monitor = shardgate(processes, "monitor", "--config", path, "--http=127.0.0.1:0", env=env)
        address = http_address_of(monitor)

        def assert_oldest(record):
            assert_oldest_unread(address, leases.name, {first: record, second: None})

        assert_oldest(aggregate)
        leases.save({first: (aggregate["SequenceNumber"], 4)})
        assert_oldest(last)
        leases.save({first: (aggregate["SequenceNumber"], 3)})
        assert_oldest(aggregate)

        age, headroom = series(address, AGE)[first], series(address, HEADROOM)[first]
        assert DAY - (time.time() - arrival(aggregate)) - TOLERANCE <= headroom <= DAY - age
        assert f"\n{LAG}{{" not in get(address, "/metrics")
        rows = json.loads(shardgate(processes, "lag", "--http", address, "--json").output())
        assert {row["partition"]: row["lag_records"] for row in rows} == {first: None, second: None}

        leases.save({first: (last["SequenceNumber"], 0)})
        assert_oldest(None)
        # A record for an application that had caught up, and has died since.
        stream.put("a", b"unread")
        assert_oldest(stream.records(0)[2])
        assert monitor.terminate() == 0

    assert monitor.stdout == f"http listening on {address}\n"
    reads = {"DescribeStreamSummary", "ListShards", "GetShardIterator", "GetRecords"}
    assert {"GetRecords"} <= {call.action for call in proxy.calls} <= reads
    assert {(c.action, c.body["TableName"]) for c in dynamodb.calls} == {("Scan", leases.name)}
    assert emulators.dynamodb.list_tables()["TableNames"] == tables
    assert not (monitor.logs / "data").exists()

"""The proxy does what the crash tests rely on. No gateway takes part."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

from harness.faults import EmptyPages, Stall, Unreliable, deny
from harness.waiting import DEADLINE

pytestmark = pytest.mark.only("kinesis")


@pytest.fixture
def client(proxy):
    once = Config(retries={"total_max_attempts": 1})
    return boto3.client("kinesis", endpoint_url=proxy.url, config=once)


def put(client, stream, values):
    entries = [{"PartitionKey": "key", "Data": value} for value in values]
    return client.put_records(StreamName=stream.name, Records=entries)["Records"]


def test_only_refused_entries_go_unstored(client, proxy, stream):
    stream.create()
    proxy.rule = faults = Unreliable(seed=1)
    outcomes = {}
    while not faults.dealt_each(1):
        values = [b"%d" % (len(outcomes) + index) for index in range(4)]
        try:
            results = put(client, stream, values)
            told = ["entry failed" if "ErrorCode" in result else "stored" for result in results]
        except ConnectionClosedError:
            told = ["no reply"] * 4
        except ClientError as error:
            told = [error.response["ResponseMetadata"]["HTTPStatusCode"]] * 4
        outcomes.update(zip(values, told, strict=True))
    faults.settle()

    assert set(outcomes.values()) == {"stored", "entry failed", "no reply", 400, 500}
    kept = [value for value, told in outcomes.items() if told not in ("entry failed", 400)]
    assert Counter(record["Data"] for record in stream.records()) == Counter(kept)


@pytest.mark.parametrize(("entries", "size"), [(501, 1), (11, 1_000_000)])
def test_puts_over_the_limits_are_caught(client, proxy, stream, entries, size):
    with pytest.raises(client.exceptions.InvalidArgumentException):
        put(client, stream, [bytes(size)] * entries)
    assert proxy.oversized.pop().startswith(f"{entries} entries")


def test_empty_pages_come_before_the_data(client, proxy, stream):
    stream.create().put("key", b"data")
    proxy.rule = EmptyPages(2)
    iterator = client.get_shard_iterator(
        StreamName=stream.name,
        ShardId=stream.shards()[0]["ShardId"],
        ShardIteratorType="TRIM_HORIZON",
    )["ShardIterator"]
    sizes = []
    for _ in range(3):
        page = client.get_records(ShardIterator=iterator)
        assert page["Records"] or page["MillisBehindLatest"] > 0
        sizes.append(len(page["Records"]))
        iterator = page["NextShardIterator"]
    assert sizes == [0, 0, 1]


def test_only_the_denied_action_is_denied(client, proxy, stream):
    stream.create()
    proxy.rule = deny("PutRecords")
    with pytest.raises(client.exceptions.AccessDeniedException):
        put(client, stream, [b"data"])
    assert client.list_shards(StreamName=stream.name)["Shards"] == stream.shards()


def test_a_stalled_call_goes_through_afterwards(client, proxy, stream):
    stream.create()
    with ThreadPoolExecutor() as pool, Stall() as stall:
        proxy.rule = stall
        pending = pool.submit(put, client, stream, [b"data"])
        assert stall.holding.wait(DEADLINE)
        assert stream.records() == []
    assert "SequenceNumber" in pending.result()[0]
    assert len(stream.records()) == 1

"""Reading stays correct when Kinesis is slow to give up its records, or the cache is small."""

import random
import time

import pytest

from harness import wire
from harness.broker import numbered, values_of
from harness.faults import EmptyPages, Stall
from harness.programs import PROGRAMS, parse
from harness.waiting import DEADLINE, eventually

pytestmark = pytest.mark.only("kinesis")

STALL_SECONDS = 10


@pytest.fixture
def start(gateway, stream, proxy):
    def started(record_format="kpl", **backend):
        mapping = {"topic": "orders", "stream": stream.name, "partitions": 1}
        broker = gateway(mapping | {"format": record_format}, endpoint=proxy.url, **backend).start()
        broker.wait_for_topic("orders")
        return broker

    return started


def test_an_empty_page_is_not_the_end(start, stream, proxy, processes):
    broker = start()
    values = numbered(0, 20)
    broker.send("orders", [{"key": b"key", "value": value} for value in values[:10]])
    broker.stop()
    for value in values[10:]:
        stream.put("key", value)

    proxy.rule = pages = EmptyPages(50)
    broker.start(ready=False)
    kcat = processes.start("kcat", PROGRAMS["kcat"].read_to_end(broker.address, "orders"))

    assert [line.value.encode() for line in parse(kcat.output())] == values
    assert pages.left <= 0


def test_fetches_are_answered_while_kinesis_stalls(start, proxy):
    broker = start()
    broker.write("orders", [b"before"])

    with Stall() as stall:
        proxy.rule = stall
        assert stall.holding.wait(DEADLINE)
        began = time.monotonic()
        while (asked := time.monotonic()) < began + STALL_SECONDS:
            assert wire.fetch(broker, "orders", offset=1, wait_ms=500) == (0, 1, [])
            assert time.monotonic() - asked < STALL_SECONDS / 2
        assert values_of(broker.read("orders", 1)) == [b"before"]

    assert broker.write("orders", [b"after"]) == [1]


def test_offsets_that_left_the_cache_are_replayed(start, proxy, record_format):
    broker = start(record_format, cache_mib=1)
    values = [random.Random(seed).randbytes(20_000) for seed in range(250)]
    for first in range(0, len(values), 25):
        broker.write("orders", values[first : first + 25])
    iterators = len(proxy.bodies("GetShardIterator"))

    def replayed():
        assert values_of(broker.read("orders", 1)) == values[:1]
        return len(proxy.bodies("GetShardIterator")) > iterators

    eventually(replayed, "the first record to be read from Kinesis again")
    assert values_of(broker.read("orders", 10, start=110)) == values[110:120]
    records = broker.read_all("orders")
    assert [(record.offset, record.value) for record in records] == list(enumerate(values))

"""The Kinesis Client and Producer Libraries, on the Kinesis port and beside a gateway."""

from typing import NamedTuple

import pytest
from confluent_kafka import TopicPartition

from harness import aggregates
from harness.aggregates import LENGTH, TOPIC, checkpoints_before, values
from harness.aws import Stream, unpack
from harness.broker import take, values_of
from harness.counting import KEYS, by_key, counted, put_rounds
from harness.programs import PROGRAMS, as_input
from harness.sdks import jvm
from harness.servers import Shardgate

pytestmark = pytest.mark.jvm


class Delivered(NamedTuple):
    shard: str
    sub_sequence: str
    key: str
    data: str


class Kcl:
    def __init__(self, processes, stream, leases, mode, last=()):
        self.stream, self.leases = stream, leases
        urls = [client.meta.endpoint_url for client in (stream.kinesis, leases.dynamodb)]
        command = [*jvm("kcl"), *urls, stream.name, leases.name, mode, *last]
        self.process = processes.start("kcl", command)

    @property
    def records(self):
        return [Delivered(*line.split("\t")) for line in self.process.stdout.split("\n")[:-1]]

    def take(self, count):
        self.process.until(lambda: len(self.records) >= count, f"{count} records")
        return self.records

    def finish(self):
        """Everything it delivers up to the end of every shard, so that a late repeat shows too."""
        goal = {}
        for index, shard in enumerate(self.stream.shards()):
            if "EndingSequenceNumber" in shard["SequenceNumberRange"]:
                goal[shard["ShardId"]] = "SHARD_END"
            elif records := self.stream.records(index):
                goal[shard["ShardId"]] = records[-1]["SequenceNumber"]

        def reached():
            saved = {shard: at for shard, (at, _) in self.leases.checkpoints().items()}
            # KCL deletes the lease of a finished shard once its children are under way.
            return all(saved.get(shard, "SHARD_END") == at for shard, at in goal.items())

        self.process.until(reached, "its last checkpoints")
        return self.records


@pytest.fixture
def kcl(processes, leases):
    return lambda stream, mode="polling", last=(): Kcl(processes, stream, leases, mode, last)


def numbers_of(records):
    return by_key((record.key, record.data) for record in records)


@pytest.mark.only("local")
@pytest.mark.parametrize("mode", ["polling", "fan-out"])
def test_kcl_reads_in_key_order_through_splits_and_merges(mode, own_broker, kcl, leases):
    stream = Stream(own_broker.kinesis, "orders").create(shards=2)
    leases.seed(stream.shards())
    # KCL meets the first split and merge as history, and the second as they happen.
    put_rounds(stream, range(5))
    stream.split(0)
    put_rounds(stream, range(5, 10))
    stream.merge(1)
    put_rounds(stream, range(10, 15))

    application = kcl(stream, mode)
    application.take(15 * len(KEYS))
    stream.split(1)
    put_rounds(stream, range(15, 20))
    application.take(20 * len(KEYS))
    stream.merge(0)
    put_rounds(stream, range(20, 25))

    records = application.finish()
    assert numbers_of(records) == by_key(counted(range(25)))
    assert {record.shard for record in records} == {shard["ShardId"] for shard in stream.shards()}
    consumers = own_broker.kinesis.list_stream_consumers(StreamARN=stream.summary()["StreamARN"])
    assert len(consumers["Consumers"]) == (mode == "fan-out")


@pytest.mark.only("local")
def test_kpl_writes_over_tls_for_kafka_and_kcl(processes, kcl, leases, group):
    broker = Shardgate(processes, tls="self_signed").start()
    stream = Stream(broker.kinesis, "orders").create(shards=2)
    pairs = [(f"key-{number}", f"value-{number}") for number in range(1000)]
    command = [*jvm("kpl"), broker.tls_url, broker.certificate, stream.name]
    shards = processes.start("kpl", command, stdin=as_input(pairs)).output().split()
    placed = sorted((shard, *pair) for shard, pair in zip(shards, pairs, strict=True))

    stored = stream.records(0) + stream.records(1)
    assert len(stored) < len(unpack(stored)) == len(pairs)

    with broker.consumer(group) as consumer:
        consumer.subscribe(["orders"])
        records = take(consumer, len(pairs))
    assert sum(broker.ends("orders")) == len(pairs)
    assert placed == sorted(
        (f"shardId-{r.partition:012}", r.key.decode(), r.value.decode()) for r in records
    )

    leases.seed(stream.shards())
    assert sorted((r.shard, r.key, r.data) for r in kcl(stream).finish()) == placed


@pytest.mark.only("kinesis")
def test_kcl_counts_a_kafka_producers_keys_across_a_split(gateway, stream, processes, kcl, leases):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 2, "format": "kpl"}
    broker = gateway(mapping).start()
    broker.wait_for_topic("orders")
    leases.seed(stream.shards())
    keys = [f"key-{number}" for number in range(100)]

    def send(rounds):
        stdin = as_input((key, data.decode()) for key, data in counted(rounds, keys))
        command = PROGRAMS["java"].produce(broker.address, "orders")
        processes.start("java", command, stdin=stdin).output()

    send(range(2))
    stream.split(0)
    send(range(2, 4))

    application = kcl(stream)
    records = application.finish()
    assert numbers_of(records) == by_key(counted(range(4), keys))
    # KCL says this when it skips the check of hash keys that would drop a bad aggregate.
    assert "Cannot get the shard" not in application.process.stderr
    assert len({record.shard for record in records}) == 3


def by_partition(records):
    return [[r.data.encode() for r in records if r.data.startswith(p)] for p in ("0-", "1-")]


def read_and_stop(broker, group, counts):
    records = []
    for partition, count in enumerate(counts):
        with broker.consumer(group) as consumer:
            consumer.assign([TopicPartition(TOPIC, partition)])
            records += take(consumer, count)
            consumer.commit(asynchronous=False)
    return values_of(records)


@pytest.mark.only("kinesis")
def test_kcl_goes_on_where_a_kafka_group_stopped(gateway, stream, kcl, leases, group):
    broker = aggregates.serve(gateway, stream)
    assert read_and_stop(broker, group, [4, 14]) == values(0, 0, 4) + values(1, 0, 14)
    broker.checkpoints("export", group, TOPIC, "--kcl-table", leases.name).output()

    assert by_partition(kcl(stream).finish()) == [values(0, 4), values(1, 14)]


@pytest.mark.only("kinesis")
def test_kcl_goes_on_from_either_side_of_a_split(gateway, stream, kcl, leases, group):
    broker = aggregates.serve(gateway, stream)
    aggregates.split_both(broker, stream)
    read_and_stop(broker, group, [14, LENGTH + 2])
    broker.checkpoints("export", group, TOPIC, "--kcl-table", leases.name).output()

    rest = [values(0, 14, LENGTH + 5), values(1, LENGTH + 2, LENGTH + 5)]
    assert by_partition(kcl(stream).finish()) == rest


@pytest.mark.only("kinesis")
def test_a_kafka_group_goes_on_where_kcl_stopped(gateway, stream, kcl, leases, group):
    broker = aggregates.serve(gateway, stream)
    leases.seed(stream.shards())
    application = kcl(stream, last=["0-3", "1-13"])
    stopped = checkpoints_before(stream, [4, 14])
    application.process.until(lambda: leases.checkpoints() == stopped, "its checkpoints")
    assert by_partition(application.records) == [values(0, 0, 4), values(1, 0, 14)]

    application.process.kill()
    broker.checkpoints("import", group, TOPIC, "--kcl-table", leases.name).output()

    with broker.consumer(group, {"auto.offset.reset": "error"}) as consumer:
        consumer.subscribe([TOPIC])
        records = take(consumer, 2 * LENGTH - 4 - 14)
    assert values_of(sorted(records)) == values(0, 4) + values(1, 14)


@pytest.mark.only("kinesis")
def test_a_running_application_is_refused(gateway, stream, kcl, leases, group):
    broker = aggregates.serve(gateway, stream)
    aggregates.commit(broker, group, [4, 14])
    leases.seed(stream.shards())
    kcl(stream).finish()

    for verb in ("export", "import"):
        refused = broker.checkpoints(verb, group, TOPIC, "--kcl-table", leases.name)
        assert refused.wait() != 0
        assert leases.name in refused.stderr
    assert leases.checkpoints() == checkpoints_before(stream, [LENGTH, LENGTH])
    assert broker.committed(group) == {0: 4, 1: 14}

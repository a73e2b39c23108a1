"""Three gateways on one state table."""

import random
import re
import signal
import statistics
import time
from collections import Counter

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from harness.aws import Stream
from harness.broker import Broker, numbered, take, values_of
from harness.deliveries import AT_ONCE, lag, lines
from harness.load import Load, assert_promises_kept
from harness.monitoring import get, settles
from harness.programs import PROGRAMS, parse
from harness.servers import on_kinesis, unique
from harness.waiting import DEADLINE, eventually

pytestmark = pytest.mark.only("kinesis")

PARTITIONS = 6
KEYS = 24


class Cluster(Broker):
    def __init__(self, processes, emulators, aws, **config):
        state = {"type": "dynamodb", "table": unique("state"), "endpoint": emulators.dynamodb_url}
        mappings = [{"topic": "*", "transactions": True}]
        backend = {"endpoint": aws.kinesis_url, "read": None, "state": state}
        archive = str(processes.folder / "archive")
        self.gateways = [
            on_kinesis(processes, emulators, mappings, archive, **backend) for _ in range(3)
        ]
        super().__init__(",".join(gateway.address for gateway in self.gateways))
        for gateway in self.gateways:
            gateway.config |= config
            gateway.start()
        self.settle()

    def settle(self):
        def is_whole(gateway):
            return "\nkafka_brokers 3\n" in get(gateway.http_address, "/metrics")

        eventually(lambda: all(map(is_whole, self.gateways)), "three members")

    def wait_for_topic(self, topic):
        eventually(lambda: all(topic in each.topics() for each in self.gateways), f"topic {topic}")
        super().wait_for_topic(topic)

    def leaders(self, topic):
        return Counter(each.leader for each in self.topics()[topic].partitions.values())


@pytest.fixture
def cluster(processes, emulators, rehearsal):
    return Cluster(processes, emulators, rehearsal)


def survive(cluster, processes, rounds):
    """Returns the seconds that each client took to get all its partitions served again."""
    load_topic, count_topic = (cluster.create_topic(name, PARTITIONS) for name in ("load", "count"))
    java = processes.start("java", PROGRAMS["java"].count(cluster.address, count_topic, KEYS))
    dice, gaps, consumed = random.Random(rounds), {}, []

    def java_lines():
        return (java.logs / "stdout").read_bytes().count(b"\n")

    def resume(label, since):
        goals = {"librdkafka": len(load.acknowledged) + 2 * 60, "java": java_lines() + 2 * KEYS}

        def is_served():
            done = {"librdkafka": len(load.acknowledged), "java": java_lines()}
            for client in [client for client in goals if done[client] >= goals[client]]:
                gaps.setdefault((label, client), []).append(time.monotonic() - since)
                del goals[client]
            return not goals or load.failures

        java.until(is_served, f"service after a {label}")
        consumed.extend(m for m in consumer.consume(100_000, 0.01) if not m.error())

    settings = {"enable.auto.commit": True, "auto.commit.interval.ms": 200, "log_level": 2}
    with (
        cluster.consumer("watchers", settings) as consumer,
        Load(cluster, load_topic, PARTITIONS, window=60) as load,
    ):
        consumer.subscribe([load_topic])
        resume("start", time.monotonic())
        for number in range(rounds):
            victim, harm = dice.choice(cluster.gateways), ["kill", "pause", "SIGTERM"][number % 3]
            since = time.monotonic()
            if harm == "pause":
                victim.process.signal(signal.SIGSTOP)
                time.sleep(dice.choice([2, 7]))
                victim.process.signal(signal.SIGCONT)
                resume(harm, time.monotonic())
            else:
                victim.kill() if harm == "kill" else victim.stop()
                resume(harm, since)
                victim.delete_data()
                victim.start()
            cluster.settle()
            resume("return", time.monotonic())
    (java.logs / "stop").touch()

    promised = parse(java.output())
    served = [
        (r.partition, r.offset, r.key.decode(), r.value.decode())
        for r in cluster.read_all(count_topic)
    ]
    assert served == sorted(promised)
    for key in range(KEYS):
        numbers = [int(value) for *_, own, value in served if own == f"key-{key}"]
        assert numbers == list(range(len(promised) // KEYS))
    assert_promises_kept(cluster, load_topic, load)
    assert consumed
    assert all(load.acknowledged[m.value()] == (m.partition(), m.offset()) for m in consumed)
    return gaps


def test_a_kill_a_pause_and_a_sigterm_lose_nothing(cluster, processes):
    survive(cluster, processes, 3)


@pytest.mark.jvm
@pytest.mark.timeout(1800)
def test_fifty_rounds_lose_nothing(cluster, processes, capsys):
    gaps = survive(cluster, processes, 50)
    with capsys.disabled():
        for (harm, client), seconds in sorted(gaps.items()):
            median = statistics.median(seconds)
            print(f"\n{harm}, {client}: median {median:.1f} s, worst {max(seconds):.1f} s", end="")


def test_topics_change_through_any_gateway_and_follow_their_shards(cluster, rehearsal):
    topic = cluster.create_topic("t", PARTITIONS)
    assert len(cluster.leaders(topic)) == 3
    stream = Stream(rehearsal.kinesis, topic)
    with Load(cluster, topic, PARTITIONS, window=60) as load:
        for change in (stream.merge, stream.merge, stream.split, stream.split):
            load.advance(200)
            change(0)
        admin = cluster.gateways[1].admin()
        admin.create_partitions([NewPartitions(topic, PARTITIONS + 1)])[topic].result()
        load.advance(200)
    assert_promises_kept(cluster, topic, load)
    cluster.gateways[2].delete_topic(topic)
    eventually(lambda: all(topic not in each.topics() for each in cluster.gateways), "the deletion")


def test_transactions_span_gateways(cluster):
    source, sink = (cluster.create_topic(name, PARTITIONS) for name in ("source", "sink"))
    expected = []
    for number in range(8):
        producer = cluster.producer({"transactional.id": f"id-{number}"})
        producer.init_transactions(DEADLINE)
        with cluster.consumer(f"group-{number}") as consumer:
            for fate in ("aborted", "committed"):
                producer.begin_transaction()
                values = [f"{number}-{at}-{fate}".encode() for at in range(PARTITIONS)]
                for partition, value in enumerate(values):
                    producer.produce(sink, value, partition=partition)
                offsets = [TopicPartition(source, 0, len(fate))]
                producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
                producer.flush()
                (producer.abort_transaction if fate == "aborted" else producer.commit_transaction)()
        expected += values
        assert cluster.committed(f"group-{number}") == {0: len("committed")}
    cluster.gateways[0].stop()
    assert sorted(values_of(cluster.read_committed(sink))) == sorted(expected)


def test_each_lag_series_is_exported_once(cluster):
    topic, groups = cluster.create_topic("t", PARTITIONS), [f"group-{n}" for n in range(9)]
    for partition in range(PARTITIONS):
        cluster.write(topic, numbered(0, 5), partition)
    for group in groups:
        with cluster.consumer(group) as consumer:
            offsets = [TopicPartition(topic, partition, 2) for partition in range(PARTITIONS)]
            consumer.commit(offsets=offsets, asynchronous=False)

    def exported(metric):
        scrapes = "".join(get(gateway.http_address, "/metrics") for gateway in cluster.gateways)
        found = re.findall(rf"^{metric}({{.*}}) (\S+)$", scrapes, re.MULTILINE)
        assert len(dict(found)) == len(found)
        return Counter(value for _, value in found)

    settles(lambda: exported("shardgate_lag_records"), {"3": len(groups) * PARTITIONS})
    assert exported("kafka_consumergroup_lag_sum") == {"18": len(groups)}
    assert exported("kafka_topic_partition_current_offset") == {"5": PARTITIONS}
    assert exported("kafka_topic_partitions") == {"6": 1}
    assert exported("shardgate_shard_info") == {"1": PARTITIONS}
    assert get(cluster.gateways[0].http_address, "/lag.json").count('"lag_records":3') == 54
    assert sorted(cluster.groups()) == groups
    with cluster.consumer(groups[0], {"group.protocol": "consumer"}) as consumer:
        consumer.subscribe([topic])
        assert len(take(consumer, 3 * PARTITIONS)) == 3 * PARTITIONS


def test_a_delivery_moves_with_its_lease(processes, emulators, rehearsal, tmp_path):
    delivery = {"name": "d", "topic": "t", "to": str(tmp_path / "o"), "newline": True}
    cluster = Cluster(processes, emulators, rehearsal, deliveries=[delivery | {"buffer": AT_ONCE}])

    def runners():
        return [gateway for gateway in cluster.gateways if lag(gateway) is not None]

    with Load(cluster, cluster.create_topic("t", PARTITIONS), PARTITIONS, window=60) as load:
        for _ in range(2):
            load.advance(500)
            [runner] = eventually(runners, "a gateway that runs the delivery")
            runner.kill()
            cluster.gateways.remove(runner)
        load.advance(500)
    eventually(lambda: lag(cluster.gateways[0]) == 0, "the delivery to catch up")
    assert sorted(lines(tmp_path / "o")) == sorted(load.acknowledged)


def test_a_table_that_is_restored_keeps_offsets_and_takes_new_writes(gateway, stream, emulators):
    server = gateway({"topic": "t", "stream": stream.name, "partitions": 1}).start()
    dynamodb, table = emulators.dynamodb, {"TableName": server.config["backend"]["state"]["table"]}
    server.write("t", numbered(0, 2))
    server.stop()
    backup = dynamodb.scan(**table)["Items"]
    for first in (2, 4, 6):
        server.start().write("t", numbered(first, first + 2))
        server.stop()
    for item in dynamodb.scan(**table)["Items"]:
        dynamodb.delete_item(**table, Key={name: item[name] for name in ("pk", "sk")})
    for item in backup:
        dynamodb.put_item(**table, Item=item)
    assert server.start().write("t", numbered(8, 10)) == [8, 9]
    assert values_of(server.read_all("t")) == numbered(0, 10)


def test_a_stream_is_created_with_its_kms_key(gateway, stream):
    mapping = {"topic": "t", "stream": stream.name, "partitions": 1, "kms_key": "alias/orders"}
    gateway(mapping).start().write("t", numbered(0, 1))
    assert [stream.summary()[key] for key in ("EncryptionType", "KeyId")] == ["KMS", "alias/orders"]

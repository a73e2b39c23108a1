"""`shardgate mirror`, between Apache Kafka and the local backend in each direction."""

import json
import os
import random
import time

import pytest
from confluent_kafka import TopicPartition

from harness.broker import numbered, values_of
from harness.certificates import Authority
from harness.load import Load
from harness.monitoring import get
from harness.servers import Shardgate, http_address_of, unique
from harness.waiting import eventually

pytestmark = pytest.mark.only("local")

EAGER = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.001"}


@pytest.fixture(params=["from-kafka", "to-kafka"])
def ends(request, shared, processes):
    pair = (shared.apache_kafka, Shardgate(processes).start())
    return pair if request.param == "from-kafka" else pair[::-1]


@pytest.fixture
def mirror(processes):
    def start(source, target, topic, *options):
        ends = ["--from", source.address, "--to", target.address, "--http", "127.0.0.1:0"]
        command = [os.environ["SHARDGATE_BIN"], "mirror", *ends, "--topic", topic, *options]
        return processes.start("mirror", command)

    return start


def contents(broker, topic):
    records = sorted(broker.read_committed(topic), key=lambda record: record[:2])
    return [record._replace(offset=None) for record in records]


def assert_every_position_is_translated(source, target, topic, mirror):
    positions = range(source.ends(topic)[0] + 1)
    for position in positions:
        source.commit(f"{topic}-{position}", topic, position)
    report = mirror(source, target, topic, "--once").output()
    assert report.count(": translated") == len(positions)
    originals, copies = source.read_committed(topic), target.read_committed(topic)
    assert values_of(copies) == values_of(originals)
    for position in positions:
        translated = target.committed(f"{topic}-{position}")[0]
        unread = values_of(record for record in originals if record.offset >= position)
        assert values_of(record for record in copies if record.offset >= translated) == unread


def test_records_and_configs_arrive_as_they_were(ends, mirror):
    source, target = ends
    topic = source.create_topic(unique("topic"), 3, {"retention.ms": "-1"})
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        messages = [
            {"key": None, "value": b"", "partition": 0, "timestamp": 5},
            {"key": b"\xff", "value": None, "partition": 2, "headers": [("h", b"1"), ("h", None)]},
            {"key": b"", "value": random.Random(1).randbytes(400_000), "partition": 2},
        ]
        source.send(topic, messages, {"compression.type": codec})
    for _ in range(2):
        mirror(source, target, topic, "--once").output()
        assert contents(target, topic) == contents(source, topic)
    assert len(target.ends(topic)) == 3


def test_offsets_are_translated_across_markers_and_aborted_records(ends, mirror):
    source, target = ends
    topic = source.create_topic(unique("topic"))
    producer = source.producer({"transactional.id": topic})
    producer.init_transactions()
    for number, commits in enumerate([False, True, True, False, True, False]):
        producer.begin_transaction()
        for value in numbered(2 * number, 2 * number + 2):
            producer.produce(topic, value)
        producer.flush()
        (producer.commit_transaction if commits else producer.abort_transaction)()
    eventually(lambda: source.ends(topic) == [18], "the last marker")
    assert_every_position_is_translated(source, target, topic, mirror)
    assert target.ends(topic) == [6]


def test_offsets_are_translated_across_compaction_gaps(ends, mirror):
    source, target = ends
    topic = source.create_topic(unique("topic"), config=EAGER)
    # Kafka closes a segment when a later record comes.
    for number, keys in enumerate(["abcdefgh", "bcf", "cfh", "z"]):
        source.send(topic, [{"key": key, "value": f"{key}{number}"} for key in keys])
        time.sleep(0.2)
    eventually(lambda: len(source.read_committed(topic)) == 9, "compaction")
    assert_every_position_is_translated(source, target, topic, mirror)


def test_kills_repeat_nothing(ends, mirror):
    (source, target), dice = ends, random.Random(1)
    topic = source.create_topic(unique("topic"), 3)
    with Load(source, topic, 3, window=300) as load:
        for _ in range(8):
            running = mirror(source, target, topic)
            http_address_of(running)
            load.advance(300)
            time.sleep(dice.random() / 4)
            running.kill()
    address = http_address_of(mirror(source, target, topic))
    assert json.loads(get(address, "/sync"))["topics"][topic]["remaining_offsets"] == 0
    assert f'shardgate_mirror_failing{{topic="{topic}"}} 0' in get(address, "/metrics")
    assert target.ends(topic) == source.ends(topic)
    assert contents(target, topic) == contents(source, topic)


def test_a_group_that_runs_at_the_target_is_left_alone(ends, mirror, group):
    source, target = ends
    topic = source.create_topic(unique("topic"))
    source.write(topic, numbered(0, 5))
    source.commit(group, topic, 4)
    with target.consumer(group) as consumer:
        consumer.subscribe([target.create_topic(topic)])
        eventually(lambda: consumer.poll(0.1) or consumer.assignment(), "the assignment")
        consumer.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False)
        assert "running_at_target" in mirror(source, target, topic, "--once").output()
    assert target.committed(group) == {0: 0}


def test_a_sync_waits_for_what_lies_behind_an_open_transaction(ends, mirror):
    source, target = ends
    topic = source.create_topic(unique("topic"))
    producer = source.producer({"transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"undecided")
    producer.flush()
    source.write(topic, [b"behind"])
    running = mirror(source, target, topic, "--once")
    running.until(lambda: "records copied" in running.stdout, "a report")
    producer.abort_transaction()
    running.output()
    assert values_of(target.read_all(topic)) == [b"behind"]


def test_a_batch_that_is_refused_is_not_passed_over(processes, mirror):
    source, target = Shardgate(processes).start(), Shardgate(processes).start()
    source.create_topic("t")
    for size in (90_000, 20_000, 20_000):
        source.write("t", [bytes(size)])
    target.create_topic("t", config={"max.message.bytes": "50000"})
    refused = mirror(source, target, "t", "--once")
    assert refused.wait() == 1
    assert "t-0" in refused.stderr
    assert target.ends("t") == [0]


def test_copies_that_have_left_the_target_are_not_repeated_and_are_missed(ends, mirror, group):
    source, target = ends
    topic = source.create_topic(unique("topic"))
    source.write(topic, numbered(0, 5))
    source.commit(group, topic, 2)
    running = mirror(source, target, topic, "--group", "none")
    running.until(lambda: topic in target.topics(), "the topic")
    target.wait_for_topic(topic)
    running.until(lambda: target.ends(topic) == [5], "the copies")
    running.kill()
    admin = target.admin()
    [deleted] = admin.delete_records([TopicPartition(topic, 0, 5)]).values()
    deleted.result()
    source.write(topic, numbered(5, 6))
    assert f"'{group}': would_miss" in mirror(source, target, topic, "--once").output()
    assert values_of(target.read_committed(topic)) == numbered(5, 6)


def test_topics_may_be_deleted_at_either_end_and_a_dead_source_shows(processes, mirror):
    source, target = Shardgate(processes).start(), Shardgate(processes).start()
    for topic in ("t.kept", "t.gone"):
        source.write(source.create_topic(topic), [b"old"])
    address = http_address_of(mirror(source, target, "t.*"))
    get(address, "/sync")
    source.delete_topic("t.gone")
    assert list(json.loads(get(address, "/sync"))["topics"]) == ["t.kept"]

    source.write(source.create_topic("t.gone"), [b"new"])
    eventually(lambda: "made anew" in get(address, "/status.json"), "the refusal")
    admin = target.admin()
    admin.delete_topics(["t.gone"])["t.gone"].result()
    get(address, "/sync")
    assert values_of(target.read_all("t.gone")) == [b"new"]
    source.kill()
    eventually(lambda: 'failing{topic="t.kept"} 1' in get(address, "/metrics"), "the error")


def test_a_ring_is_refused(processes, mirror):
    first, second, third = (Shardgate(processes).start() for _ in range(3))
    first.write(first.create_topic("t"), [b"value"])
    mirror(first, second, "t", "--once").output()
    mirror(second, third, "t", "--once").output()
    for closing, cause in (
        (mirror(third, first, "t", "--once"), "ring"),
        (mirror(first, first, "t"), "both ends"),
    ):
        assert closing.wait() == 1
        assert cause in closing.stderr
    assert [each.ends("t") for each in (first, second, third)] == [[1]] * 3


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_mirror_logs_in_over_tls(processes, mirror, tmp_path, mechanism):
    source, target = Shardgate(processes).start(), Shardgate(processes).start()
    source.write(source.create_topic("t"), [b"value"])
    source.stop()
    authority, password = Authority(tmp_path / "ca"), {"password": {"env": "AWS_SECRET_ACCESS_KEY"}}
    source.config["tls"] = dict(zip(("certificate", "key"), authority.issue("server"), strict=True))
    source.config["users"] = [{"name": "mirror", "read": "*"} | password]
    source.start(ready=False)
    assert mirror(source, target, "t", "--once").wait() == 1

    login = {"tls": {"ca": authority.certificate}, "user": "mirror", "mechanism": mechanism}
    (tmp_path / "login.yaml").write_text(json.dumps(login | password))
    mirror(source, target, "t", "--once", "--from-login", tmp_path / "login.yaml").output()
    assert values_of(target.read_all("t")) == [b"value"]

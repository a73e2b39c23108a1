"""A Kafka Streams application with exactly_once_v2, a join and a windowed count."""

import shutil
import time
from collections import Counter, defaultdict

import pytest
from confluent_kafka import TopicPartition

from harness.aws import Stream
from harness.monitoring import series
from harness.sdks import jvm
from harness.servers import unique
from harness.waiting import eventually

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]

MINUTE = 60_000
REGIONS = {f"customer-{number}": f"region-{number % 3}" for number in range(10)}
# The partitioner of the Java client, whose choice a join relies on.
LIKE_JAVA = {"partitioner": "murmur2_random"}


class Application:
    def __init__(self, broker, processes):
        self.broker, self.processes, self.name = broker, processes, unique("app")
        self.state = processes.folder / "state"
        self.began = (int(time.time() * 1000) // MINUTE - 10) * MINUTE
        self.expected = Counter()
        broker.create_topic(f"{self.name}-customers", 2, {"cleanup.policy": "compact"})
        broker.create_topic(f"{self.name}-orders", 2)
        broker.create_topic(f"{self.name}-counts", 1, {"retention.ms": "-1"})
        customers = [
            {"key": customer, "value": region, "timestamp": self.began - 1}
            for customer, region in REGIONS.items()
        ]
        broker.send(f"{self.name}-customers", customers, LIKE_JAVA)

    def start(self):
        command = [*jvm("streams"), self.broker.address, self.name, self.state]
        self.process = self.processes.start("streams", command)

    def order(self, count):
        orders = []
        for number in range(count):
            customer, window = f"customer-{number % 10}", self.began + number % 7 * MINUTE
            orders.append({"key": customer, "value": "order", "timestamp": window + number % 1000})
            self.expected[f"{REGIONS[customer]}@{window}"] += 1
        self.broker.send(f"{self.name}-orders", orders, LIKE_JAVA)

    def await_output_past(self, offset):
        self.process.until(lambda: self.written() > offset, "more output")

    def written(self):
        with self.broker.consumer(settings={"isolation.level": "read_uncommitted"}) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(f"{self.name}-counts", 0))[1]

    def check(self):
        def complete():
            records = self.broker.read_committed(f"{self.name}-counts")
            return len(records) >= self.expected.total() and records

        steps = defaultdict(list)
        for record in eventually(complete, "every count", timeout=180):
            steps[record.key.decode()].append(int(record.value))
        assert steps == {key: list(range(1, last + 1)) for key, last in self.expected.items()}


def let_the_streams_expire(application, gateway, aws):
    for _ in range(9):
        aws.advance_clock(24 * 60 * 60)
        # A day passes only once the gateway has read up to it, and archived what was due.
        for topic in gateway.topics():
            gateway.ends(topic)
        time.sleep(2)
    streams = aws.kinesis.list_streams()["StreamNames"]
    assert sum("changelog" in name for name in streams) == 2
    for stream in (Stream(aws.kinesis, name) for name in streams):
        assert [stream.records(at) for at in range(len(stream.shards()))] in ([[]], [[], []])


def test_counts_are_exact_through_crashes_and_the_loss_of_local_state(
    request, full_broker, target, processes
):
    application = Application(full_broker, processes)
    application.start()
    application.order(2000)
    application.check()

    for victim in (application, full_broker):
        before = application.written()
        application.order(20_000)
        application.await_output_past(before)
        victim.process.kill()
        victim.start()
        application.check()

    application.process.terminate()
    shutil.rmtree(application.state)
    if target == "kinesis":
        let_the_streams_expire(application, full_broker, request.getfixturevalue("rehearsal"))
        full_broker.kill()
        full_broker.start()
    application.start()
    application.order(2000)
    application.check()

    if target != "apache-kafka":
        labels = {"consumer": application.name, "topic": f"{application.name}-orders"}
        eventually(
            lambda: (
                series(full_broker.http_address, "shardgate_lag_records", **labels)
                == {"0": 0, "1": 0}
            ),
            "no lag",
        )

"""docs/migration.md, followed there and back while records flow."""

import itertools
import json
import os
import re
import shlex
import threading

import pytest
from confluent_kafka import KafkaException

from harness.broker import Broker, record_of
from harness.processes import ROOT, free_port
from harness.servers import http_address_of
from harness.waiting import DEADLINE, eventually

pytestmark = pytest.mark.only("kinesis")

PAGE = (ROOT / "docs/migration.md").read_text()
COMMANDS = "".join(re.findall("```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
KEYS = 7


class Application:
    def __init__(self, name):
        self.name, self.history, self._thread = name, [], None
        self._stopping = threading.Event()

    def start(self, broker):
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, args=(broker,), daemon=True)
        self._thread.start()
        goal = len(self.history) + 50
        eventually(lambda: len(self.history) > goal, f"{self.name} to get going")

    def stop(self):
        self._stopping.set()
        if self._thread:
            self._thread.join(DEADLINE)


class Writer(Application):
    def __init__(self, name):
        super().__init__(name)
        self._numbers = itertools.count()

    def _run(self, broker):
        producer = broker.producer()
        while not self._stopping.wait(0.005):
            number = next(self._numbers)
            key = f"{self.name}-{number % KEYS}"
            producer.produce("orders", str(number), key, on_delivery=self._report)
            producer.poll(0)
        producer.flush()

    def _report(self, error, message):
        if error:
            raise KafkaException(error)
        self.history.append((message.key(), int(message.value())))


class Reader(Application):
    def _run(self, broker):
        with broker.consumer(self.name, {"enable.auto.commit": True}) as consumer:
            consumer.subscribe(["orders"])
            while not self._stopping.is_set():
                records = map(record_of, consumer.consume(1000, 0.05))
                self.history.extend((record.key, int(record.value)) for record in records)


def by_key(history):
    return sorted(history, key=lambda entry: entry[0])


def test_two_producers_and_two_groups_move_there_and_back(shared, rehearsal, processes, tmp_path):
    kafka, gateway = shared.apache_kafka, Broker(f"127.0.0.1:{free_port()}")
    places = {
        "kafka:9092": kafka.address,
        "gateway:9092": gateway.address,
        "gateway.yaml": str(tmp_path / "gateway.yaml"),
        "127.0.0.1:9309": f"127.0.0.1:{free_port()}",
        "127.0.0.1:9310": f"127.0.0.1:{free_port()}",
        "^shardgate": os.environ["SHARDGATE_BIN"],
    }
    env = os.environ | {
        "AWS_ENDPOINT_URL_KINESIS": rehearsal.kinesis_url,
        "AWS_ENDPOINT_URL_DYNAMODB": shared.emulators.dynamodb_url,
        "SHARDGATE_KAFKA": gateway.address,
        "SHARDGATE_HTTP": "127.0.0.1:0",
    }

    def run(command):
        line = command
        for place, actual in places.items():
            line = re.sub(place, actual, line)
        return processes.start(re.sub(r"\W+", "-", command)[:16], shlex.split(line), env=env)

    def move(applications, mirror_command, sync_command, destination):
        mirror = run(mirror_command)
        for application in applications:
            http_address_of(mirror)
            application.stop()
            standings = json.loads(run(sync_command).output())["groups"]
            if isinstance(application, Reader):
                assert standings[application.name] == "translated"
            application.start(destination)
            mirror.kill()
            mirror = run(mirror_command)

    plan, check, serve, mirror, sync, mirror_back, sync_back = COMMANDS
    writers, readers = [Writer("shop"), Writer("till")], [Reader("billing"), Reader("search")]
    kafka.create_topic("orders", 4)
    try:
        for application in writers + readers:
            application.start(kafka)
        run(plan).output()
        run(check).output()
        http_address_of(run(serve))
        move(readers + writers, mirror, sync, gateway)
        move(readers + writers, mirror_back, sync_back, kafka)
        for writer in writers:
            writer.stop()
        written = writers[0].history + writers[1].history
        eventually(lambda: all(len(each.history) >= len(written) for each in readers), "the end")
    finally:
        for application in writers + readers:
            application.stop()
    for reader in readers:
        assert by_key(reader.history) == sorted(written)
    for command in (sync, sync_back):
        run(command).output()
    assert [sum(each.ends("orders")) for each in (kafka, gateway)] == [len(written)] * 2

"""Kafka Connect in distributed mode, with the connectors of java/Connectors.java."""

import json
import os
from contextlib import suppress
from urllib.error import URLError
from urllib.request import Request, urlopen

import pytest

from harness.broker import values_of
from harness.processes import CACHE, SUITE, free_port
from harness.programs import QUICK_JVM
from harness.waiting import DEADLINE

pytestmark = pytest.mark.jvm


class Worker:
    def __init__(self, broker, processes, source_support):
        self.processes, self.url = processes, f"http://127.0.0.1:{free_port()}"
        settings = {
            "bootstrap.servers": broker.address,
            "group.id": "connect",
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "exactly.once.source.support": source_support,
            "consumer.isolation.level": "read_committed",
            "offset.storage.partitions": 2,
            "status.storage.partitions": 2,
        }
        for store in ("config", "offset", "status"):
            settings[f"{store}.storage.topic"] = f"connect-{store}"
            settings[f"{store}.storage.replication.factor"] = 1
        self.settings = processes.folder / "worker.properties"
        self.settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def start(self):
        command = [
            *(
                "java",
                *QUICK_JVM,
                f"-Dlog4j2.configurationFile={SUITE / 'peers/log4j2.properties'}",
            ),
            *("-cp", os.pathsep.join([str(CACHE / "java"), str(CACHE / "kafka/*")])),
            *("org.apache.kafka.connect.cli.ConnectDistributed", self.settings),
        ]
        self.process = self.processes.start("connect", command)
        self.process.until(lambda: self.call("GET", "/health"), "its health")

    def call(self, method, path, body=None):
        """None while the worker is starting or rebalancing."""
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = Request(self.url + path, data, headers, method=method)
        with suppress(URLError, ConnectionError), urlopen(request, timeout=DEADLINE) as response:
            return json.load(response)

    def configure(self, name, settings):
        self.process.until(lambda: self.call("PUT", f"/connectors/{name}/config", settings), name)


@pytest.mark.parametrize("exactly_once", ["disabled", "enabled"])
def test_connectors_and_their_offsets_outlast_a_restart(full_broker, processes, exactly_once):
    topic, file = full_broker.create_topic("numbers"), processes.folder / "numbers.txt"
    file.touch()
    source = {"connector.class": "Connectors$Counter", "topic": topic}
    sink = {"connector.class": "Connectors$Appender", "topics": topic, "file": str(file)}
    worker = Worker(full_broker, processes, exactly_once)
    worker.start()
    worker.configure("source", source | {"limit": "100"})
    worker.configure("sink", sink)
    worker.process.until(lambda: "99" in file.read_text().split(), "the first numbers")

    worker.process.terminate()
    full_broker.kill()
    full_broker.start()
    worker.start()
    assert sorted(worker.call("GET", "/connectors")) == ["sink", "source"]
    [saved] = worker.call("GET", "/connectors/source/offsets")["offsets"]
    assert saved["offset"] == {"next": 100}

    worker.configure("source", source | {"limit": "200"})
    worker.process.until(lambda: "199" in file.read_text().split(), "the later numbers")
    assert file.read_text().split() == [str(number) for number in range(200)]
    assert values_of(full_broker.read_committed(topic)) == [b"%d" % n for n in range(200)]

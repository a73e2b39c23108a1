"""The brokers under test. Each keeps its ports and its data across restarts."""

import http.client
import json
import os
import re
import shutil
import uuid
from contextlib import closing
from functools import cached_property

import boto3

from harness.aws import REGION
from harness.broker import Broker
from harness.processes import PEER, free_port


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def http_address_of(process):
    """Waits until a shardgate process has printed its last listener."""
    listening = process.until(
        lambda: re.search(r"^http listening on (\S+)\n", process.stdout, re.MULTILINE),
        "its listeners",
    )
    return listening[1]


class Server(Broker):
    def __init__(self, processes):
        self.port = free_port()
        super().__init__(f"127.0.0.1:{self.port}")
        self.processes = processes
        self.folder = processes.folder / unique("server")
        self.folder.mkdir()
        self.process = None

    def kill(self):
        self.process.kill()


class ApacheKafka(Server):
    def __init__(self, processes):
        super().__init__(processes)
        self.controller_port = free_port()

    def start(self):
        settings = [
            "offsets.topic.num.partitions=1",
            "transaction.state.log.num.partitions=1",
            "log.cleaner.backoff.ms=200",
            # A killed broker cannot come back until its old registration has lapsed.
            "broker.session.timeout.ms=4000",
            "broker.heartbeat.interval.ms=500",
        ]
        command = [PEER, "kafka", self.port, self.controller_port, self.folder, *settings]
        self.process = self.processes.start("kafka", command)
        self.process.until(self.answers, "its first metadata")
        return self

    def stop(self):
        self.process.terminate()


class Shardgate(Server):
    def __init__(self, processes, **config):
        super().__init__(processes)
        self.data_dir = self.folder / "data"
        self.config = {
            "listen": {"kafka": self.address, "http": f"127.0.0.1:{free_port()}"},
            "data_dir": str(self.data_dir),
        } | config
        if "backend" not in config:
            self.kinesis_port = free_port()
            self.config["listen"]["kinesis"] = f"127.0.0.1:{self.kinesis_port}"
            self.kinesis_url = f"http://127.0.0.1:{self.kinesis_port}"
            self.tls_url = f"https://127.0.0.1:{self.kinesis_port}"
            self.certificate = self.data_dir / "tls/certificate.pem"

    @cached_property
    def kinesis(self):
        return boto3.client("kinesis", endpoint_url=self.kinesis_url)

    def write_config(self):
        # JSON is YAML.
        path = self.folder / "shardgate.yaml"
        path.write_text(json.dumps(self.config, indent=2))
        return path

    def command(self, *arguments, env=None):
        """Starts a shardgate command with this server's configuration."""
        command = [os.environ["SHARDGATE_BIN"], *arguments, "--config", self.write_config()]
        return self.processes.start("shardgate", command, env=env)

    def checkpoints(self, verb, group, topic, *options):
        return self.command("checkpoints", verb, "--group", group, "--topic", topic, *options)

    def launch(self, env=None):
        self.process = self.command("serve", env=env)
        return self.process

    def start(self, ready=True):
        process = self.launch()
        self.http_address = http_address_of(process)
        if ready:
            process.until(lambda: self.http_status("/readyz") == 200, "readiness")
        return self

    def stop(self):
        if status := self.process.terminate():
            raise RuntimeError(f"shardgate answered SIGTERM with status {status}")

    def delete_data(self):
        shutil.rmtree(self.data_dir)

    def http_status(self, path):
        with closing(http.client.HTTPConnection(self.http_address, timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status


def on_kinesis(processes, emulators, topics=(), archive=None, **backend):
    """A gateway, not yet started, with a state table of its own. None unsets a backend key."""
    defaults = {
        "type": "kinesis",
        "region": REGION,
        "endpoint": emulators.kinesis_url,
        # kinesis-local accepts SubscribeToShard, but does not serve it properly.
        "read": "poll",
        # A produce is acknowledged when it is read back, so the default rate would set the pace.
        "polls_per_second": 20,
        "state": {"type": "dynamodb", "table": unique("state"), "endpoint": emulators.dynamodb_url},
    }
    backend = {key: value for key, value in (defaults | backend).items() if value is not None}
    config = {"archive": archive} if archive else {}
    return Shardgate(processes, backend=backend, topics=list(topics), **config)


def keeping_everything(processes, emulators, **backend):
    """A gateway, not yet started, whose topics may be compacted and take transactions."""
    mappings = [{"topic": "*", "stream": unique("all") + "-{topic}", "transactions": True}]
    archive = str(processes.folder / unique("archive"))
    return on_kinesis(processes, emulators, mappings, archive, **backend)


class Rehearsal(Shardgate):
    """A stand-in for Kinesis whose clock can be moved."""

    def __init__(self, processes):
        super().__init__(processes, rehearsal={})

    def advance_clock(self, seconds):
        with closing(http.client.HTTPConnection(self.http_address, timeout=30)) as connection:
            connection.request("PUT", "/rehearsal/clock", json.dumps({"advance_seconds": seconds}))
            assert connection.getresponse().status == 200

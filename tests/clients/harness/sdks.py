"""The programs that drive AWS's SDKs. Each changes nothing but the endpoint.

They take ENDPOINT and then one of these. STREAM is a name or an ARN.

    create    STREAM SHARDS        waits until it is active, and prints its ARN
    shards    STREAM               prints the shard ids
    put       STREAM               sends the lines of stdin, KEY<tab>HEX, one call each,
                                   and prints SHARD<tab>SEQUENCE for each
    put-batch STREAM               the same in one call
    read      STREAM SHARD [TIME]  prints the records up to the tip, from TIME in milliseconds
    register  STREAM_ARN NAME      prints the new consumer's ARN
    subscribe CONSUMER_ARN SHARD COUNT [AFTER]
                                   prints COUNT records, then the last event's continuation

A record is printed as SEQUENCE<tab>TIME<tab>KEY<tab>HEX. On the SDK's own exception type for a
missing resource, a program prints its message and exits with NOT_FOUND.
"""

import os
import sys
from typing import NamedTuple

from harness.aws import REGION
from harness.processes import CACHE, SUITE
from harness.programs import QUICK_JVM, as_input, node

NOT_FOUND = 3


def jvm(name):
    classpath = os.pathsep.join([str(CACHE / name), str(CACHE / f"{name}-jars/*")])
    return ["java", *QUICK_JVM, "-cp", classpath, name.title()]


SDKS = {
    "boto3": [sys.executable, SUITE / "python/boto3_client.py"],
    "cli": [sys.executable, SUITE / "python/aws_cli.py", CACHE / "aws-cli/bin/aws"],
    "javascript": node("kinesis.js"),
    "go": [CACHE / "go/kinesis"],
    "java-sync": [*jvm("sdk"), "sync"],
    "java-async": [*jvm("sdk"), "async"],
}
SUBSCRIBERS = ["boto3", "javascript", "go", "java-async"]


class Native(NamedTuple):
    sequence: str
    arrival_ms: int
    key: str
    data: bytes


def pairs_of(records):
    return [(record.key, record.data) for record in records]


def _records(lines):
    rows = [line.split("\t") for line in lines]
    return [Native(seq, int(time), key, bytes.fromhex(data)) for seq, time, key, data in rows]


class Sdk:
    def __init__(self, name, processes, endpoint, region=REGION, env=None):
        self.name, self.processes, self.endpoint = name, processes, endpoint
        self.env = os.environ | {"AWS_REGION": region, "AWS_DEFAULT_REGION": region} | (env or {})

    def start(self, *arguments, stdin=""):
        command = [*SDKS[self.name], self.endpoint, *arguments]
        return self.processes.start(self.name, command, env=self.env, stdin=stdin)

    def run(self, *arguments, stdin=""):
        return self.start(*arguments, stdin=stdin).output().splitlines()

    def create(self, stream, shards):
        return self.run("create", stream, shards)[0]

    def shards(self, stream):
        return self.run("shards", stream)

    def put(self, stream, pairs, verb="put"):
        """The shard and sequence number of each record."""
        stdin = as_input((key, data.hex()) for key, data in pairs)
        return [tuple(line.split("\t")) for line in self.run(verb, stream, stdin=stdin)]

    def put_batch(self, stream, pairs):
        return self.put(stream, pairs, "put-batch")

    def read(self, stream, shard, *time):
        return _records(self.run("read", stream, shard, *time))

    def register(self, stream_arn, name):
        return self.run("register", stream_arn, name)[0]

    def subscribe(self, consumer_arn, shard, count, *after):
        return subscribed(self.start("subscribe", consumer_arn, shard, count, *after))


def subscribed(process):
    """The records and the continuation that a `subscribe` ends with."""
    *lines, continuation = process.output().splitlines()
    return _records(lines), continuation

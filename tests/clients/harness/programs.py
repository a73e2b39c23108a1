"""Command lines for the client programs.

The programs in java/, go/, node/ and python/ take the same arguments:

    produce  BOOTSTRAP TOPIC              sends the lines of stdin, KEY<tab>VALUE
    consume  BOOTSTRAP TOPIC GROUP COUNT  prints COUNT records, commits and leaves the group
    compress BOOTSTRAP TOPIC CODEC        like produce, in batches as large as it can make
    follow   BOOTSTRAP TOPIC              prints partition 0 until killed, without a group
    count    BOOTSTRAP TOPIC KEYS         sends 0, 1, 2... under each key, and prints what was
                                          acknowledged, until its folder has a file named "stop"

A record is printed as PARTITION<tab>OFFSET<tab>KEY<tab>VALUE. Only the Java, franz-go and
confluent-kafka programs have `compress` and `follow`, and only Java has `count`. The first two
verbs leave the library's defaults alone. Java reads more settings from CLIENT_SETTINGS.
"""

import os
import re
import sys
from typing import NamedTuple

from harness.processes import CACHE, PEER, SUITE

# These JVMs live for a second or two, so starting quickly is all that counts.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


class Line(NamedTuple):
    partition: int
    offset: int
    key: str
    value: str


def as_input(pairs):
    return "".join(f"{key}\t{value}\n" for key, value in pairs)


def parse(output):
    """The complete lines of a consumer's output. The console consumer labels its numbers."""
    rows = [re.sub("Partition:|Offset:", "", row).split("\t") for row in output.split("\n")[:-1]]
    return [Line(int(partition), int(offset), key, value) for partition, offset, key, value in rows]


def kafka_tool(name, *arguments):
    return [PEER, "kafka-class", *QUICK_JVM, name, *arguments]


def node(script):
    return ["env", f"NODE_PATH={CACHE / 'node/node_modules'}", "node", SUITE / "node" / script]


class Program:
    def __init__(self, *prefix):
        self.prefix = prefix

    def produce(self, *arguments):
        return [*self.prefix, "produce", *arguments]

    def consume(self, *arguments):
        return [*self.prefix, "consume", *arguments]

    def compress(self, *arguments):
        return [*self.prefix, "compress", *arguments]

    def follow(self, *arguments):
        return [*self.prefix, "follow", *arguments]

    def count(self, *arguments):
        return [*self.prefix, "count", *arguments]


class Console:
    def produce(self, bootstrap, topic):
        return kafka_tool(
            "org.apache.kafka.tools.ConsoleProducer",
            *("--bootstrap-server", bootstrap, "--topic", topic),
            *("--reader-property", "parse.key=true"),
        )

    def consume(self, bootstrap, topic, group, count):
        return kafka_tool(
            "org.apache.kafka.tools.consumer.ConsoleConsumer",
            *("--bootstrap-server", bootstrap, "--topic", topic, "--group", group),
            *("--from-beginning", "--max-messages", count),
            *(f"--formatter-property=print.{part}=true" for part in ("partition", "offset", "key")),
        )


class Kcat:
    FORMAT = ("-f", r"%p\t%o\t%k\t%s\n")

    def produce(self, bootstrap, topic):
        return ["kcat", "-P", "-b", bootstrap, "-t", topic, "-K", "\t"]

    def compress(self, bootstrap, topic, codec):
        return [*self.produce(bootstrap, topic), f"-Xcompression.codec={codec}", "-Xlinger.ms=500"]

    def consume(self, bootstrap, topic, group, count):
        earliest = "-Xauto.offset.reset=earliest"
        return ["kcat", "-b", bootstrap, "-G", group, earliest, "-c", count, *self.FORMAT, topic]

    def read_to_end(self, bootstrap, topic):
        return ["kcat", "-C", "-b", bootstrap, "-t", topic, "-o", "beginning", "-e", *self.FORMAT]


def _go(library):
    return Program(CACHE / "go/client", library)


PROGRAMS = {
    "java": Program(
        "java",
        *QUICK_JVM,
        f"-Dlog4j2.configurationFile={SUITE / 'peers/log4j2.properties'}",
        # The level at which it reports truncation.
        "-Dlog.level=INFO",
        *("-cp", os.pathsep.join([str(CACHE / "java"), str(CACHE / "kafka/*")])),
        "Client",
    ),
    "console": Console(),
    "kcat": Kcat(),
    "confluent-kafka": Program(sys.executable, SUITE / "python/confluent_client.py"),
    "kafka-python": Program(sys.executable, SUITE / "python/kafka_python_client.py"),
    "franz-go": _go("franz-go"),
    "sarama": _go("sarama"),
    "sarama-2.1": _go("sarama@2.1.0"),
    "sarama-2.8": _go("sarama@2.8.0"),
    "sarama-3.6": _go("sarama@3.6.0"),
    "kafka-go": _go("kafka-go"),
    "kafkajs": Program(*node("client.js")),
}

"""Missing credentials, permissions and streams are reported by name."""

import os

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness.faults import deny

pytestmark = pytest.mark.only("kinesis")


def wait_for_log(broker, text):
    broker.process.until(lambda: text in broker.process.stderr, f"{text!r} on stderr")


def test_missing_credentials(gateway, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # The sealed environment has already disabled instance metadata and emptied the config files.
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    env = {name: value for name, value in os.environ.items() if name not in keys}
    process = gateway().launch(env | {"HOME": str(home)})
    assert process.wait() > 0
    # The test's folder is named after the test, and may be logged.
    assert "credentials" in process.stderr.replace(str(tmp_path), "")


def test_no_permission_to_write(gateway, stream, proxy):
    mapping = {"topic": "orders", "stream": stream.name, "partitions": 1}
    broker = gateway(mapping, endpoint=proxy.url).start()
    broker.wait_for_topic("orders")
    proxy.rule = deny("PutRecords")

    with pytest.raises(KafkaException) as refusal:
        broker.write("orders", [b"value"], settings={"message.timeout.ms": 30_000})
    assert refusal.value.args[0].code() != KafkaError._MSG_TIMED_OUT
    wait_for_log(broker, "kinesis:PutRecords")
    assert stream.records() == []


def test_no_permission_to_read(gateway, stream, proxy):
    stream.create()
    proxy.rule = deny("GetRecords")
    broker = gateway({"topic": "orders", "stream": stream.name}, endpoint=proxy.url)
    broker.start(ready=False)
    wait_for_log(broker, "kinesis:GetRecords")
    assert broker.http_status("/healthz") == 200


def test_a_missing_stream_leaves_other_topics_working(gateway, stream):
    absent = f"absent-{stream.name}"
    broker = gateway(
        {"topic": "lost", "stream": absent},
        {"topic": "orders", "stream": stream.name, "partitions": 1},
    ).start(ready=False)
    wait_for_log(broker, absent)
    broker.wait_for_topic("orders")
    assert broker.write("orders", [b"value"]) == [0]
    assert broker.http_status("/healthz") == 200

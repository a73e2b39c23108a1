"""`shardgate check`: each problem that it can report, and that it changes nothing."""

import json
import os

import pytest

from harness.aws import Stream
from harness.faults import deny
from harness.proxy import Proxy, Reply
from harness.servers import on_kinesis

pytestmark = pytest.mark.only("kinesis")


@pytest.fixture
def checked(processes, emulators, rehearsal):
    """A gateway, not started, on the existing stream `s`."""
    Stream(rehearsal.kinesis, "s").create(2).put("key", b"value")
    mappings = [{"topic": "t", "stream": "s", "format": "kpl"}]
    backend = {"endpoint": rehearsal.kinesis_url, "read": None, "follow_clock": True}
    return on_kinesis(processes, emulators, mappings, **backend)


def problems(gateway, env=None):
    process = gateway.command("check", env=env)
    assert process.wait() == 1
    return "".join(line for line in process.stdout.splitlines() if line.startswith("PROBLEM"))


def test_a_sound_config_passes_and_nothing_changes(checked, rehearsal, emulators, tmp_path):
    checked.config["topics"] += [{"topic": "new", "partitions": 4, "shards": 2}, {"topic": "x.*"}]
    checked.config["archive"] = str(tmp_path / "archive")
    stream = Stream(rehearsal.kinesis, "s")
    before = (stream.summary(), stream.records(0), stream.records(1))
    report = checked.command("check").output()
    assert "would adopt stream 's', in format kpl: 2 partitions on 2 shards, caught up in" in report
    assert "would create stream 'new', in format kpl: 4 partitions on 2 shards" in report
    assert (stream.summary(), stream.records(0), stream.records(1)) == before
    assert rehearsal.kinesis.list_streams()["StreamNames"] == ["s"]
    table = checked.config["backend"]["state"]["table"]
    assert table not in emulators.dynamodb.list_tables()["TableNames"]
    assert not (tmp_path / "archive").exists()
    assert not checked.data_dir.exists()


def test_the_policy_covers_what_the_gateway_calls_and_spares_an_adopted_stream(checked, rehearsal):
    statements = json.loads(checked.command("check", "--policy").output())["Statement"]
    allowed = {action for statement in statements for action in statement["Action"]}
    assert not {"kinesis:DeleteStream", "kinesis:CreateStream", "kinesis:ListStreams"} & allowed
    assert all("*" not in each["Resource"] for each in statements)

    def enforce(call):
        is_allowed = f"kinesis:{call.action}" in allowed
        return call.forward() if is_allowed else deny(call.action)(call)

    with Proxy(rehearsal.kinesis_url) as proxy:
        proxy.rule = enforce
        checked.config["backend"] |= {"endpoint": proxy.url, "read": "poll"}
        checked.start().write("t", [b"value"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"users": [{"name": "app", "password": {"file": "absent"}}]}, "absent"),
        ({"tls": {"certificate": "absent.pem", "key": "absent.key"}}, "absent."),
        ({"listen": {"kafka": "0.0.0.0:0"}}, "allow_anonymous"),
        ({"rehearsal": {}}, "only the local backend"),
        ({"archive": "/dev/null/archive"}, "not a folder"),
        ({"topics": [{"topic": "absent"}]}, "stream 'absent' does not exist"),
        ({"topics": [{"topic": "s", "config": {"cleanup.policy": "compact"}}]}, "needs `archive`"),
    ],
)
def test_a_config_that_cannot_work(checked, change, cause):
    checked.config |= change
    assert cause in problems(checked)


def test_a_missing_bucket(checked, s3):
    to = {"to": "s3://absent/prefix", "endpoint": s3.url}
    checked.config["deliveries"] = [{"name": "d", "topic": "t"} | to]
    assert "s3://absent/prefix" in problems(checked)


def test_credentials_that_cannot_be_read(checked, tmp_path):
    (tmp_path / "aws").write_text("[default]\ncredential_process = echo dummy\n")
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    env = {name: value for name, value in os.environ.items() if name not in keys}
    assert "no AWS credentials" in problems(
        checked, env | {"AWS_CONFIG_FILE": str(tmp_path / "aws")}
    )


def test_services_that_cannot_be_reached(checked):
    backend = checked.config["backend"]
    backend["state"]["endpoint"] = os.environ["AWS_ENDPOINT_URL"]
    assert "dynamodb:" in problems(checked)
    backend["endpoint"] = os.environ["AWS_ENDPOINT_URL"]
    assert "kinesis:" in problems(checked)


@pytest.mark.parametrize(
    "action",
    [
        *("DescribeStreamSummary", "ListShards", "GetShardIterator", "GetRecords", "PutRecords"),
        *(
            "SplitShard",
            "DescribeStreamConsumer",
            "SubscribeToShard",
            "ListStreams",
            "CreateStream",
        ),
        *("IncreaseStreamRetentionPeriod", "DecreaseStreamRetentionPeriod"),
    ],
)
def test_a_denied_kinesis_action(checked, rehearsal, action):
    checked.config["topics"] += [{"topic": "x.*"}]
    with Proxy(rehearsal.kinesis_url) as proxy:
        proxy.rule, checked.config["backend"]["endpoint"] = deny(action), proxy.url
        assert f"kinesis:{action}" in problems(checked)


@pytest.mark.parametrize("action", ["DescribeTable", "GetItem", "Query", "PutItem", "DeleteItem"])
def test_a_denied_table_action(checked, emulators, action):
    with Proxy(emulators.dynamodb_url) as proxy:
        proxy.rule, checked.config["backend"]["state"]["endpoint"] = deny(action), proxy.url
        assert f"dynamodb:{action}" in problems(checked)


def test_a_stream_that_ignores_hash_keys(checked, rehearsal):
    def as_auto(call):
        status, body = call.forward()
        body.get("StreamDescriptionSummary", {})["RecordDistributionStrategy"] = "AUTO"
        return Reply(status, body)

    with Proxy(rehearsal.kinesis_url) as proxy:
        proxy.rule, checked.config["backend"]["endpoint"] = as_auto, proxy.url
        assert "AUTO record distribution" in problems(checked)


def test_what_has_happened_to_a_stream_since_it_was_numbered(checked, rehearsal):
    checked.start().stop()
    assert "goes on with stream 's'" in checked.command("check").output()
    rehearsal.advance_clock(2 * 86_400)
    assert "gone unread for longer than its retention" in problems(checked)
    rehearsal.kinesis.delete_stream(StreamName="s", EnforceConsumerDeletion=True)
    assert "has been deleted since" in problems(checked)
    checked.config["topics"][0]["stream"] = "other"
    assert "its offsets belong to stream 's'" in problems(checked)

"""The dashboards and alert rules, against Prometheus. Grafana itself is not run."""

import json
import re
import sys
from contextlib import suppress
from string import Template
from urllib.request import urlopen

import pytest
from confluent_kafka import KafkaException, TopicCollection

from harness.aws import Stream
from harness.broker import numbered, take
from harness.monitoring import GRAFANA, PROMTOOL, Prometheus, get, settles
from harness.servers import Shardgate

DASHBOARDS = sorted((GRAFANA / "dashboards").glob("*.json"))
# The metrics that a local broker does not have.
GATEWAY_ONLY = re.compile("shardgate_(aws_calls|cache_|shard_behind|shard_offset_jumps)")
# promtool's remark on two names that kafka_exporter chose.
INHERITED = re.compile(r'kafka_consumergroup_(lag|current_offset)_sum .*"_sum" suffix')


@pytest.mark.only("local")
def test_the_committed_dashboards_are_current(processes, tmp_path):
    processes.start("dashboards", [sys.executable, GRAFANA / "dashboards.py", tmp_path]).output()
    built = {path.name: path.read_text() for path in tmp_path.glob("*.json")}
    assert len(built) == 3
    assert built == {path.name: path.read_text() for path in DASHBOARDS}


@pytest.mark.only("local")
@pytest.mark.parametrize(
    ("command", "name"), [("check config", "prometheus.yml"), ("test rules", "alerts.test.yml")]
)
def test_promtool_accepts(command, name, processes):
    promtool = processes.start("promtool", [PROMTOOL, *command.split(), GRAFANA / name])
    assert "SUCCESS" in promtool.output()


def work(broker, topic):
    """Writes, reads, leaves a group behind with no commit for partition 1, and earns an error."""
    for partition in range(2):
        broker.write(topic, numbered(0, 20), partition, {"linger.ms": 0})
    broker.commit("billing", topic, 5)
    admin = broker.admin()
    with suppress(KafkaException):
        admin.describe_topics(TopicCollection(["absent"]))["absent"].result()


@pytest.fixture
def servers(processes, gateway):
    """A local broker that throttles, and a gateway whose Kinesis it is."""
    rehearsal = {"aws_limits": True, "faults": {"seed": 1, "throttle": 0.2}}
    local = Shardgate(processes, rehearsal=rehearsal, topics=[{"topic": "clicks", "partitions": 2}])
    local.start()
    mapping = {"topic": "orders", "partitions": 2, "format": "kpl"}
    remote = gateway(mapping, endpoint=local.kinesis_url, read="auto", polls_per_second=None)
    remote.start().wait_for_topic("orders")
    Stream(local.kinesis, "orders").split(0)
    return {"clicks": local, "orders": remote}


@pytest.mark.only("kinesis")
def test_every_query_returns_data(servers, processes):
    local, remote = (server.http_address for server in servers.values())
    prometheus = Prometheus(processes, [local, remote])
    boards = [json.loads(path.read_text()) for path in DASHBOARDS]
    targets = [target for board in boards for p in board["panels"] for target in p["targets"]]

    def expand(target, instance):
        chosen = {"instance": instance, "topic": ".*", "consumer": ".*", "__rate_interval": "1m"}
        return Template(target["expr"]).substitute(chosen), bool(target.get("instant"))

    queries = {expand(target, remote) for target in targets}
    queries |= {expand(t, local) for t in targets if not GATEWAY_ONLY.search(t["expr"])}

    def without_data():
        # A rate needs a counter to rise between two scrapes, so the load goes on.
        for topic, server in servers.items():
            work(server, topic)
        return sorted(query for query, instant in queries if not prometheus.numbers(query, instant))

    with (
        servers["clicks"].consumer("audit") as first,
        servers["orders"].consumer("audit") as second,
    ):
        # Members that never commit.
        first.subscribe(["clicks"])
        second.subscribe(["orders"])
        without_data()
        take(first, 1)
        take(second, 1)
        settles(without_data, [])

    for board in boards:
        defined = {variable["name"] for variable in board["templating"]["list"]}
        assert set(re.findall(r"\$\{?([a-z]+)", json.dumps(board))) == defined
        for variable in board["templating"]["list"][1:]:
            metric, label = re.fullmatch(
                r"label_values\((\w+), (\w+)\)", variable["query"]
            ).groups()
            assert prometheus.api(f"label/{label}/values", {"match[]": metric}), variable["query"]

    # The unit tests make up their series, so they would not notice a name that no server has.
    [rules] = [group["rules"] for group in prometheus.api("rules")["groups"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    named = {name for rule in rules for name in re.findall(r"shardgate_\w+", rule["query"])}
    assert named <= set(prometheus.api("label/__name__/values"))


@pytest.mark.only("kinesis")
def test_promtool_accepts_the_metrics(servers, processes):
    for topic, server in servers.items():
        work(server, topic)
        text = get(server.http_address, "/metrics")
        assert 'kafka_consumergroup_lag_sum{consumergroup="billing"' in text
        promtool = processes.start("promtool", [PROMTOOL, "check", "metrics"], stdin=text)
        # 3 stands for remarks on metrics that could be parsed.
        assert promtool.wait() in (0, 3)
        remarks = filter(None, (promtool.stdout + promtool.stderr).splitlines())
        assert [remark for remark in remarks if not INHERITED.match(remark)] == []

        # Prometheus 3 refuses a scrape that does not name its format.
        with urlopen(f"http://{server.http_address}/metrics") as response:
            assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")

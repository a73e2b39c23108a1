"""The compose file and the image's command, without a Docker engine.

They listen on every interface and on fixed ports, so they run in a network namespace.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness.monitoring import GRAFANA
from harness.processes import CACHE, ROOT
from harness.servers import http_address_of

pytestmark = pytest.mark.only("local")

UNSHARE = ["unshare", "--map-root-user", "--net"]
# Stands for the address that the service's name has on the compose network.
SIBLING = "127.0.0.2"
SCRAPE = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1])
connection.request("GET", "/metrics")
print(connection.getresponse().read().decode())
"""


def instruction(name):
    return re.findall(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]


@pytest.fixture
def services(processes):
    options = ["--file", ROOT / "docker-compose.yml", "--profile", "demo"]
    command = [CACHE / "compose/compose", *options, "config", "--format", "json"]
    return json.loads(processes.start("compose", command).output())["services"]


class Container:
    """The image's entry point, with `mounts` copied to their places in the working directory."""

    def __init__(self, processes, command, mounts=()):
        if subprocess.run([*UNSHARE, "true"]).returncode:
            pytest.skip("this machine allows no network namespace")
        self.processes = processes
        folder = processes.folder / "container"
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/shardgate").symlink_to(os.environ["SHARDGATE_BIN"])
        for mount in mounts:
            place = folder / Path(mount["target"]).relative_to(instruction("WORKDIR"))
            if mount["type"] == "bind":
                shutil.copy(mount["source"], place)
            else:
                place.mkdir()
        self.folder = folder
        self.env = os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        enter = ["sh", "-c", 'ip link set lo up && cd "$0" && exec "$@"', folder]
        command = [*UNSHARE, *enter, *json.loads(instruction("ENTRYPOINT")), *command]
        self.process = processes.start("shardgate", command, env=self.env)
        http_address_of(self.process)

    def start(self, *command, stdin=""):
        join = [
            "nsenter",
            f"--target={self.process.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        return self.processes.start("inside", [*join, *command], env=self.env, stdin=stdin)

    def run(self, *command, stdin=""):
        return self.start(*command, stdin=stdin).output()

    def open_ports(self):
        """Those on every interface."""
        return {int(port) for port in re.findall(r"0\.0\.0\.0:(\d+)", self.run("ss", "-Hltn"))}

    def advertised(self, address):
        [broker] = json.loads(self.run("kcat", "-b", address, "-L", "-J"))["brokers"]
        return broker["name"]


@pytest.fixture
def container(processes, services):
    return Container(processes, services["shardgate"]["command"], services["shardgate"]["volumes"])


def test_ports_are_published_on_loopback_and_mounts_exist(services):
    assert services.keys() == {"shardgate", "prometheus", "grafana", "demo"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    sources = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert [source for source in sources if not source.exists()] == []


def test_grafana_is_pointed_at_the_mounted_dashboards(services):
    grafana = services["grafana"]
    sources = {mount["target"]: Path(mount["source"]) for mount in grafana["volumes"]}
    [provisioning] = sources["/etc/grafana/provisioning/dashboards"].iterdir()
    [provider] = yaml.safe_load(provisioning.read_text())["providers"]
    assert sources[provider["options"]["path"]] == GRAFANA / "dashboards"
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert (sources[str(home.parent)] / home.name).is_file()


def test_the_service_answers_the_host_and_its_siblings(container, services):
    service = services["shardgate"]
    assert container.open_ports() == {port["target"] for port in service["ports"]} | {19092}
    container.run(*service["healthcheck"]["test"][1:])

    # A published port arrives at the container's own address too.
    assert container.advertised(f"{SIBLING}:9092") == "localhost:9092"
    assert container.advertised(f"{SIBLING}:19092") == f"{SIBLING}:19092"
    container.run("kcat", "-b", "localhost:9092", "-t", "orders", "-P", stdin="from the host\n")
    read = container.run("kcat", "-b", f"{SIBLING}:19092", "-t", "orders", "-C", "-e", "-q")
    assert read == "from the host\n"
    assert any((container.folder / "data").iterdir())

    [job] = yaml.safe_load((GRAFANA / "prometheus.yml").read_text())["scrape_configs"]
    [target] = job["static_configs"][0]["targets"]
    metrics = container.run(sys.executable, "-c", SCRAPE, target.replace("shardgate", SIBLING))
    assert "\nshardgate_ready 1\n" in metrics


def test_the_demo_leaves_a_group_behind(container, services):
    address = services["demo"]["command"][-1].split()[-1].replace("shardgate", SIBLING)
    demo = container.start(sys.executable, GRAFANA / "demo.py", address)

    def fraud_check_is_last():
        ages = {}
        for row in json.loads(container.run("shardgate", "lag", "--json")):
            ages[row["consumer"]] = max(ages.get(row["consumer"], 0), row["age_seconds"] or 0)
        return len(ages) == 3 and ages["fraud-check"] > ages["billing"] + 2 and ages

    ages = demo.until(fraud_check_is_last, "a group to fall behind")
    assert ages.keys() == {"billing", "search-index", "fraud-check"}


def test_the_images_own_command_takes_an_address_to_advertise(processes, monkeypatch):
    monkeypatch.setenv("SHARDGATE_ADVERTISE", "localhost:32768")
    container = Container(processes, json.loads(instruction("CMD")))
    assert container.open_ports() == set(map(int, instruction("EXPOSE").split()))
    assert container.advertised(f"{SIBLING}:9092") == "localhost:32768"

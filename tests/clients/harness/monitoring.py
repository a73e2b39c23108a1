"""A server's metrics, read directly and through Prometheus."""

import json
import math
import re
import time
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from harness.processes import CACHE, ROOT, free_port
from harness.waiting import DEADLINE, eventually

GRAFANA = ROOT / "grafana"
PROMTOOL = CACHE / "prometheus/promtool"


def get(address, path):
    with urlopen(f"http://{address}{path}", timeout=DEADLINE) as response:
        return response.read().decode()


def series(address, metric, **wanted):
    """The values of a metric's series that have the wanted labels, by partition."""
    found = {}
    for text, value in re.findall(rf"^{metric}{{(.*)}} (\S+)$", get(address, "/metrics"), re.M):
        labels = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text))
        if wanted.items() <= labels.items():
            assert labels["partition"] not in found
            found[labels["partition"]] = float(value)
    return found


def settles(probe, expected):
    """Waits for `probe` to return `expected`, and otherwise fails with the difference."""
    with suppress(TimeoutError):
        eventually(lambda: probe() == expected, expected, timeout=30)
    assert probe() == expected


class Prometheus:
    """Runs the committed configuration, with other targets and a faster pace."""

    def __init__(self, processes, targets):
        config = yaml.safe_load((GRAFANA / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        config["rule_files"] = [str(GRAFANA / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        path = processes.folder / "prometheus.yml"
        path.write_text(json.dumps(config))
        self.address = f"127.0.0.1:{free_port()}"
        options = [
            f"--config.file={path}",
            f"--storage.tsdb.path={processes.folder / 'prometheus'}",
            f"--web.listen-address={self.address}",
        ]
        process = processes.start("prometheus", [CACHE / "prometheus/prometheus", *options])
        process.until(self._ready, "readiness")

    def _ready(self):
        with suppress(URLError):
            return get(self.address, "/-/ready")

    def api(self, path, parameters=()):
        try:
            reply = get(self.address, f"/api/v1/{path}?{urlencode(parameters)}")
        except HTTPError as error:
            raise RuntimeError(f"{parameters}: {error.read().decode()}") from error
        return json.loads(reply)["data"]

    def numbers(self, query, instant=True):
        """The finite values that a query returns, now or over the last minute."""
        if instant:
            points = [found["value"] for found in self.api("query", {"query": query})["result"]]
        else:
            now = time.time()
            span = {"query": query, "start": now - 60, "end": now, "step": 1}
            points = [
                p for found in self.api("query_range", span)["result"] for p in found["values"]
            ]
        return [float(value) for _, value in points if math.isfinite(float(value))]

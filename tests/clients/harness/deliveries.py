"""How far a delivery has come, and what it has written."""

import base64
import json

from harness.monitoring import series
from harness.waiting import eventually

AT_ONCE = {"seconds": 0}


def lag(server, name="d", metric="shardgate_lag_records"):
    """None while it is not known."""
    found = series(server.http_address, metric, consumer=name, kind="delivery")
    return sum(found.values()) if found else None


def await_delivery(server, name="d"):
    eventually(lambda: lag(server, name) == 0, f"delivery {name} to catch up")


def files(folder):
    """The content of each file, by its name within the folder."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def lines(folder):
    return [line for content in files(folder).values() for line in content.splitlines()]


def failures(folder):
    """The error documents, by the record that failed."""
    documents = [json.loads(line) for line in lines(folder)]
    return {base64.b64decode(document["rawData"]): document for document in documents}

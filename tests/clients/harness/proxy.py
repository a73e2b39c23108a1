"""A proxy in front of kinesis-local, for the failures that the emulator never has."""

import base64
import http.client
import json
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from harness.endpoint import Endpoint
from harness.waiting import DEADLINE

MAX_ENTRIES = 500
MAX_PUT_BYTES = 10 << 20


class Reply(NamedTuple):
    status: int
    body: dict


def error(status, name, message):
    return Reply(status, {"__type": name, "message": message})


class Call:
    def __init__(self, upstream, headers, body):
        self.action = headers["X-Amz-Target"].rpartition(".")[2]
        self.body = body
        self._upstream = upstream
        self._headers = {
            name: value
            for name, value in headers.items()
            if name.lower() not in ("content-length", "accept-encoding")
        }

    def forward(self, body=None):
        with closing(http.client.HTTPConnection(self._upstream, timeout=DEADLINE)) as connection:
            connection.request("POST", "/", json.dumps(body or self.body).encode(), self._headers)
            response = connection.getresponse()
            return Reply(response.status, json.loads(response.read() or "{}"))


class Proxy(Endpoint):
    """Hands each call to `rule`, which returns a Reply, or None to hang up without one."""

    def __init__(self, upstream_url):
        super().__init__(self._pass_on, "application/x-amz-json-1.1")
        self.upstream = urlsplit(upstream_url).netloc
        self.rule = Call.forward
        self.calls = []
        # Puts that Kinesis would have refused. kinesis-local accepts them.
        self.oversized = []

    def bodies(self, action):
        return [call.body for call in self.calls if call.action == action]

    def _pass_on(self, request):
        call = Call(self.upstream, request.headers, request.json())
        self.calls.append(call)
        if call.action == "PutRecords":
            entries = call.body["Records"]
            size = sum(
                len(base64.b64decode(entry["Data"])) + len(entry["PartitionKey"].encode())
                for entry in entries
            )
            if len(entries) > MAX_ENTRIES or size > MAX_PUT_BYTES:
                self.oversized.append(f"{len(entries)} entries, {size} bytes")
                return error(400, "InvalidArgumentException", "The request is over the limits.")
        return self.rule(call)

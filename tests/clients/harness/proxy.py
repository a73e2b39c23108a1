"""A proxy in front of kinesis-local, for the failures that the emulator never has."""

import base64
import http.client
import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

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


class Proxy(ThreadingHTTPServer):
    """Hands each call to `rule`, which returns a Reply, or None to hang up without one."""

    request_queue_size = 128

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = urlsplit(upstream_url).netloc
        self.rule = Call.forward
        self.calls = []
        # Puts that Kinesis would have refused. kinesis-local accepts them.
        self.oversized = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def bodies(self, action):
        return [call.body for call in self.calls if call.action == action]

    def answer(self, call):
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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Gateways are killed in mid-call.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers.get("Content-Length", -1))
        request = self.rfile.read(max(length, 0))
        reply = None
        if len(request) == length:
            reply = self.server.answer(
                Call(self.server.upstream, self.headers, json.loads(request))
            )
        if reply is None:
            self.close_connection = True
            return
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/x-amz-json-1.1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

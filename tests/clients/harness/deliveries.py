"""Destinations for deliveries, and what has reached them."""

import base64
import json
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from harness.monitoring import series
from harness.waiting import eventually

AT_ONCE = {"seconds": 0}


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


class Endpoint(ThreadingHTTPServer):
    """Answers each POST with the status and the JSON that `rule` returns."""

    request_queue_size = 128

    def __init__(self, rule):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.rule = rule

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, reply = self.server.rule(Request(self.path, self.headers, body))
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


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

"""An HTTP server on loopback that a test scripts."""

import json
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


class Endpoint(ThreadingHTTPServer):
    """Hands each POST to `answer`, which returns a status and JSON, or None to hang up."""

    request_queue_size = 128

    def __init__(self, answer, content_type="application/json"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.answer, self.content_type = answer, content_type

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
        # Gateways are killed in mid-call.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers.get("Content-Length", -1))
        request = Request(self.path, self.headers, self.rfile.read(max(length, 0)))
        reply = self.server.answer(request) if len(request.body) == length else None
        if reply is None:
            self.close_connection = True
            return
        status, body = reply[0], json.dumps(reply[1]).encode()
        self.send_response(status)
        self.send_header("Content-Type", self.server.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

"""One Fetch by hand, to see what client libraries hide: batch boundaries and codecs."""

import io
import socket
import struct
from typing import NamedTuple

from harness.waiting import DEADLINE

FETCH = 1
# The first version that may carry zstd.
VERSION = 10
MAX_BYTES = 16 << 20
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# A batch's length, attributes and record count. The length leaves out the first 12 bytes.
BATCH_HEADER = struct.Struct(">8xi9xh34xi")


class Batch(NamedTuple):
    codec: str
    records: int


class Fetched(NamedTuple):
    error: int
    end: int
    batches: list


def fetch(broker, topic, offset=0, wait_ms=10_000):
    """Fetches from partition 0."""
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = b"".join(
        [
            struct.pack(">hhih", FETCH, VERSION, 1, -1),
            # A consumer that wants one byte or more, uncommitted or not, without a session.
            struct.pack(">iiiibii", -1, wait_ms, 1, MAX_BYTES, 0, 0, -1),
            struct.pack(">i", 1) + name,
            struct.pack(">iiiqqi", 1, 0, -1, offset, -1, MAX_BYTES),
            struct.pack(">i", 0),
        ]
    )
    with socket.create_connection(("127.0.0.1", broker.port), DEADLINE) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as stream:
            reply = io.BytesIO(stream.read(*_read(stream, ">i")))
    error, end, aborted = _read(reply, f">18x{len(name)}x8xhq16xi")
    reply.read(16 * max(aborted, 0))
    return Fetched(error, end, list(_batches(reply.read(*_read(reply, ">i")))))


def _read(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _batches(data):
    position = 0
    while position + BATCH_HEADER.size <= len(data):
        length, attributes, records = BATCH_HEADER.unpack_from(data, position)
        yield Batch(CODECS[attributes & 7], records)
        position += 12 + length

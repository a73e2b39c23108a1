"""Requests by hand, for what client libraries hide: batches, codecs and group metadata."""

import io
import socket
import struct
from typing import NamedTuple

from harness.waiting import DEADLINE

FETCH, OFFSET_COMMIT, JOIN_GROUP, HEARTBEAT, SYNC_GROUP, DESCRIBE_GROUPS = 1, 8, 11, 12, 14, 15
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
    name = _string(topic)
    request = b"".join(
        [
            # A consumer that wants one byte or more, uncommitted or not, without a session.
            struct.pack(">iiiibii", -1, wait_ms, 1, MAX_BYTES, 0, 0, -1),
            struct.pack(">i", 1) + name,
            struct.pack(">iiiqqi", 1, 0, -1, offset, -1, MAX_BYTES),
            struct.pack(">i", 0),
        ]
    )
    reply = _call(broker, FETCH, VERSION, request)
    error, end, aborted = _read(reply, f">14x{len(name)}x8xhq16xi")
    reply.read(16 * max(aborted, 0))
    return Fetched(error, end, list(_batches(reply.read(*_read(reply, ">i")))))


class Member:
    """The only member of a group, whose metadata and assignment are any bytes."""

    def __init__(self, broker, group, metadata):
        self._broker, self._group = broker, _string(group)
        timeouts = struct.pack(">ii", DEADLINE * 1000, DEADLINE * 1000)
        protocols = _string("custom") + struct.pack(">i", 1) + _string("any") + _bytes(metadata)
        # The last version in which a new member is let in at its first try.
        reply = _call(broker, JOIN_GROUP, 3, self._group + timeouts + _string("") + protocols)
        error, generation = _read(reply, ">4xhi")
        if error:
            raise RuntimeError(f"JoinGroup was answered with error {error}")
        _protocol, _leader, member = (reply.read(*_read(reply, ">h")) for _ in range(3))
        self._id = _string(member.decode())
        self._identity = self._group + struct.pack(">i", generation) + self._id

    def sync(self, assignment=b""):
        """The error code and the member's assignment."""
        request = self._identity + struct.pack(">i", 1) + self._id + _bytes(assignment)
        reply = _call(self._broker, SYNC_GROUP, 0, request)
        error, length = _read(reply, ">hi")
        return error, reply.read(length)

    def commit(self, topic, offset):
        """Commits for partition 0, and returns the error code."""
        offsets = struct.pack(">i", 1) + _string(topic) + struct.pack(">iiq", 1, 0, offset)
        request = self._identity + struct.pack(">q", -1) + offsets + _string("")
        return struct.unpack(">h", _call(self._broker, OFFSET_COMMIT, 2, request).read()[-2:])[0]

    def heartbeat(self):
        return _read(_call(self._broker, HEARTBEAT, 0, self._identity), ">h")[0]

    def description(self):
        """The bytes with which DescribeGroups answers."""
        return _call(self._broker, DESCRIBE_GROUPS, 0, struct.pack(">i", 1) + self._group).read()


def _call(broker, api, version, body):
    """The reply, from after its header."""
    with socket.create_connection(("127.0.0.1", broker.port), DEADLINE) as connection:
        connection.sendall(_bytes(struct.pack(">hhih", api, version, 1, -1) + body))
        with connection.makefile("rb") as stream:
            return io.BytesIO(stream.read(*_read(stream, ">i"))[4:])


def _string(text):
    return struct.pack(">h", len(text)) + text.encode()


def _bytes(data):
    return struct.pack(">i", len(data)) + data


def _read(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _batches(data):
    position = 0
    while position + BATCH_HEADER.size <= len(data):
        length, attributes, records = BATCH_HEADER.unpack_from(data, position)
        yield Batch(CODECS[attributes & 7], records)
        position += 12 + length

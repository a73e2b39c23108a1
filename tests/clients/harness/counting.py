"""Writers that send 0, 1, 2... under each key, so that a loss, a repeat or a swap shows."""

import itertools
import threading
from collections import defaultdict

from harness.programs import PROGRAMS, parse
from harness.waiting import eventually

KEYS = [f"key-{number}" for number in range(24)]


def counted(rounds, keys=KEYS):
    return [(key, b"%d" % number) for number in rounds for key in keys]


def by_key(pairs):
    """Each key's numbers, in the order given. Keys and numbers may be text or bytes."""
    numbers = defaultdict(list)
    for key, number in pairs:
        numbers[key if isinstance(key, str) else key.decode()].append(int(number))
    return dict(numbers)


def put_rounds(stream, rounds):
    # PutRecords promises no order, so a call holds each key once.
    for number in rounds:
        stream.put_all(counted([number]))


class Counter:
    """Writes for as long as its `with` block lasts. `sent` is what has been acknowledged."""

    def advance(self, rounds):
        goal = len(self.sent) + rounds * len(KEYS)
        eventually(lambda: self.check() or len(self.sent) >= goal, f"{goal} acknowledgements")


class NativeCounter(Counter):
    def __init__(self, stream):
        self.sent = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(stream,))
        self._error = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self.check()

    def check(self):
        if self._error:
            raise self._error

    def _run(self, stream):
        try:
            for number in itertools.count():
                put_rounds(stream, [number])
                self.sent += counted([number])
                # kinesis-local is slow, and has the gateway's polls to answer too.
                if self._stopping.wait(0.1):
                    return
        except Exception as error:
            self._error = error


class JavaCounter(Counter):
    def __init__(self, processes, broker, topic):
        command = PROGRAMS["java"].count(broker.address, topic, len(KEYS))
        self._process = processes.start("java", command)

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        (self._process.logs / "stop").touch()
        if error_type is None:
            self._process.output()

    def check(self):
        self._process.until(lambda: True, "it was stopped")

    @property
    def sent(self):
        return parse(self._process.stdout)

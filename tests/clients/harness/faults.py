"""Rules for the proxy: ways in which Kinesis fails."""

import random
import threading
import time
from collections import Counter

from harness.proxy import Call, Reply, error

THROTTLED = "ProvisionedThroughputExceededException"
SERVER_ERROR = error(500, "InternalFailure", "Internal service failure.")


def deny(action):
    # AWS names the action in its message. This does not, so that the gateway has to.
    denied = error(400, "AccessDeniedException", "The caller is not authorized.")
    return lambda call: denied if call.action == action else call.forward()


class Unreliable:
    """Throttles some reads, and deals faults to puts from a shuffled deck so that all occur."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._deck = []
        self._late = []
        self._faults = [
            self.throttle,
            self.fail_entries,
            self.lose_reply,
            self.store_then_fail,
            self.deliver_late,
        ]
        self.dealt = Counter()

    def __call__(self, call):
        return self._choose(call.action)(call)

    def _choose(self, action):
        with self._lock:
            if action == "GetRecords" and self._random.random() < 0.05:
                return self.throttle
            if action != "PutRecords":
                return Call.forward
            if not self._deck:
                self._deck = self._faults + [Call.forward] * 10
                self._random.shuffle(self._deck)
            fault = self._deck.pop()
            self.dealt[fault] += 1
            return fault

    def dealt_each(self, times):
        return all(self.dealt[fault] >= times for fault in self._faults)

    def settle(self):
        """Waits until every late put has landed."""
        for timer in self._late:
            timer.join()

    def throttle(self, _call):
        return error(400, THROTTLED, "Rate exceeded for shard.")

    def fail_entries(self, call):
        entries = call.body["Records"]
        failed = self._random.sample(range(len(entries)), (len(entries) + 1) // 2)
        results = []
        if kept := [entry for index, entry in enumerate(entries) if index not in failed]:
            reply = call.forward(call.body | {"Records": kept})
            if reply.status != 200:
                return reply
            results = reply.body["Records"]
        for index in sorted(failed):
            code = self._random.choice([THROTTLED, "InternalFailure"])
            results.insert(index, {"ErrorCode": code, "ErrorMessage": "Not stored."})
        return Reply(200, {"FailedRecordCount": len(failed), "Records": results})

    def lose_reply(self, call):
        call.forward()

    def store_then_fail(self, call):
        call.forward()
        return SERVER_ERROR

    def deliver_late(self, call):
        """Hangs up now, and stores the put after its retry, its successors or a restart."""
        timer = threading.Timer(self._random.uniform(0.2, 3), call.forward)
        timer.start()
        self._late.append(timer)


class EmptyPages:
    """Starts with a run of GetRecords pages that are empty but not at the tip."""

    def __init__(self, count):
        self.left = count

    def __call__(self, call):
        if call.action != "GetRecords" or self.left <= 0:
            return call.forward()
        self.left -= 1
        # Makes the run outlast a client's start-up.
        time.sleep(0.1)
        page = {
            "Records": [],
            "NextShardIterator": call.body["ShardIterator"],
            "MillisBehindLatest": 600_000,
        }
        return Reply(200, page)


class Stall:
    """Holds every call until its `with` block ends."""

    def __init__(self):
        self.holding = threading.Event()
        self._released = threading.Event()

    def __call__(self, call):
        self.holding.set()
        self._released.wait()
        return call.forward()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._released.set()

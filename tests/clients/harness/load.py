"""An idempotent producer that keeps requests in flight, and remembers what it was promised."""

import itertools
import threading

from harness.waiting import DEADLINE, eventually


class Load:
    def __init__(self, broker, topic, partitions, window):
        self.acknowledged = {}
        self.failures = []
        self.sent = 0
        self.partitions = partitions
        self._topic, self._window = topic, window
        self._partitions = itertools.cycle(range(partitions))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._producer = broker.producer(
            {
                # Small batches, so that several are pipelined for each partition.
                "batch.num.messages": window // partitions // 5,
                "linger.ms": 1,
                "reconnect.backoff.max.ms": 200,
                "retry.backoff.max.ms": 200,
                "log_level": 2,
            }
        )

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, error_type, *_):
        self._stopping.set()
        self._thread.join()
        if error_type is None and (unanswered := self._producer.flush(DEADLINE)):
            raise TimeoutError(f"{unanswered} records got no answer")

    def advance(self, count):
        """Waits for `count` more acknowledgements."""
        goal = len(self.acknowledged) + count
        eventually(
            lambda: self.failures or len(self.acknowledged) >= goal, f"{goal} acknowledgements"
        )
        if self.failures:
            raise RuntimeError(f"the producer failed: {self.failures[0]}")

    def _run(self):
        while not self._stopping.is_set():
            while self.sent - len(self.acknowledged) < self._window:
                self._producer.produce(
                    self._topic,
                    b"%010d" % self.sent,
                    partition=next(self._partitions),
                    on_delivery=self._report,
                )
                self.sent += 1
            self._producer.poll(0.01)

    def _report(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged[message.value()] = (message.partition(), message.offset())


def assert_promises_kept(broker, topic, load):
    assert load.failures == []
    records = broker.read_all(topic)
    assert len(records) == len(load.acknowledged) == load.sent
    misplaced = [
        record
        for record in records
        if load.acknowledged.get(record.value) != (record.partition, record.offset)
    ]
    assert misplaced[:10] == []
    for partition in range(load.partitions):
        own = [record for record in records if record.partition == partition]
        assert [record.offset for record in own] == list(range(len(own)))
        sent_order = list(range(partition, load.sent, load.partitions))
        assert [int(record.value) for record in own] == sent_order

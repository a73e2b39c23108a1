"""Makes lag to look at, with a group that keeps up, a slow one and a dead one.

python grafana/demo.py HOST:PORT
"""

import itertools
import json
import sys
import time

from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

TOPIC = "demo-orders"
# Short, so that the dead group is seen to lose data.
RETENTION_MS = 15 * 60 * 1000
RECORDS_PER_SECOND = 100
# How many records each group reads in a second.
PACE = {"billing": 1000, "search-index": 60, "fraud-check": 1000}
DIES, DIES_AFTER = "fraud-check", 300


def create_topic(server: str) -> None:
    admin = AdminClient({"bootstrap.servers": server})
    topic = NewTopic(TOPIC, 4, config={"retention.ms": str(RETENTION_MS)})
    error = admin.create_topics([topic])[TOPIC].exception()
    if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
        raise error


def join(server: str, group: str) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": server,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 1000,
        }
    )
    consumer.subscribe([TOPIC])
    return consumer


def main(server: str) -> None:
    create_topic(server)
    producer = Producer({"bootstrap.servers": server})
    groups = {group: join(server, group) for group in PACE}
    read = dict.fromkeys(PACE, 0)
    orders = itertools.count()
    while True:
        for order in itertools.islice(orders, RECORDS_PER_SECOND):
            producer.produce(TOPIC, json.dumps({"order": order}), f"customer-{order % 97}")
        producer.flush()
        for group, consumer in groups.items():
            read[group] += len(consumer.consume(PACE[group], 0.05))
        if DIES in groups and read[DIES] >= DIES_AFTER:
            groups.pop(DIES).close()
        time.sleep(1 - time.monotonic() % 1)


if __name__ == "__main__":
    main(sys.argv[1])

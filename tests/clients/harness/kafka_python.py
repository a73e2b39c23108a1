"""A reader that shares no code with the producers, and is strict about compressed framing."""

from contextlib import closing
from itertools import islice

from kafka import KafkaConsumer, TopicPartition

from harness.waiting import DEADLINE


def read(broker, topic, count):
    """The first `count` records of partition 0."""
    consumer = KafkaConsumer(
        bootstrap_servers=broker.address,
        auto_offset_reset="earliest",
        consumer_timeout_ms=DEADLINE * 1000,
        fetch_max_wait_ms=100,
    )
    with closing(consumer):
        consumer.assign([TopicPartition(topic, 0)])
        return list(islice(consumer, count))

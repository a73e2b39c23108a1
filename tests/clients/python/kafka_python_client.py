"""kafka-python, behind the command line that harness/programs.py describes."""

import sys
from itertools import islice

from kafka import KafkaConsumer, KafkaProducer


def produce(bootstrap, topic):
    producer = KafkaProducer(bootstrap_servers=bootstrap)
    pairs = [line.split(b"\t") for line in sys.stdin.buffer.read().splitlines()]
    for send in [producer.send(topic, value, key) for key, value in pairs]:
        send.get()
    producer.close()


def consume(bootstrap, topic, group, count):
    consumer = KafkaConsumer(
        topic, bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest"
    )
    for record in islice(consumer, int(count)):
        print(record.partition, record.offset, record.key.decode(), record.value.decode(), sep="\t")
    consumer.commit()
    consumer.close()


if __name__ == "__main__":
    verb, *rest = sys.argv[1:]
    {"produce": produce, "consume": consume}[verb](*rest)

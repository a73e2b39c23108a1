"""confluent-kafka, behind the command line that harness/programs.py describes."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


def produce(settings, topic):
    errors = []
    producer = Producer(settings)
    # Records queued before the partitions are known would not be batched as asked.
    producer.list_topics(topic)
    for line in sys.stdin.read().splitlines():
        key, value = line.split("\t")
        producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if any(errors):
        sys.exit(f"delivery failed: {errors}")


def compress(settings, topic, codec):
    produce(settings | {"compression.type": codec, "linger.ms": 500}, topic)


def consume(settings, topic, group, count):
    consumer = Consumer(settings | {"group.id": group, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    for _ in range(int(count)):
        message = consumer.poll()
        if message.error():
            sys.exit(str(message.error()))
        show(message)
    consumer.close()


def follow(settings, topic):
    # The library insists on a group id, but nothing joins or commits.
    ungrouped = {"group.id": topic, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | ungrouped)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while True:
        message = consumer.poll()
        if message.error():
            print(message.error(), file=sys.stderr)
        else:
            show(message)


def show(message):
    key, value = message.key().decode(), message.value().decode()
    print(message.partition(), message.offset(), key, value, sep="\t", flush=True)


if __name__ == "__main__":
    verb, bootstrap, *rest = sys.argv[1:]
    verbs = {"produce": produce, "compress": compress, "consume": consume, "follow": follow}
    verbs[verb]({"bootstrap.servers": bootstrap}, *rest)

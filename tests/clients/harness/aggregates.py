"""A topic of two shards whose records lie in aggregates, for checkpoints to fall inside."""

from confluent_kafka import TopicPartition

from harness.waiting import eventually

TOPIC = "orders"
# Offsets 0-9 are a Kafka producer's aggregate, 10-19 a native one, and 20 is a bare record.
LENGTH = 21
# The MD5 of each is in the half of the hash space with the same index.
KEYS = ["a", "b"]


def values(partition, start=0, stop=LENGTH):
    return [b"%d-%d" % (partition, offset) for offset in range(start, stop)]


def mapping(stream_name):
    return {"topic": TOPIC, "stream": stream_name, "partitions": 2, "format": "kpl"}


def serve(gateway, stream, **backend):
    return fill(gateway(mapping(stream.name), **backend).start(), stream)


def fill(broker, stream):
    broker.wait_for_topic(TOPIC)
    for partition, key in enumerate(KEYS):
        broker.write(TOPIC, values(partition, 0, 10), partition)
        stream.put_aggregate((key, value) for value in values(partition, 10, 20))
        stream.put(key, *values(partition, 20))
        assert len(stream.records(partition)) == 3
    eventually(lambda: broker.ends(TOPIC) == [LENGTH, LENGTH], "the native records")
    return broker


def split_both(broker, stream):
    """Splits both shards, and gives each partition one more aggregate, of five records."""
    stream.split(1)
    stream.split(0)
    for partition in range(2):
        broker.write(TOPIC, values(partition, LENGTH, LENGTH + 5), partition)


def commit(broker, group, offsets):
    with broker.consumer(group) as consumer:
        positions = [TopicPartition(TOPIC, *position) for position in enumerate(offsets)]
        consumer.commit(offsets=positions, asynchronous=False)


def checkpoints_before(stream, offsets):
    """What KCL would store after the record before each partition's offset."""
    shards = stream.shards()
    return {
        shards[index]["ShardId"]: (stream.records(index)[last // 10]["SequenceNumber"], last % 10)
        for index, last in enumerate(offset - 1 for offset in offsets)
    }

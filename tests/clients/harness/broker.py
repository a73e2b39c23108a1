"""What tests do to any broker to set a scene or check it, through confluent-kafka."""

from contextlib import closing, suppress
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from harness.waiting import DEADLINE, eventually


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: list


def record_of(message):
    if message.error():
        raise KafkaException(message.error())
    return Record(
        message.partition(),
        message.offset(),
        message.key(),
        message.value(),
        message.timestamp()[1],
        message.headers() or [],
    )


def take(consumer, count):
    records = []

    def enough():
        if len(records) < count:
            records.extend(map(record_of, consumer.consume(min(count - len(records), 50000), 0.1)))
        return len(records) == count

    eventually(enough, f"{count} records")
    return records


def values_of(records):
    return [record.value for record in records]


def numbered(start, stop):
    return [b"value-%d" % number for number in range(start, stop)]


class Broker:
    def __init__(self, address, settings=None):
        self.address = address
        self._client = {"bootstrap.servers": address} | (settings or {})

    def admin(self):
        return AdminClient(self._client)

    def producer(self, settings=None):
        return Producer(self._client | {"enable.idempotence": True} | (settings or {}))

    def consumer(self, group="unused", settings=None):
        defaults = {
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
        }
        return closing(Consumer(self._client | defaults | (settings or {})))

    def answers(self):
        with suppress(KafkaException):
            return AdminClient(self._client | {"log_level": 0}).list_topics(timeout=1).brokers

    def topics(self):
        return self.admin().list_topics(timeout=DEADLINE).topics

    def wait_for_topic(self, topic):
        def serving():
            with suppress(KafkaException):
                return topic in self.topics() and self.ends(topic)

        eventually(serving, f"topic {topic}")

    def create_topic(self, topic, partitions=1, config=None):
        admin = self.admin()
        request = NewTopic(topic, partitions, 1, config=config or {})
        admin.create_topics([request])[topic].result()
        self.wait_for_topic(topic)
        return topic

    def delete_topic(self, topic):
        admin = self.admin()
        admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.topics(), f"topic {topic} to go")

    def watermarks(self, topic):
        """The first offset and the end offset of each partition."""
        with self.consumer() as consumer:
            partitions = consumer.list_topics(timeout=DEADLINE).topics[topic].partitions
            return [
                consumer.get_watermark_offsets(TopicPartition(topic, partition), DEADLINE)
                for partition in sorted(partitions)
            ]

    def ends(self, topic):
        return [end for _, end in self.watermarks(topic)]

    def groups(self):
        admin = self.admin()
        listing = admin.list_consumer_groups(request_timeout=DEADLINE).result()
        return {group.group_id: group for group in listing.valid}

    def committed(self, group):
        """The group's offsets by partition, for a group that reads one topic."""
        admin = self.admin()
        request = [ConsumerGroupTopicPartitions(group)]
        found = admin.list_consumer_group_offsets(request)[group].result().topic_partitions
        return {entry.partition: entry.offset for entry in found if entry.offset >= 0}

    def commit(self, group, topic, offset):
        with self.consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)

    def send(self, topic, messages, settings=None):
        """Produces dicts of `Producer.produce` arguments, and returns their offsets in order."""
        reports = {}
        producer = self.producer({"linger.ms": 100} | (settings or {}))
        producer.list_topics(topic, timeout=DEADLINE)
        for index, message in enumerate(messages):
            producer.produce(
                topic,
                on_delivery=lambda *report, index=index: reports.update({index: report}),
                **message,
            )
        if unanswered := producer.flush(DEADLINE):
            raise TimeoutError(f"{unanswered} records for {topic} got no answer")
        for error, _ in reports.values():
            if error:
                raise KafkaException(error)
        return [reports[index][1].offset() for index in range(len(messages))]

    def write(self, topic, values, partition=0, settings=None):
        messages = [{"value": value, "partition": partition} for value in values]
        return self.send(topic, messages, settings)

    def read(self, topic, count, partition=0, start=0):
        with self.consumer(settings={"auto.offset.reset": "error"}) as consumer:
            consumer.assign([TopicPartition(topic, partition, start)])
            return take(consumer, count)

    def read_all(self, topic):
        return [
            record
            for partition, end in enumerate(self.ends(topic))
            for record in self.read(topic, end, partition)
        ]

    def read_committed(self, topic):
        """Every record up to the last stable offsets, which need not be consecutive."""
        with self.consumer(settings={"enable.partition.eof": True}) as consumer:
            unfinished = set(self.topics()[topic].partitions)
            consumer.assign([TopicPartition(topic, at, OFFSET_BEGINNING) for at in unfinished])
            records = []

            def finished():
                for message in consumer.consume(50000, 0.1):
                    if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        records.append(record_of(message))
                return not unfinished

            eventually(finished, f"the end of {topic}")
            return records

"""Transactions through librdkafka, which speaks the first protocol, and Kafka's own tool."""

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from harness.broker import numbered, take, values_of
from harness.programs import kafka_tool
from harness.servers import unique
from harness.waiting import DEADLINE, eventually


def transactional(broker, name):
    producer = broker.producer({"transactional.id": name})
    producer.init_transactions(DEADLINE)
    return producer


def begin(producer, topic, values):
    producer.begin_transaction()
    producer.list_topics(topic, timeout=DEADLINE)
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(DEADLINE) == 0


def test_only_committed_records_and_offsets_count(broker, new_topic, group, record_format):
    source, sink = new_topic(), new_topic(record_format=record_format)
    broker.write(source, numbered(0, 4))
    producer = transactional(broker, unique("writer"))
    with broker.consumer(group) as consumer:
        consumer.subscribe([source])
        values = values_of(take(consumer, 4))
        for end, finish in [(2, producer.commit_transaction), (4, producer.abort_transaction)]:
            begin(producer, sink, values[end - 2 : end])
            position, member = [TopicPartition(source, 0, end)], consumer.consumer_group_metadata()
            producer.send_offsets_to_transaction(position, member, DEADLINE)
            finish(DEADLINE)
    broker.write(sink, [b"plain"])

    eventually(lambda: broker.ends(sink) == [7], "both markers")
    assert values_of(broker.read_committed(sink)) == [*values[:2], b"plain"]
    assert broker.committed(group) == {0: 2}


def test_a_second_producer_fences_the_first_and_aborts_its_work(broker, new_topic):
    topic, name = new_topic(), unique("writer")
    first = transactional(broker, name)
    begin(first, topic, [b"zombie"])
    second = transactional(broker, name)
    begin(second, topic, [b"successor"])
    second.commit_transaction(DEADLINE)

    with pytest.raises(KafkaException) as refusal:
        first.commit_transaction(DEADLINE)
    assert refusal.value.args[0].code() == KafkaError._FENCED
    eventually(lambda: broker.ends(topic) == [4], "both markers")
    assert values_of(broker.read_committed(topic)) == [b"successor"]


def test_the_transactions_tool_shows_and_aborts_an_open_one(broker, new_topic, processes):
    def tool(*arguments):
        name = "org.apache.kafka.tools.TransactionsCommand"
        command = kafka_tool(name, "--bootstrap-server", broker.address, *arguments)
        return [line.split() for line in processes.start("tool", command).output().splitlines()]

    topic, name = new_topic(), unique("writer")
    producer = transactional(broker, name)
    begin(producer, topic, [b"open"])
    broker.write(topic, [b"held back"])
    assert broker.ends(topic) == [0]

    assert next(row[-1] for row in tool("list") if row[0] == name) == "Ongoing"
    assert tool("describe", "--transactional-id", name)[1][-1] == f"{topic}-0"
    partition = ("--topic", topic, "--partition", 0)
    assert sorted(row[-1] for row in tool("describe-producers", *partition)[1:]) == ["0", "None"]
    assert len(tool("find-hanging", "--broker-id", 1)) == 1
    tool("abort", *partition, "--start-offset", 0)
    eventually(lambda: broker.ends(topic) == [3], "the marker")
    assert values_of(broker.read_committed(topic)) == [b"held back"]

"""What clients see when the broker goes away and comes back."""

import re

from harness.broker import numbered, take, values_of
from harness.programs import PROGRAMS, parse
from harness.waiting import eventually

WAVE = 20
# How the Java client, librdkafka and franz-go say that the log moved under them.
TRUNCATION = re.compile("truncat|out.of.range|data loss|lost records", re.IGNORECASE)


def test_live_consumers_neither_rewind_nor_see_truncation(own_broker, processes):
    topic = own_broker.create_topic("followed")
    followers = [
        processes.start(name, PROGRAMS[name].follow(own_broker.address, topic))
        for name in ("java", "confluent-kafka", "franz-go")
    ]
    sent = []

    def send_wave():
        values = numbered(len(sent), len(sent) + WAVE)
        own_broker.send(topic, [{"key": b"key", "value": value} for value in values])
        sent.extend(value.decode() for value in values)
        for follower in followers:
            follower.until(lambda f=follower: f"\t{sent[-1]}\n" in f.stdout, sent[-1])

    send_wave()
    for halt in (own_broker.stop, own_broker.kill):
        halt()
        own_broker.start()
        send_wave()

    for follower in followers:
        lines = parse(follower.stdout)
        assert [(line.offset, line.value) for line in lines] == list(enumerate(sent)), follower.name
        assert list(filter(TRUNCATION.search, follower.stderr.splitlines())) == [], follower.name


def test_a_group_resumes_from_its_commit(own_broker, group):
    topic = own_broker.create_topic("resumed")
    own_broker.write(topic, numbered(0, 10))
    with own_broker.consumer(group) as consumer:
        consumer.subscribe([topic])
        take(consumer, 6)
        consumer.commit(asynchronous=False)

    own_broker.kill()
    own_broker.start()

    eventually(lambda: group in own_broker.groups(), "the stopped group to be listed")
    with own_broker.consumer(group) as consumer:
        consumer.subscribe([topic])
        assert values_of(take(consumer, 4)) == numbered(6, 10)

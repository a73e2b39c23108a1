"""librdkafka rejects the null record set that other clients tolerate in an empty Fetch reply."""

import logging
import re
from contextlib import contextmanager

from confluent_kafka import TopicPartition

from harness.programs import PROGRAMS
from harness.waiting import eventually

PROTOCOL_ERROR = re.compile(
    "PROTOERR|PROTOUFLOW|parse failure|bad message|underflow", re.IGNORECASE
)


@contextmanager
def watching(broker, topic, caplog):
    """Yields a function that polls until librdkafka has logged a pattern a number of times."""
    caplog.set_level(logging.DEBUG, "librdkafka")
    logger = logging.getLogger("librdkafka")
    settings = {"logger": logger, "debug": "protocol,fetch", "error_cb": logger.error}
    with broker.consumer(settings=settings) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])

        def logged(pattern, times):
            if (message := consumer.poll(0.05)) is not None:
                assert message.error(), "the topic has no records"
                logger.error(message.error())
            return len(re.findall(pattern, caplog.text)) >= times

        yield lambda pattern, times: eventually(lambda: logged(pattern, times), repr(pattern))


def test_polling_an_empty_topic(broker, new_topic, caplog):
    with watching(broker, new_topic(), caplog) as poll_until:
        poll_until("Received FetchResponse", 5)
    assert not PROTOCOL_ERROR.search(caplog.text)
    assert [entry.message for entry in caplog.records if entry.levelno >= logging.ERROR] == []


def test_polling_a_deleted_topic(broker, new_topic, caplog):
    topic = new_topic()
    with watching(broker, topic, caplog) as poll_until:
        poll_until("Received FetchResponse", 1)
        broker.delete_topic(topic)
        poll_until("Unknown topic|Unknown partition|Not leader", 1)
    assert not PROTOCOL_ERROR.search(caplog.text)
    assert topic not in broker.topics()


def test_older_librdkafka_reaches_the_end_of_an_empty_topic(broker, new_topic, processes):
    kcat = processes.start("kcat", PROGRAMS["kcat"].read_to_end(broker.address, new_topic()))
    assert kcat.output() == ""
    assert "Reached end of topic" in kcat.stderr
    assert not PROTOCOL_ERROR.search(kcat.stderr)

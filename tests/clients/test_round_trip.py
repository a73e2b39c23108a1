"""Every client, with its defaults, produces, consumes in a group, commits and resumes."""

import pytest

from harness.programs import PROGRAMS, Line, as_input, parse

WAVE = 30


@pytest.fixture
def broker(target, shared):
    """Here the gateway keeps its defaults too."""
    return getattr(shared, "untuned_kinesis" if target == "kinesis" else target.replace("-", "_"))


@pytest.mark.parametrize("client", PROGRAMS)
def test_produce_consume_commit_resume(client, broker, new_topic, group, processes):
    program = PROGRAMS[client]
    topic = new_topic(partitions=3)
    seen = []

    for wave in ("first", "second"):
        pairs = [(f"key-{number}", f"{wave}-{number}") for number in range(WAVE)]
        producer = program.produce(broker.address, topic)
        processes.start(client, producer, stdin=as_input(pairs)).output()
        consumer = program.consume(broker.address, topic, group, WAVE)
        lines = parse(processes.start(client, consumer).output())

        assert sorted((line.key, line.value) for line in lines) == sorted(pairs)
        committed = broker.committed(group)
        assert [committed.get(partition, 0) for partition in range(3)] == broker.ends(topic)
        seen += lines

    stored = [
        Line(record.partition, record.offset, record.key.decode(), record.value.decode())
        for record in broker.read_all(topic)
    ]
    assert sorted(seen, key=lambda line: line.partition) == stored

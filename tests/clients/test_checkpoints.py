"""A group's position goes to a KCL lease table and back. test_kcl.py has KCL itself read it."""

import json

import pytest

from harness import aggregates
from harness.aggregates import LENGTH, TOPIC, checkpoints_before, commit, split_both
from harness.broker import take
from harness.servers import unique

pytestmark = pytest.mark.only("kinesis")

STATE_ON_DISK = {"state": {"type": "local"}}


@pytest.fixture
def broker(gateway, stream):
    return aggregates.serve(gateway, stream)


def transfer(broker, verb, group, leases, *options):
    return broker.checkpoints(verb, group, TOPIC, "--kcl-table", leases.name, *options)


def test_show_names_the_shard_and_sequence_number(broker, stream, group):
    commit(broker, group, [4, 14])
    expected = checkpoints_before(stream, [4, 14])
    shown = json.loads(broker.checkpoints("show", group, TOPIC, "--json").output())["partitions"]
    assert [(row["partition"], row["offset"]) for row in shown] == [(0, 4), (1, 14)]
    places = {row["shard"]: (row["sequence_number"], row["sub_sequence_number"]) for row in shown}
    assert places == expected

    text = broker.checkpoints("show", group, TOPIC).output()
    for shard, (sequence, _) in expected.items():
        assert f"{shard} {sequence}" in text


@pytest.mark.parametrize(
    ("backend", "running"),
    [({}, True), ({}, False), (STATE_ON_DISK, True)],
    ids=["running", "stopped", "state-on-disk"],
)
def test_export_then_import_gives_the_same_offsets(
    backend, running, gateway, stream, group, leases, emulators, monkeypatch
):
    if backend:
        # The configuration then names no DynamoDB endpoint.
        monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", emulators.dynamodb_url)
    broker = aggregates.serve(gateway, stream, **backend)
    # Inside aggregates, on their first and last records, and at the end.
    for offsets in ([4, 14], [1, 10], [20, LENGTH]):
        copy = unique("copy")
        commit(broker, group, offsets)
        if not running:
            broker.stop()
        transfer(broker, "export", group, leases).output()
        assert leases.checkpoints() == checkpoints_before(stream, offsets)
        transfer(broker, "import", copy, leases).output()
        if not running:
            broker.start()
        assert broker.committed(copy) == dict(enumerate(offsets))


def test_state_on_disk_needs_the_gateway_to_run(gateway, stream, group):
    broker = aggregates.serve(gateway, stream, **STATE_ON_DISK)
    commit(broker, group, [4, 14])
    broker.stop()
    refused = broker.checkpoints("show", group, TOPIC)
    assert refused.wait() != 0
    assert broker.http_address in refused.stderr


def test_a_position_survives_the_trip_across_a_split(broker, stream, group, leases):
    split_both(broker, stream)
    # Partition 0 is still in its first shard, and partition 1 has gone on into a child.
    offsets = [14, LENGTH + 2]
    commit(broker, group, offsets)
    transfer(broker, "export", group, leases).output()

    saved = leases.checkpoints()
    assert [saved[shard["ShardId"]] for shard in stream.shards()[:2]] == [
        (stream.records(0)[1]["SequenceNumber"], 3),
        ("SHARD_END", 0),
    ]
    for child in stream.open_shards()[:2]:
        assert saved[child["ShardId"]] == ("TRIM_HORIZON", 0)
    copy = unique("copy")
    transfer(broker, "import", copy, leases).output()
    assert broker.committed(copy) == dict(enumerate(offsets))


def test_export_creates_the_table_with_its_index(broker, group, leases):
    commit(broker, group, [0, 14])
    transfer(broker, "export", group, leases).output()
    indexes = leases.describe()["GlobalSecondaryIndexes"]
    assert [index["IndexName"] for index in indexes] == ["LeaseOwnerToLeaseKeyIndex"]
    assert leases.checkpoints()["shardId-000000000000"] == ("TRIM_HORIZON", 0)


@pytest.mark.parametrize("verb", ["export", "import"])
def test_a_group_with_members_is_refused(verb, broker, stream, group, leases):
    commit(broker, group, [4, 14])
    rows = leases.seed(stream.shards()).rows()
    with broker.consumer(group) as consumer:
        consumer.subscribe([TOPIC])
        take(consumer, 1)
        refused = transfer(broker, verb, group, leases)
        assert refused.wait() != 0
    assert group in refused.stderr
    assert leases.rows() == rows
    assert broker.committed(group) == {0: 4, 1: 14}

    transfer(broker, verb, group, leases).output()


def test_a_dry_run_writes_nothing(broker, stream, group, leases):
    commit(broker, group, [4, 14])
    assert transfer(broker, "export", group, leases, "--dry-run").output()
    assert not leases.exists()

    rows = leases.seed(stream.shards()).rows()
    for verb in ("export", "import"):
        assert transfer(broker, verb, group, leases, "--dry-run").output()
    assert leases.rows() == rows
    assert broker.committed(group) == {0: 4, 1: 14}

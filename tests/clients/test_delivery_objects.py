"""Deliveries to S3 and to folders, as pyarrow reads them."""

import gzip
import json
import random
import re
import signal
import time
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from pyarrow import dataset

from harness.broker import numbered
from harness.deliveries import AT_ONCE, await_delivery, failures, files, lag, lines
from harness.load import Load
from harness.servers import unique
from harness.waiting import eventually

pytestmark = pytest.mark.only("local", "kinesis")
LOCAL = pytest.mark.only("local")

COLUMNS = {"id": "bigint", "name": "string", "price": "double", "paid": "boolean"}


def as_messages(rows):
    return [{"value": json.dumps(row)} for row in rows]


def converting(folder, file_format, columns):
    convert = {"format": file_format, "columns": columns}
    return {"to": str(folder), "prefix": "data/", "buffer": AT_ONCE, "convert": convert}


def test_pyarrow_finds_every_record_in_s3(delivering, s3):
    bucket = unique("bucket")
    s3.client.create_bucket(Bucket=bucket)
    formats = {
        "json": {"newline": True, "compression": "gzip", "manifest": True},
        "parquet": {"convert": {"format": "parquet", "columns": COLUMNS}},
        "orc": {"convert": {"format": "orc", "columns": COLUMNS}},
    }
    common = {"endpoint": s3.url, "buffer": {"seconds": 1, "mib": 1}, "prefix": "data/"}
    server = delivering(
        *(
            {"name": name, "to": f"s3://{bucket}/{name}"} | common | formats[name]
            for name in formats
        )
    )
    rows = [
        {"id": n, "name": f"näme {n}" * 9 if n % 7 else None, "price": n / 4, "paid": n % 2 == 0}
        for n in range(20_000)
    ]
    server.send("t", as_messages(rows))
    for name in formats:
        await_delivery(server, name)
        found = dataset.dataset(f"{bucket}/{name}/data", format=name, filesystem=s3.filesystem())
        assert len(found.files) > 1
        assert found.to_table().sort_by("id").to_pylist() == rows

    objects = s3.keys(bucket, "json/data/")
    name = r"json/data/(\d{4})/(\d\d)/(\d\d)/(\d\d)/json-1-\1-\2-\3-\4-\d\d-\d\d-[0-9a-f-]{36}\.gz"
    assert all(re.fullmatch(name, key) for key in objects)
    manifests = [json.loads(s3.get(bucket, key)) for key in s3.keys(bucket, "json/manifests/")]
    listed = sorted(entry["url"] for manifest in manifests for entry in manifest["entries"])
    assert listed == [f"s3://{bucket}/{key}" for key in objects]


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_each_record_is_held_once_after_kills(delivering, s3, tmp_path, place):
    bucket, dice = unique("bucket"), random.Random(1)
    s3.client.create_bucket(Bucket=bucket)
    to = (
        {"to": f"s3://{bucket}", "endpoint": s3.url}
        if place == "s3"
        else {"to": str(tmp_path / "o")}
    )
    server = delivering(to | {"buffer": AT_ONCE, "newline": True})
    with Load(server, "t", 3, window=300) as load:
        for _ in range(8):
            load.advance(300)
            time.sleep(dice.random() / 5)
            server.kill()
            server.start()
    await_delivery(server)
    in_s3 = [line for key in s3.keys(bucket) for line in s3.get(bucket, key).splitlines()]
    assert sorted(in_s3 + lines(tmp_path / "o")) == sorted(load.acknowledged)


def test_only_committed_records_are_delivered(delivering, tmp_path):
    server = delivering({"to": str(tmp_path / "o"), "buffer": AT_ONCE, "newline": True})
    producer = server.producer({"transactional.id": "id"})
    producer.init_transactions()
    for value in (b"first", b"aborted", b"last"):
        producer.begin_transaction()
        producer.produce("t", value, partition=0)
        producer.flush()
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()
    await_delivery(server)
    assert sorted(lines(tmp_path / "o")) == [b"first", b"last"]


def test_a_bucket_that_is_missing_loses_nothing(delivering, s3):
    bucket = unique("bucket")
    to = {"to": f"s3://{bucket}", "endpoint": s3.url}
    server = delivering(to | {"buffer": AT_ONCE, "compression": "gzip"})
    server.write("t", [b"a", b"b"])
    eventually(lambda: lag(server) == 2 and bucket in server.process.stderr, "lag and its cause")
    s3.client.create_bucket(Bucket=bucket)
    await_delivery(server)
    assert [gzip.decompress(s3.get(bucket, key)) for key in s3.keys(bucket)] == [b"ab"]


@LOCAL
@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_a_bad_record_blocks_no_others(delivering, tmp_path, file_format):
    columns = {"id": "int", "at": "timestamp", "day": "date", "sum": "decimal(12,2)"}
    server = delivering(converting(tmp_path / "o", file_format, columns))
    good = [
        b'{"id": 1, "at": 1798761600123, "day": "2027-01-01", "other": []}',
        b'{"id": "2", "at": "1969-07-20T20:17:40.5Z"}{"id": 3}',
    ]
    bad = [b"", b"\xff", b"[1]", b'{"id": 4', b'{"id": "x"}', b'{"id": 99999999999}', b'{"id": 5}x']
    bad += [b'{"id": 6, "at": 9223372036854775807}', b'{"id": 7, "at": -9223372036854775808}']
    bad += [b'{"id": %s%s}' % (b"[" * 400_000, b"]" * 400_000), b'{"sum": 1e99999}']
    bad += [b'{"sum": 1e400}', b'{"sum": 0.%se0}' % (b"1" * 130)]
    server.write("t", [*bad[:3], good[0], *bad[3:], good[1]])
    await_delivery(server)
    found = dataset.dataset(tmp_path / "o/data", format=file_format).to_table(["id", "at", "day"])
    assert found.to_pylist() == [
        {"id": 1, "at": datetime(2027, 1, 1, 0, 0, 0, 123000), "day": date(2027, 1, 1)},
        {"id": 2, "at": datetime(1969, 7, 20, 20, 17, 40, 500000), "day": None},
        {"id": 3, "at": None, "day": None},
    ]
    failed = failures(tmp_path / "o/format-conversion-failed")
    assert sorted(failed) == sorted(bad)
    assert "id" in failed[b'{"id": "x"}']["errorMessage"]


@LOCAL
@pytest.mark.parametrize("file_format", ["parquet", "orc"])
def test_every_type_reads_back_as_it_was_sent(delivering, tmp_path, file_format):
    dice = random.Random(1)

    def maybe(value):
        return None if dice.random() < 0.2 else value

    def number(bits):
        return dice.choice([dice.randrange(9), dice.getrandbits(bits) - 2 ** (bits - 1)])

    def text():
        return dice.choice(
            ["", "plain", "\\ud842\\udfb7", "\U00020bb7\U0001f600\n" * dice.randrange(99)]
        )

    def some(make):
        return [make() for _ in range(dice.randrange(4))]

    makers = {
        "boolean": lambda: dice.random() < 0.5,
        "tinyint": lambda: number(8),
        "smallint": lambda: number(16),
        "int": lambda: number(32),
        "bigint": lambda: number(64),
        "float": lambda: number(16) / 8,
        "double": dice.random,
        "decimal(28,3)": lambda: Decimal(number(80)).scaleb(-3),
        "string": text,
        "date": lambda: date(1970, 1, 1) + timedelta(number(16)),
        "timestamp": lambda: datetime(1970, 1, 1) + timedelta(milliseconds=number(42)),
        "map<string,int>": lambda: {text(): maybe(number(32)) for _ in range(dice.randrange(3))},
        "array<struct<a:array<string>>>": lambda: some(lambda: maybe({"a": maybe(some(text))})),
    }
    columns = {f"Column{at}": kind for at, kind in enumerate(makers)}
    rows = [
        {name: maybe(makers[kind]()) for name, kind in columns.items()} | {"n": n}
        for n in range(5000)
    ]
    server = delivering(converting(tmp_path / "o", file_format, columns | {"n": "int"}))
    server.write("t", [json.dumps(row, default=str) for row in rows])
    await_delivery(server)
    found = dataset.dataset(tmp_path / "o/data", format=file_format).to_table().sort_by("n")
    assert found.to_pylist(maps_as_pydicts="strict") == rows


@LOCAL
def test_a_buffer_that_ends_inside_a_batch_is_written_again_whole(delivering, tmp_path):
    server, values = delivering(partitions=1), numbered(0, 90_000)
    server.write("t", values, settings={"batch.num.messages": 777})
    # A file where the prefix's folder should be stops the first buffer once its names are saved.
    (tmp_path / "o").mkdir()
    (tmp_path / "o/data").touch()
    delivery = {"name": "d", "topic": "t", "to": str(tmp_path / "o"), "prefix": "data/"}
    server.config["deliveries"] = [delivery | {"buffer": {"seconds": 2, "mib": 4}, "newline": True}]
    server.kill()
    server.start().process.until(lambda: "delivery 'd'" in server.process.stderr, "the error")
    server.kill()
    (tmp_path / "o/data").unlink()
    await_delivery(server.start())
    assert sorted(lines(tmp_path / "o")) == sorted(values)


@LOCAL
def test_content_cannot_steer_an_object_out_of_its_prefix(delivering, tmp_path):
    delivery = {
        "to": str(tmp_path / "deep/o"),
        "buffer": AT_ONCE,
        "prefix": "data/who=!{partitionKeyFromQuery:Who}/",
        "error_prefix": "errors/!{firehose:error-output-type}/",
        "partition_keys": {"Who": ".user.name"},
    }
    server = delivering(delivery)
    names = [
        "plain",
        "..",
        "../../../x",
        "/etc",
        "a\\b",
        "a=b#1",
        "%2F",
        "é\0",
        "!{timestamp:yyyy}",
    ]
    unusable = [{"user": {"name": "x" * 300}}, {"user": {"name": ""}}, {"user": {"name": []}}, {}]
    server.send("t", as_messages([{"user": {"name": name}} for name in names] + unusable))
    await_delivery(server)
    found = dataset.dataset(tmp_path / "deep/o/data", format="json", partitioning="hive")
    assert sorted(found.to_table()["who"].to_pylist()) == sorted(names)
    assert len(failures(tmp_path / "deep/o/errors/processing-failed")) == len(unusable)
    expected = r"o/(data/who=[^/]+/[^/]+|errors/processing-failed/.+)"
    assert all(re.fullmatch(expected, name) for name in files(tmp_path / "deep"))


@LOCAL
def test_a_new_delivery_starts_where_it_is_told(delivering, tmp_path):
    server = delivering()
    server.write("t", numbered(0, 2))
    common = {"topic": "t", "buffer": AT_ONCE, "newline": True}
    server.config["deliveries"] = [
        {"name": "all", "to": str(tmp_path / "all")} | common,
        {"name": "new", "to": str(tmp_path / "new"), "start": "latest"} | common,
    ]
    server.write_config()
    server.process.signal(signal.SIGHUP)
    await_delivery(server, "new")
    server.write("t", numbered(2, 3))
    for name, expected in (("all", numbered(0, 3)), ("new", numbered(2, 3))):
        await_delivery(server, name)
        assert sorted(lines(tmp_path / name)) == expected

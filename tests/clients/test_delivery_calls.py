"""Deliveries that call out: transformations, HTTP endpoints, OpenSearch, Splunk and functions."""

import json
import threading
import time
from base64 import b64decode, b64encode
from collections import Counter

import pytest

from harness.broker import numbered
from harness.deliveries import AT_ONCE, await_delivery, failures, files, lag, lines
from harness.endpoint import Endpoint
from harness.monitoring import get
from harness.waiting import eventually

pytestmark = pytest.mark.only("local", "kinesis")
LOCAL = pytest.mark.only("local")


@pytest.fixture
def sending(delivering, tmp_path):
    def start(endpoint, kind, **send):
        (tmp_path / "token").write_text("s3cret\n")
        send |= {"type": kind, "url": endpoint.url, "token": {"file": str(tmp_path / "token")}}
        return delivering({"to": str(tmp_path / "o"), "buffer": AT_ONCE, "send": send})

    return start


def data_of(records):
    return [b64decode(record["data"]) for record in records]


def test_a_transformation_decides_each_record(delivering, tmp_path):
    outage = [503]

    def transform(request):
        records = request.json()["records"]
        if outage:
            return outage.pop(), {}
        if b"throw" in data_of(records):
            return 200, {"errorMessage": "it threw", "errorType": "ValueError"}
        results = {b"drop": "Dropped", b"fail": "ProcessingFailed"}
        changed = [
            {
                "recordId": record["recordId"],
                "result": results.get(data, "Ok"),
                "data": b64encode(data.upper()).decode(),
                "metadata": {"partitionKeys": {"initial": data[:1].decode()}},
            }
            for record, data in zip(records, data_of(records), strict=True)
            if data != b"forget"
        ]
        return 200, {"records": changed}

    values = [b"apple", b"drop", b"fail", b"throw", b"forget", b"berry"]
    with Endpoint(transform) as function:
        delivery = {"to": str(tmp_path / "o"), "buffer": AT_ONCE, "newline": True}
        prefixes = {"prefix": "data/!{partitionKeyFromLambda:initial}/", "backup_prefix": "raw/"}
        server = delivering(delivery | prefixes | {"transform": function.url})
        server.write("t", values)
        await_delivery(server)
    data = {name[0]: content for name, content in files(tmp_path / "o/data").items()}
    assert data == {"a": b"APPLE\n", "b": b"BERRY\n"}
    assert sorted(lines(tmp_path / "o/raw")) == sorted(values)
    failed = failures(tmp_path / "o/processing-failed")
    assert {value: document["errorCode"] for value, document in failed.items()} == {
        b"fail": "Lambda.ProcessingFailedStatus",
        b"throw": "Lambda.FunctionError",
        b"forget": "Lambda.MissingRecordId",
    }
    assert "it threw" in failed[b"throw"]["errorMessage"]


def test_an_endpoint_that_is_down_causes_lag_and_loses_nothing(sending):
    received, is_up, count = Counter(), threading.Event(), 4000

    def accept(request):
        body = request.json()
        assert request.headers["X-Amz-Firehose-Access-Key"] == "s3cret"
        assert request.headers["X-Amz-Firehose-Request-Id"] == body["requestId"]
        if not is_up.is_set():
            return 503, {"requestId": body["requestId"], "errorMessage": "down"}
        received.update(int(data) for data in data_of(body["records"]))
        return 200, {"requestId": body["requestId"], "timestamp": body["timestamp"]}

    with Endpoint(accept) as endpoint:
        server = sending(endpoint, "http")
        for first in range(0, count, 100):
            values = [(b"%d" % number).ljust(64 << 10) for number in range(first, first + 100)]
            server.write("t", values, settings={"linger.ms": 1})
        assert lag(server) == count
        age = lag(server, metric="shardgate_iterator_age_seconds")
        eventually(lambda: lag(server, metric="shardgate_iterator_age_seconds") > age, "more age")
        assert 'shardgate_delivery_failing{delivery="d"} 1' in get(server.http_address, "/metrics")
        # The backlog has 250 MiB.
        assert server.process.peak_memory_mib < 180
        is_up.set()
        await_delivery(server)
    assert received == Counter(range(count))
    assert "s3cret" not in server.process.stderr


@LOCAL
def test_a_record_that_an_endpoint_rejects_goes_to_the_error_prefix(sending, tmp_path):
    received = []

    def accept(request):
        body = request.json()
        if b"value-5" in data_of(body["records"]):
            return 400, {"errorMessage": "not five"}
        received.extend(data_of(body["records"]))
        return 200, {"requestId": body["requestId"]}

    with Endpoint(accept) as endpoint:
        server = sending(endpoint, "http")
        server.write("t", numbered(0, 9))
        await_delivery(server)
    assert received == numbered(0, 5) + numbered(6, 9)
    [failure] = failures(tmp_path / "o/http-endpoint-failed").values()
    assert (failure["offset"], "not five" in failure["errorMessage"]) == (5, True)


@LOCAL
def test_with_a_retry_limit_what_is_not_taken_goes_to_the_error_prefix(sending, tmp_path):
    with Endpoint(lambda _: (503, {})) as endpoint:
        server = sending(endpoint, "http", retry="0s")
        server.write("t", [b"late"])
        await_delivery(server)
    assert failures(tmp_path / "o")[b"late"]["errorCode"] == "RetriesExhausted"


@LOCAL
def test_opensearch_gets_each_document_under_its_own_id(sending, tmp_path):
    documents, busy = {}, {2}

    def index(action, document):
        if document["n"] in busy:
            busy.clear()
            return {"status": 429}
        if document["n"] == "text":
            return {"status": 400, "error": {"type": "mapper_parsing_exception"}}
        documents[action["index"]["_index"], action["index"]["_id"]] = document["n"]
        return {"status": 201}

    def bulk(request):
        assert request.path == "/_bulk"
        assert request.headers["Authorization"] == "Basic " + b64encode(b"me:s3cret").decode()
        parts = iter(map(json.loads, request.body.splitlines()))
        return 200, {"items": [{"index": index(action, next(parts))} for action in parts]}

    with Endpoint(bulk) as endpoint:
        server = sending(endpoint, "opensearch", user="me", index="logs-!{timestamp:yyyy}")
        server.write("t", [b'{"n":\n1}', b'{"n": 2}', b'{"n": "text"}', b'{}\n{"delete": {}}'])
        await_delivery(server)
    assert sorted(documents.values()) == [1, 2]
    assert {name for name, _ in documents} == {f"logs-{time.gmtime().tm_year}"}
    failed = failures(tmp_path / "o/AmazonOpenSearchService-failed")
    assert sorted(failed) == [b'{"n": "text"}', b'{}\n{"delete": {}}']


@LOCAL
@pytest.mark.parametrize("kind", ["splunk", "splunk_raw"])
def test_splunk_events_count_once_they_are_acknowledged(sending, kind):
    received, is_indexed = [], threading.Event()

    def collect(request):
        assert request.headers["Authorization"] == "Splunk s3cret"
        if request.path == "/services/collector/ack":
            return 200, {"acks": {"7": is_indexed.is_set()}}
        received.extend(request.body.splitlines())
        return 200, {"text": "Success", "code": 0, "ackId": 7}

    values = [b"text", b'{"a": 1}', b'{"event": "own"}']
    with Endpoint(collect) as endpoint:
        server = sending(endpoint, kind)
        server.write("t", values)
        eventually(lambda: received, "the events")
        assert lag(server) == 3
        is_indexed.set()
        await_delivery(server)
    if kind == "splunk":
        assert [json.loads(line)["event"] for line in received] == ["text", {"a": 1}, "own"]
    else:
        assert received == values


def test_a_function_gets_each_key_in_order_through_failures(delivering):
    handled, sizes, shaky = {}, [], {b"13", b"250"}
    # No call ends until several are under way, although there is only one partition.
    together, met = threading.Barrier(4), threading.Event()

    def function(request):
        records = [record["kinesis"] for record in request.json()["Records"]]
        sizes.append(len(records))
        if not met.is_set():
            together.wait(30)
            met.set()
        for record, data in zip(records, data_of(records), strict=True):
            if data in shaky:
                shaky.remove(data)
                return 200, {"batchItemFailures": [{"itemIdentifier": record["sequenceNumber"]}]}
            handled.setdefault(record["partitionKey"], []).append(int(data))
        return 200, None

    with Endpoint(function) as endpoint:
        settings = {"url": endpoint.url, "batch_size": 20, "parallel": 4, "window": "1s"}
        server = delivering({"function": settings}, partitions=1)
        server.send("t", [{"key": f"key-{n % 40}", "value": str(n)} for n in range(400)])
        await_delivery(server)
    assert handled == {f"key-{key}": list(range(key, 400, 40)) for key in range(40)}
    assert max(sizes) == 20


@LOCAL
def test_a_function_is_retried_until_its_record_expires(rehearsal):
    seen = []

    def function(request):
        seen.extend(values := data_of(record["kinesis"] for record in request.json()["Records"]))
        return (500, {}) if b"poison" in values else (200, None)

    with Endpoint(function) as endpoint:
        rehearsal.create_topic("t", config={"retention.ms": 3_600_000})
        rehearsal.config["deliveries"] = [{"name": "d", "topic": "t", "function": endpoint.url}]
        rehearsal.stop()
        rehearsal.start().write("t", [b"poison"])
        eventually(lambda: len(seen) > 1, "a retry")
        rehearsal.advance_clock(7200)
        rehearsal.write("t", [b"fresh"])
        eventually(lambda: b"fresh" in seen, "the next record")
    assert 'outcome="expired"} 1' in get(rehearsal.http_address, "/metrics")

"""AWS's SDKs work against the Kinesis port with only their endpoint changed."""

import hashlib
import time

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import SSLError

from harness.aws import Stream
from harness.sdks import NOT_FOUND, SDKS, SUBSCRIBERS, Sdk, pairs_of, subscribed
from harness.servers import Shardgate, unique

pytestmark = pytest.mark.only("local")

SHARDS = ["shardId-000000000000", "shardId-000000000001"]
EVERY_BYTE = bytes(range(256))


@pytest.fixture
def stream(broker, topic_name):
    return Stream(broker.kinesis, topic_name())


@pytest.fixture
def sdk(broker, processes):
    return lambda name, **options: Sdk(name, processes, broker.kinesis_url, **options)


def now_ms():
    return time.time_ns() // 1_000_000


@pytest.mark.parametrize("name", SDKS)
def test_create_put_list_read(name, sdk, stream):
    client = sdk(name)
    arn = client.create(stream.name, 2)
    assert arn == f"arn:aws:kinesis:us-east-1:000000000000:stream/{stream.name}"
    assert client.shards(stream.name) == SHARDS

    pairs = [("ключ", b"first"), ("empty", b"")]
    pairs += [(f"key-{number}", b"data-%d" % number) for number in range(20)]
    began = now_ms()
    places = client.put(stream.name, pairs[:2]) + client.put_batch(stream.name, pairs[2:])
    ended = now_ms()

    halves = [hashlib.md5(key.encode()).digest()[0] // 128 for key, _ in pairs]
    assert [shard for shard, _ in places] == [SHARDS[half] for half in halves]
    for shard in SHARDS:
        records = client.read(stream.name, shard)
        assert [(record.sequence, record.key, record.data) for record in records] == [
            (sequence, *pair)
            for (where, sequence), pair in zip(places, pairs, strict=True)
            if where == shard
        ]
        numbers = [int(record.sequence) for record in records]
        assert numbers == sorted(set(numbers))
        assert all(began - 1 <= record.arrival_ms <= ended + 1 for record in records)


def test_every_byte_value_passes_between_all_sdks(sdk, stream):
    stream.create()
    sent = []
    for name in SDKS:
        sent.append((name, EVERY_BYTE))
        sdk(name).put(stream.name, sent[-1:])
        if name != "cli":
            sent.append((name, EVERY_BYTE[::-1]))
            sdk(name).put_batch(stream.name, sent[-1:])
    for name in SDKS:
        assert pairs_of(sdk(name).read(stream.name, SHARDS[0])) == sent, name


@pytest.mark.parametrize("name", SDKS)
def test_at_timestamp_between_two_writes(name, sdk, stream):
    stream.create().put("key", b"before")
    # Some SDKs send whole seconds, so the time is one.
    between = int(time.time() + 1.01)
    time.sleep(between + 0.01 - time.time())
    stream.put("key", b"after")
    assert pairs_of(sdk(name).read(stream.name, SHARDS[0], between * 1000)) == [("key", b"after")]


@pytest.mark.parametrize("name", SDKS)
def test_a_missing_stream_raises_the_typed_exception(name, sdk, stream):
    process = sdk(name).start("put", stream.name, stdin="key\t00\n")
    assert process.wait() == NOT_FOUND
    assert stream.name in process.stdout


@pytest.mark.parametrize("name", SDKS)
def test_an_arn_alone_names_a_stream_in_another_region(name, sdk, stream):
    client = sdk(name, region="eu-west-2")
    arn = client.create(stream.name, 1)
    assert arn == f"arn:aws:kinesis:eu-west-2:000000000000:stream/{stream.name}"
    assert client.shards(arn) == SHARDS[:1]
    pairs = [("one", b"alone"), ("two", b"in a batch")]
    client.put(arn, pairs[:1])
    client.put_batch(arn, pairs[1:])
    assert pairs_of(client.read(arn, SHARDS[0])) == pairs

    consumer = client.register(arn, "reader")
    assert consumer.startswith(f"{arn}/consumer/reader:")
    if name in SUBSCRIBERS:
        assert pairs_of(client.subscribe(consumer, SHARDS[0], 2)[0]) == pairs


@pytest.mark.parametrize("name", SUBSCRIBERS)
def test_a_subscription_resumes_from_any_continuation(name, sdk, stream):
    client = sdk(name)
    consumer = client.register(stream.create().summary()["StreamARN"], "reader")
    records, idle = client.subscribe(consumer, SHARDS[0], 0)
    assert records == []

    stream.put("stored", EVERY_BYTE)
    process = client.start("subscribe", consumer, SHARDS[0], 2, idle)
    process.until(lambda: process.stdout, "the stored record")
    stream.put("live", b"pushed")
    records, continuation = subscribed(process)
    assert pairs_of(records) == [("stored", EVERY_BYTE), ("live", b"pushed")]
    assert records == client.read(stream.name, SHARDS[0])

    records, idle = client.subscribe(consumer, SHARDS[0], 0, continuation)
    assert records == []
    stream.put("last", b"once")
    assert pairs_of(client.subscribe(consumer, SHARDS[0], 1, idle)[0]) == [("last", b"once")]


@pytest.fixture
def secure(processes):
    return Shardgate(processes, tls="self_signed").start()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_tls_and_plain_text_share_the_port(secure, host):
    url = f"https://{host}:{secure.kinesis_port}"
    trusting = boto3.client("kinesis", endpoint_url=url, verify=str(secure.certificate))
    Stream(trusting, "orders").create().put("key", EVERY_BYTE)
    assert [record["Data"] for record in Stream(secure.kinesis, "orders").records()] == [EVERY_BYTE]

    once = Config(retries={"total_max_attempts": 1})
    with pytest.raises(SSLError, match="CERTIFICATE_VERIFY_FAILED"):
        boto3.client("kinesis", endpoint_url=url, config=once).list_streams()


def test_the_certificate_outlives_a_restart(secure):
    certificate = secure.certificate.read_bytes()
    secure.kill()
    secure.start()
    assert secure.certificate.read_bytes() == certificate
    client = boto3.client("kinesis", endpoint_url=secure.tls_url, verify=str(secure.certificate))
    assert client.list_streams()["StreamNames"] == []


# The JavaScript client speaks nothing but HTTP/2, and the Go client takes it when offered.
@pytest.mark.parametrize(
    ("name", "trust"), [("javascript", "NODE_EXTRA_CA_CERTS"), ("go", "AWS_CA_BUNDLE")]
)
def test_http2_over_tls(name, trust, secure, processes):
    client = Sdk(name, processes, secure.tls_url, env={trust: str(secure.certificate)})
    arn = client.create(unique("stream"), 1)
    pairs = [("key", EVERY_BYTE)]
    client.put(arn, pairs)
    assert pairs_of(client.read(arn, SHARDS[0])) == pairs
    assert pairs_of(client.subscribe(client.register(arn, "reader"), SHARDS[0], 1)[0]) == pairs

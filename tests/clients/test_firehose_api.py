"""boto3's Firehose client."""

from base64 import b64decode

import boto3
import pytest
from botocore.exceptions import ClientError

from harness.deliveries import await_delivery, files, lines
from harness.endpoint import Endpoint
from harness.servers import Shardgate
from harness.waiting import eventually

pytestmark = pytest.mark.only("local")

ROLE = "arn:aws:iam::000000000000:role/any"
AT_ONCE = {"BufferingHints": {"IntervalInSeconds": 0, "SizeInMBs": 1}}


def bucket(name, **settings):
    return {"RoleARN": ROLE, "BucketARN": f"arn:aws:s3:::{name}"} | AT_ONCE | settings


def client_of(server, **keys):
    return boto3.client("firehose", endpoint_url=server.kinesis_url, **keys)


def create(client, name, destination, kind="ExtendedS3", **more):
    more[f"{kind}DestinationConfiguration"] = destination
    return client.create_delivery_stream(DeliveryStreamName=name, **more)


def http_destination(url):
    endpoint = {"EndpointConfiguration": {"Url": url, "AccessKey": "s3cret"}}
    return endpoint | AT_ONCE | {"S3Configuration": bucket("errors")}


@pytest.fixture
def server(processes, tmp_path):
    return Shardgate(processes, firehose={"folder": str(tmp_path / "buckets")}).start()


def test_a_delivery_stream_takes_direct_puts_through_a_restart(server, tmp_path):
    firehose, named = client_of(server), {"DeliveryStreamName": "d"}
    arn = create(firehose, "d", bucket("lake", Prefix="in/"))["DeliveryStreamARN"]
    with pytest.raises(firehose.exceptions.ResourceInUseException):
        create(firehose, "d", bucket("lake"))
    assert firehose.put_record(**named, Record={"Data": b"one\n"})["RecordId"]
    server.kill()
    server.start()
    batch = [{"Data": b"two\n"}, {"Data": b"three\n"}]
    assert firehose.put_record_batch(**named, Records=batch)["FailedPutCount"] == 0
    await_delivery(server)
    assert sorted(lines(tmp_path / "buckets/lake/in")) == [b"one", b"three", b"two"]

    told = firehose.describe_delivery_stream(**named)["DeliveryStreamDescription"]
    assert (told["DeliveryStreamARN"], told["DeliveryStreamStatus"]) == (arn, "ACTIVE")
    assert told["Destinations"][0]["ExtendedS3DestinationDescription"]["Prefix"] == "in/"
    assert firehose.list_delivery_streams()["DeliveryStreamNames"] == ["d"]
    firehose.delete_delivery_stream(**named)
    assert (firehose.list_delivery_streams()["DeliveryStreamNames"], server.topics()) == ([], {})
    with pytest.raises(firehose.exceptions.ResourceNotFoundException):
        firehose.put_record(**named, Record={"Data": b"late"})


def test_a_delivery_stream_reads_a_stream_and_partitions_by_query(server, tmp_path):
    server.kinesis.create_stream(StreamName="s", ShardCount=2)
    server.kinesis.put_record(StreamName="s", PartitionKey="k", Data=b'{"kind": "sale"}')
    query = [{"ParameterName": "MetadataExtractionQuery", "ParameterValue": "{kind: .kind}"}]
    processors = [
        {"Type": "MetadataExtraction", "Parameters": query},
        {"Type": "AppendDelimiterToRecord"},
    ]
    destination = bucket(
        "lake",
        Prefix="kind=!{partitionKeyFromQuery:kind}/",
        ProcessingConfiguration={"Enabled": True, "Processors": processors},
    )
    source = {
        "RoleARN": ROLE,
        "KinesisStreamARN": "arn:aws:kinesis:us-east-1:000000000000:stream/s",
    }
    kind = {
        "DeliveryStreamType": "KinesisStreamAsSource",
        "KinesisStreamSourceConfiguration": source,
    }
    create(client_of(server), "d", destination, **kind)
    await_delivery(server)
    assert list(files(tmp_path / "buckets/lake/kind=sale").values()) == [b'{"kind": "sale"}\n']


def test_only_what_the_config_allows_is_a_destination(processes, tmp_path):
    received = []

    def accept(request):
        received.extend(b64decode(record["data"]) for record in request.json()["records"])
        return 200, {"requestId": request.json()["requestId"]}

    with Endpoint(accept) as allowed, Endpoint(accept) as other:
        allowance = {"buckets": {"errors": str(tmp_path / "errors")}, "hosts": [allowed.host]}
        firehose = client_of(Shardgate(processes, firehose=allowance).start())
        function = [
            {"ParameterName": "LambdaArn", "ParameterValue": "arn:aws:lambda:r:0:function:f"}
        ]
        processing = {"Enabled": True, "Processors": [{"Type": "Lambda", "Parameters": function}]}
        for destination, kind, cause in [
            (bucket("lake"), "S3", "does not allow bucket"),
            (bucket("../errors"), "S3", "BucketARN"),
            (bucket("errors", Prefix="../"), "S3", "a prefix may not"),
            (bucket("errors", CompressionFormat="ZIP"), "S3", "not supported"),
            (bucket("errors", ProcessingConfiguration=processing), "ExtendedS3", "allow function"),
            (http_destination(other.url), "HttpEndpoint", "does not allow 127.0.0.1"),
        ]:
            with pytest.raises(firehose.exceptions.InvalidArgumentException, match=cause):
                create(firehose, "d", destination, kind)
        create(firehose, "d", http_destination(allowed.url), "HttpEndpoint")
        firehose.put_record(DeliveryStreamName="d", Record={"Data": b"value"})
        eventually(lambda: received == [b"value"], "the record")
    assert "s3cret" not in str(firehose.describe_delivery_stream(DeliveryStreamName="d"))


def test_each_call_needs_its_right(processes, tmp_path):
    password = {"password": {"env": "AWS_SECRET_ACCESS_KEY"}}
    users = [{"name": "test", "admin": {"topics": "firehose.*"}}, {"name": "guest"}]
    server = Shardgate(
        processes,
        users=[user | password for user in users],
        topics=[{"topic": "private"}],
        firehose={"folder": str(tmp_path / "buckets")},
    ).start()
    owner, named = client_of(server), {"DeliveryStreamName": "d"}
    guest = client_of(server, aws_access_key_id="guest", aws_secret_access_key="test")
    create(owner, "d", bucket("lake"))
    arn = "arn:aws:kinesis:us-east-1:000000000000:stream/private"
    private = {
        "DeliveryStreamType": "KinesisStreamAsSource",
        "KinesisStreamSourceConfiguration": {"RoleARN": ROLE, "KinesisStreamARN": arn},
    }
    for call in [
        lambda: create(owner, "copy", bucket("lake"), **private),
        lambda: create(guest, "other", bucket("lake")),
        lambda: guest.describe_delivery_stream(**named),
        lambda: guest.delete_delivery_stream(**named),
        lambda: guest.put_record(**named, Record={"Data": b""}),
        lambda: guest.put_record_batch(**named, Records=[{"Data": b""}]),
    ]:
        with pytest.raises(ClientError, match="AccessDenied"):
            call()
    assert guest.list_delivery_streams()["DeliveryStreamNames"] == []

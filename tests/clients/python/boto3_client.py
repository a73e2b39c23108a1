"""boto3, behind the command line that harness/sdks.py describes."""

import sys
from datetime import UTC, datetime

import boto3


def create(client, stream, count):
    client.create_stream(**stream, ShardCount=int(count))
    client.get_waiter("stream_exists").wait(**stream)
    print(client.describe_stream(**stream)["StreamDescription"]["StreamARN"])


def shards(client, stream):
    for shard in client.list_shards(**stream)["Shards"]:
        print(shard["ShardId"])


def put(client, stream):
    for entry in entries():
        stored = client.put_record(**stream, **entry)
        print(stored["ShardId"], stored["SequenceNumber"], sep="\t")


def put_batch(client, stream):
    for stored in client.put_records(**stream, Records=entries())["Records"]:
        print(stored["ShardId"], stored["SequenceNumber"], sep="\t")


def read(client, stream, shard, millis=None):
    start = {"ShardIteratorType": "TRIM_HORIZON"}
    if millis:
        time = datetime.fromtimestamp(int(millis) / 1000, UTC)
        start = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": time}
    iterator = client.get_shard_iterator(**stream, ShardId=shard, **start)["ShardIterator"]
    arn = stream if "StreamARN" in stream else {}
    while True:
        page = client.get_records(ShardIterator=iterator, **arn)
        show(page["Records"])
        if page["MillisBehindLatest"] == 0:
            return
        iterator = page["NextShardIterator"]


def register(client, stream, name):
    print(client.register_stream_consumer(**stream, ConsumerName=name)["Consumer"]["ConsumerARN"])


def subscribe(client, consumer, shard, count, after=None):
    left = int(count)
    start = {"Type": "TRIM_HORIZON"}
    if after:
        start = {"Type": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": after}
    reply = client.subscribe_to_shard(
        ConsumerARN=consumer["StreamARN"], ShardId=shard, StartingPosition=start
    )
    for member in reply["EventStream"]:
        event = member["SubscribeToShardEvent"]
        show(event["Records"])
        left -= len(event["Records"])
        if left <= 0:
            print(event["ContinuationSequenceNumber"])
            return
    sys.exit("the subscription ended early")


def entries():
    rows = [line.split("\t") for line in sys.stdin.read().splitlines()]
    return [{"PartitionKey": key, "Data": bytes.fromhex(data)} for key, data in rows]


def show(records):
    for record in records:
        millis = round(record["ApproximateArrivalTimestamp"].timestamp() * 1000)
        fields = record["SequenceNumber"], millis, record["PartitionKey"], record["Data"].hex()
        print(*fields, sep="\t", flush=True)


if __name__ == "__main__":
    endpoint, verb, target, *rest = sys.argv[1:]
    client = boto3.client("kinesis", endpoint_url=endpoint)
    stream = {"StreamARN" if target.startswith("arn:") else "StreamName": target}
    verbs = [create, shards, put, put_batch, read, register, subscribe]
    try:
        {run.__name__.replace("_", "-"): run for run in verbs}[verb](client, stream, *rest)
    except client.exceptions.ResourceNotFoundException as error:
        print("not found:", error.response["Error"]["Message"])
        sys.exit(3)

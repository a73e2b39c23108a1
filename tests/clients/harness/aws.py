"""The stand-ins for Kinesis and DynamoDB, and what a native Kinesis client sees in them."""

import base64
import os
import socket
from contextlib import contextmanager
from unittest import mock

import boto3
from aws_kinesis_agg.aggregator import AggRecord
from aws_kinesis_agg.deaggregator import iter_deaggregate_records

from harness.processes import PEER, free_port
from harness.waiting import eventually

REGION = "us-east-1"


@contextmanager
def sealed_environment(empty_folder):
    """Keeps this process and its children away from real accounts and the user's settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in ("SHARDGATE_BIN", "SHARDGATE_TEST_CACHE")
        or not name.startswith(("AWS_", "SHARDGATE_"))
    }
    # Bound but not listening: a call to a service without an endpoint of its own is refused here.
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        sealed = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{dead_end.getsockname()[1]}",
            "AWS_CONFIG_FILE": str(empty_folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(empty_folder / "credentials"),
            "NO_PROXY": "127.0.0.1,localhost",
            "no_proxy": "127.0.0.1,localhost",
        }
        with mock.patch.dict(os.environ, inherited | sealed, clear=True):
            yield


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Emulators:
    def __init__(self, processes):
        kinesis_port, dynamodb_port = free_port(), free_port()
        kinesis = processes.start(
            "kinesis-local", [PEER, "kinesis-local", kinesis_port, free_port()]
        )
        dynamodb = processes.start("dynalite", [PEER, "dynalite", dynamodb_port])
        kinesis.until(lambda: accepts(kinesis_port), "its port to open")
        dynamodb.until(lambda: accepts(dynamodb_port), "its port to open")
        self.kinesis_url = f"http://127.0.0.1:{kinesis_port}"
        self.dynamodb_url = f"http://127.0.0.1:{dynamodb_port}"
        self.kinesis = boto3.client("kinesis", endpoint_url=self.kinesis_url)
        self.dynamodb = boto3.client("dynamodb", endpoint_url=self.dynamodb_url)


class Stream:
    def __init__(self, kinesis, name):
        self.kinesis = kinesis
        self.name = name

    def create(self, shards=1):
        self.kinesis.create_stream(StreamName=self.name, ShardCount=shards)
        return self.settle()

    def settle(self):
        eventually(lambda: self.status() == "ACTIVE", f"stream {self.name} to be active")
        return self

    def summary(self):
        return self.kinesis.describe_stream_summary(StreamName=self.name)[
            "StreamDescriptionSummary"
        ]

    def status(self):
        """None if there is no such stream."""
        try:
            return self.summary()["StreamStatus"]
        except self.kinesis.exceptions.ResourceNotFoundException:
            return None

    def shards(self):
        return self.kinesis.list_shards(StreamName=self.name)["Shards"]

    def open_shards(self):
        """In the order of their hash ranges."""
        found = [s for s in self.shards() if "EndingSequenceNumber" not in s["SequenceNumberRange"]]
        return sorted(found, key=lambda shard: int(shard["HashKeyRange"]["StartingHashKey"]))

    def scale(self, shards):
        self.settle().kinesis.update_shard_count(
            StreamName=self.name, TargetShardCount=shards, ScalingType="UNIFORM_SCALING"
        )
        eventually(lambda: len(self.settle().open_shards()) == shards, f"{shards} open shards")

    def split(self, index):
        """Splits an open shard in its middle."""
        shard = self.settle().open_shards()[index]
        middle = (sum(map(int, shard["HashKeyRange"].values())) + 1) // 2
        self.kinesis.split_shard(
            StreamName=self.name, ShardToSplit=shard["ShardId"], NewStartingHashKey=str(middle)
        )
        self.settle()

    def merge(self, index):
        """Merges an open shard with the next."""
        lower, upper = (shard["ShardId"] for shard in self.settle().open_shards()[index:][:2])
        self.kinesis.merge_shards(
            StreamName=self.name, ShardToMerge=lower, AdjacentShardToMerge=upper
        )
        self.settle()

    def put_all(self, pairs):
        entries = [{"PartitionKey": key, "Data": data} for key, data in pairs]
        if self.kinesis.put_records(StreamName=self.name, Records=entries)["FailedRecordCount"]:
            raise RuntimeError(f"{self.name} refused part of a batch")

    def put(self, key, data):
        self.kinesis.put_record(StreamName=self.name, PartitionKey=key, Data=data)

    def put_aggregate(self, pairs):
        aggregate = AggRecord()
        for key, data in pairs:
            aggregate.add_user_record(key, data)
        key, hash_key, data = aggregate.get_contents()
        routing = {"ExplicitHashKey": hash_key} if hash_key else {}
        self.kinesis.put_record(StreamName=self.name, PartitionKey=key, Data=data, **routing)

    def records(self, shard=0):
        iterator = self.kinesis.get_shard_iterator(
            StreamName=self.name,
            ShardId=self.shards()[shard]["ShardId"],
            ShardIteratorType="TRIM_HORIZON",
        )["ShardIterator"]
        records = []
        # Unlike Kinesis, kinesis-local and shardgate send an empty page only at the tip.
        while iterator and (page := self.kinesis.get_records(ShardIterator=iterator))["Records"]:
            records += page["Records"]
            iterator = page.get("NextShardIterator")
        return records


def unpack(records):
    """The user records that aws-kinesis-agg finds in records from GetRecords."""
    users = [user["kinesis"] for user in iter_deaggregate_records(records, data_format="Boto3")]
    # The library encodes the data of an aggregate's members, and leaves a bare record's alone.
    return [
        user | {"data": base64.b64decode(user["data"])} if user.get("aggregated") else user
        for user in users
    ]

"""The AWS CLI, whose path comes first, behind the command line that harness/sdks.py describes."""

import base64
import json
import subprocess
import sys
from pathlib import Path

cli, endpoint, verb, target, *rest = sys.argv[1:]
stream = ["--stream-arn" if target.startswith("arn:") else "--stream-name", target]


def aws(*arguments):
    command = [cli, "--endpoint-url", endpoint, "kinesis", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if "(ResourceNotFoundException)" in done.stderr:
        print("not found:", done.stderr.strip())
        sys.exit(3)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout or "{}")


def create(count):
    aws("create-stream", *stream, "--shard-count", count)
    aws("wait", "stream-exists", *stream)
    print(aws("describe-stream", *stream)["StreamDescription"]["StreamARN"])


def shards():
    for shard in aws("list-shards", *stream)["Shards"]:
        print(shard["ShardId"])


def put():
    for key, data in entries():
        Path("data").write_bytes(data)
        stored = aws("put-record", *stream, "--partition-key", key, "--data", "fileb://data")
        print(stored["ShardId"], stored["SequenceNumber"], sep="\t")


def put_batch():
    # Inside a list, this version of the CLI takes data only as text.
    records = [{"PartitionKey": key, "Data": data.decode()} for key, data in entries()]
    for stored in aws("put-records", *stream, "--records", json.dumps(records))["Records"]:
        print(stored["ShardId"], stored["SequenceNumber"], sep="\t")


def read(shard, millis=None):
    start = ["AT_TIMESTAMP", "--timestamp", str(int(millis) / 1000)] if millis else ["TRIM_HORIZON"]
    found = aws("get-shard-iterator", *stream, "--shard-id", shard, "--shard-iterator-type", *start)
    iterator = found["ShardIterator"]
    arn = stream if "--stream-arn" in stream else []
    while True:
        page = aws("get-records", f"--shard-iterator={iterator}", *arn)
        for record in page["Records"]:
            arrival = round(record["ApproximateArrivalTimestamp"] * 1000)
            data = base64.b64decode(record["Data"]).hex()
            print(record["SequenceNumber"], arrival, record["PartitionKey"], data, sep="\t")
        if page["MillisBehindLatest"] == 0:
            return
        iterator = page["NextShardIterator"]


def register(name):
    reply = aws("register-stream-consumer", *stream, "--consumer-name", name)
    print(reply["Consumer"]["ConsumerARN"])


def entries():
    rows = [line.split("\t") for line in sys.stdin.read().splitlines()]
    return [(key, bytes.fromhex(data)) for key, data in rows]


verbs = [create, shards, put, put_batch, read, register]
{run.__name__.replace("_", "-"): run for run in verbs}[verb](*rest)

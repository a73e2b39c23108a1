"""A KCL lease table."""

from harness.servers import unique
from harness.waiting import eventually


class Leases:
    def __init__(self, dynamodb):
        self.dynamodb = dynamodb
        self.name = unique("application")

    def exists(self):
        pages = self.dynamodb.get_paginator("list_tables").paginate()
        return any(self.name in page["TableNames"] for page in pages)

    def describe(self):
        return self.dynamodb.describe_table(TableName=self.name)["Table"]

    def seed(self, shards):
        """Leases from the start. KCL cannot add its index on dynalite, and is slow with no rows."""
        index = {
            "IndexName": "LeaseOwnerToLeaseKeyIndex",
            "KeySchema": [
                {"AttributeName": "leaseOwner", "KeyType": "HASH"},
                {"AttributeName": "leaseKey", "KeyType": "RANGE"},
            ],
            "Projection": {"ProjectionType": "KEYS_ONLY"},
        }
        self.dynamodb.create_table(
            TableName=self.name,
            AttributeDefinitions=[
                {"AttributeName": name, "AttributeType": "S"} for name in ("leaseKey", "leaseOwner")
            ],
            KeySchema=[{"AttributeName": "leaseKey", "KeyType": "HASH"}],
            GlobalSecondaryIndexes=[index],
            BillingMode="PAY_PER_REQUEST",
        )
        eventually(lambda: self.describe()["TableStatus"] == "ACTIVE", "the lease table")
        counters = ["checkpointSubSequenceNumber", "leaseCounter", "ownerSwitchesSinceCheckpoint"]
        for shard in shards:
            item = {"leaseKey": {"S": shard["ShardId"]}, "checkpoint": {"S": "TRIM_HORIZON"}}
            item |= {name: {"N": "0"} for name in counters}
            self.dynamodb.put_item(TableName=self.name, Item=item)
        return self

    def save(self, checkpoints):
        """Writes what `checkpoints` reads, as a worker would."""
        for shard, (checkpoint, sub_sequence) in checkpoints.items():
            item = {
                "leaseKey": {"S": shard},
                "checkpoint": {"S": checkpoint},
                "checkpointSubSequenceNumber": {"N": str(sub_sequence)},
                "leaseCounter": {"N": "1"},
                "leaseOwner": {"S": "worker"},
            }
            self.dynamodb.put_item(TableName=self.name, Item=item)

    def drop(self, shard):
        self.dynamodb.delete_item(TableName=self.name, Key={"leaseKey": {"S": shard}})

    def rows(self):
        """The leases by shard. KCL keeps other things in the table too."""
        items = self.dynamodb.scan(TableName=self.name, ConsistentRead=True)["Items"]
        return {
            item["leaseKey"]["S"]: item
            for item in items
            if item.get("entityType", {"S": "LEASE"})["S"] == "LEASE"
        }

    def checkpoints(self):
        return {
            shard: (row["checkpoint"]["S"], int(row["checkpointSubSequenceNumber"]["N"]))
            for shard, row in self.rows().items()
        }

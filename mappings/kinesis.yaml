# Kafka clients on Kinesis. A mapping that gives a size creates its stream if it is missing.
backend:
  type: kinesis
  region: us-east-1
  state: {type: dynamodb, table: shardgate}
topics:
  # KCL and Firehose can read this one. With eight partitions on two shards,
  # the stream can be doubled twice and Kafka clients see no change.
  - {topic: orders, stream: prod-orders, partitions: 8, shards: 2, format: kpl}
  # Only Kafka clients read this one, so its batches stay compressed.
  - {topic: metrics, partitions: 4, format: kafka}
  # A Lambda function reads this one, and expects one bare record at a time.
  - {topic: signups, shards: 1, format: plain}

# A local Kinesis that behaves as AWS does on a bad day.
rehearsal:
  aws_limits: true
  faults: {seed: 1, latency_ms: 20, partial_failure: 0.02, stored_but_failed: 0.01, empty_page: 0.1}
topics:
  # With a format, Kinesis readers see Kafka's records as they would on AWS.
  - {topic: orders, partitions: 4, shards: 2, format: kpl}

# Kafka clients on streams that already exist. shardgate never changes their
# retention and never deletes them.
backend:
  type: kinesis
  region: us-east-1
topics:
  # With no format, Kafka clients can only read.
  - {topic: payments, stream: billing-payments, start: latest}
  # Stream prod-logs.web is topic logs.web, and so on. These can be written too.
  - {topic: "logs.*", stream: "prod-{topic}", format: kpl}

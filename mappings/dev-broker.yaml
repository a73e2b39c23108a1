# A local broker whose topics exist before it reports ready.
# Each is also a Kinesis stream of the same name.
data_dir: ./data
topics:
  - {topic: orders, partitions: 3}
  - {topic: clicks, partitions: 8, config: {retention.ms: 3600000}}

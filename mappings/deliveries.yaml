# A local broker that keeps a lake of its orders, and lets Firehose clients write under ./buckets.
deliveries:
  - name: orders-lake
    topic: orders
    to: ./lake
    buffer: {seconds: 60, mib: 64}
    prefix: "orders/country=!{partitionKeyFromQuery:country}/day=!{timestamp:yyyy-MM-dd}/"
    error_prefix: errors/
    partition_keys: {country: .address.country}
    convert:
      format: parquet
      columns: {id: bigint, placed: timestamp, total: "decimal(12,2)"}
firehose: {folder: ./buckets}
topics:
  - {topic: orders, partitions: 3}

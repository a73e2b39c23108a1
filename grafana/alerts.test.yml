# promtool test rules grafana/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: only a consumer that makes no progress is stalled
    interval: 1m
    input_series:
      - series: shardgate_iterator_age_seconds{consumer="dead", topic="orders", partition="0"}
        values: 0+60x10 0x5
      - series: shardgate_iterator_age_seconds{consumer="dead", topic="orders", partition="1"}
        values: 0 0+60x9 0x5
      - series: shardgate_lag_records{consumer="dead", topic="orders", partition="0"}
        values: 100x10 0x5
      - series: shardgate_iterator_age_seconds{consumer="idle", topic="orders", partition="0"}
        values: 0x15
      - series: shardgate_iterator_age_seconds{consumer="slow", topic="orders", partition="0"}
        values: 600+30x15
      - series: shardgate_iterator_age_seconds{consumer="burst", topic="orders", partition="0"}
        values: 0+60x15
      - series: shardgate_lag_records{consumer="burst", topic="orders", partition="0"}
        values: 9000-100x15
    alert_rule_test:
      - {alertname: ShardgateConsumerStalled, eval_time: 5m}
      - alertname: ShardgateConsumerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {consumer: dead, topic: orders, severity: warning}
            exp_annotations:
              summary: "dead has stopped reading orders: a record has waited 10m 0s."
      - {alertname: ShardgateConsumerStalled, eval_time: 11m}

  - name: a stall is still reported after the gateway restarts
    interval: 1m
    input_series:
      - series: shardgate_iterator_age_seconds{consumer="dead", topic="orders", partition="0"}
        values: 0+60x5 stale _ 480+60x2
    alert_rule_test:
      - alertname: ShardgateConsumerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {consumer: dead, topic: orders, severity: warning}
            exp_annotations:
              summary: "dead has stopped reading orders: a record has waited 10m 0s."

  - name: half of an hour's retention, and none of a topic that is kept for ever
    interval: 1m
    input_series:
      - series: shardgate_iterator_age_seconds{consumer="slow", topic="orders", partition="0"}
        values: 1500+60x10
      - series: shardgate_retention_headroom_seconds{consumer="slow", topic="orders", partition="0"}
        values: 2100-60x10
      - series: shardgate_iterator_age_seconds{consumer="slow", topic="ledger", partition="0"}
        values: 9000000x10
    alert_rule_test:
      - {alertname: ShardgateAgePastHalfOfRetention, eval_time: 5m}
      - alertname: ShardgateAgePastHalfOfRetention
        eval_time: 10m
        exp_alerts:
          - exp_labels: {consumer: slow, topic: orders, severity: warning}
            exp_annotations:
              summary: slow has 25m 0s left before unread records of orders expire.

  - name: a loss shows by its count, or by the headroom where nothing counts
    interval: 1m
    input_series:
      - series: shardgate_expired_unread_records{consumer="dead", topic="orders", partition="0"}
        values: 0 0 40
      - series: shardgate_expired_unread_records{consumer="live", topic="orders", partition="0"}
        values: 0 0 0
      - series: shardgate_retention_headroom_seconds{consumer="kcl", topic="orders", partition="0"}
        values: 120 60 0
    alert_rule_test:
      - {alertname: ShardgateDataLost, eval_time: 1m}
      - alertname: ShardgateDataLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {consumer: dead, topic: orders, severity: critical}
            exp_annotations: {summary: Records of orders expired before dead read them.}
          - exp_labels: {consumer: kcl, topic: orders, severity: critical}
            exp_annotations: {summary: Records of orders expired before kcl read them.}

  - name: a gap is reported for an hour, even if it came before the first scrape
    interval: 1m
    input_series:
      - series: shardgate_shard_offset_jumps_total{stream="orders", shard="at-start"}
        values: 1x140
      - series: shardgate_shard_offset_jumps_total{stream="orders", shard="later"}
        values: 0x69 1x70
      - series: shardgate_shard_offset_jumps_total{stream="orders", shard="whole"}
        values: 0x140
    alert_rule_test:
      - alertname: ShardgateShardDataLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {stream: orders, shard: at-start, severity: critical}
            exp_annotations:
              summary: Records in at-start of orders expired before the gateway read them.
      - alertname: ShardgateShardDataLost
        eval_time: 75m
        exp_alerts:
          - exp_labels: {stream: orders, shard: later, severity: critical}
            exp_annotations:
              summary: Records in later of orders expired before the gateway read them.
      - {alertname: ShardgateShardDataLost, eval_time: 140m}

  - name: a shard is hot by bytes or by records
    interval: 1m
    input_series:
      # 90% of 1 MiB a second.
      - series: shardgate_shard_bytes_total{stream="orders", shard="large"}
        values: 0+56623104x15
      - series: shardgate_shard_records_total{stream="orders", shard="many"}
        values: 0+57000x15
      - series: shardgate_shard_bytes_total{stream="orders", shard="calm"}
        values: 0+44040192x15
      - series: shardgate_shard_records_total{stream="orders", shard="calm"}
        values: 0+42000x15
    alert_rule_test:
      - {alertname: ShardgateHotShard, eval_time: 6m}
      - alertname: ShardgateHotShard
        eval_time: 15m
        exp_alerts:
          - exp_labels: {stream: orders, shard: large, severity: warning}
            exp_annotations: {summary: large of orders is at 90% of its write quota.}
          - exp_labels: {stream: orders, shard: many, severity: warning}
            exp_annotations: {summary: many of orders is at 95% of its write quota.}

  - name: a restart is not an outage
    interval: 1m
    input_series:
      - series: up{job="shardgate", instance="gone"}
        values: 1 0x5
      - series: up{job="shardgate", instance="restarted"}
        values: 1 0 1x4
      - series: shardgate_ready{job="shardgate", instance="unready"}
        values: 1 0x5
    alert_rule_test:
      - {alertname: ShardgateDown, eval_time: 1m}
      - alertname: ShardgateDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: shardgate, instance: gone, severity: critical}
            exp_annotations: {summary: shardgate at gone is down or not ready.}
          - exp_labels: {job: shardgate, instance: unready, severity: critical}
            exp_annotations: {summary: shardgate at unready is down or not ready.}

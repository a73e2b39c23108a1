groups:
  - name: shardgate
    rules:
      # The age of a record that stays the oldest unread one rises by a second each second. So does
      # that of a burst which is being worked off, but then the backlog shrinks.
      - alert: ShardgateConsumerStalled
        expr: |
          max without (partition) (
            shardgate_iterator_age_seconds > 300
            and deriv(shardgate_iterator_age_seconds[5m]) > 0.99
            unless delta(shardgate_lag_records[5m]) < 0
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.consumer }} has stopped reading {{ $labels.topic }}:
            a record has waited {{ $value | humanizeDuration }}.

      # Age and headroom add up to the retention.
      - alert: ShardgateAgePastHalfOfRetention
        expr: |
          min without (partition) (
            shardgate_retention_headroom_seconds < shardgate_iterator_age_seconds
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.consumer }} has {{ $value | humanizeDuration }} left
            before unread records of {{ $labels.topic }} expire.

      # `shardgate monitor` counts no records, so there only the headroom tells.
      - alert: ShardgateDataLost
        expr: |
          count without (partition) (
            shardgate_expired_unread_records > 0 or shardgate_retention_headroom_seconds <= 0
          )
        labels:
          severity: critical
        annotations:
          summary: Records of {{ $labels.topic }} expired before {{ $labels.consumer }} read them.

      # A gateway finds a gap as it starts, so the counter may never have been scraped at 0.
      - alert: ShardgateShardDataLost
        expr: |
          increase(shardgate_shard_offset_jumps_total[1h]) > 0
          or (
            shardgate_shard_offset_jumps_total > 0
            unless shardgate_shard_offset_jumps_total offset 1h
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            Records in {{ $labels.shard }} of {{ $labels.stream }} expired
            before the gateway read them.

      - alert: ShardgateHotShard
        expr: |
          rate(shardgate_shard_bytes_total[5m]) / 2^20 > 0.8
          or rate(shardgate_shard_records_total[5m]) / 1000 > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.shard }} of {{ $labels.stream }} is at
            {{ $value | humanizePercentage }} of its write quota.

      # Without this, the others would fall silent with the server.
      - alert: ShardgateDown
        expr: up{job="shardgate"} == 0 or shardgate_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: shardgate at {{ $labels.instance }} is down or not ready.

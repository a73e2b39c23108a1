apiVersion: 1
providers:
  - name: shardgate
    type: file
    options:
      path: /etc/grafana/dashboards

# docker compose up                  shardgate, Prometheus and Grafana
# docker compose --profile demo up   the same, with consumers that fall behind
name: shardgate

services:
  shardgate:
    build: .
    image: shardgate
    pull_policy: build
    command: [serve, --config, shardgate.yaml]
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:4567:4567
      - 127.0.0.1:9308:9308
    volumes:
      - ./grafana/shardgate.yaml:/var/lib/shardgate/shardgate.yaml:ro
      - shardgate:/var/lib/shardgate/data
    healthcheck:
      # The image has no HTTP client but this one.
      test: [CMD, shardgate, lag]
      interval: 5s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./grafana/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./grafana/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.3.0
    depends_on: [prometheus]
    environment:
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/consumers.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

  demo:
    profiles: [demo]
    image: python:3.13-slim
    depends_on:
      shardgate: {condition: service_healthy}
    init: true
    command:
      - sh
      - -c
      - pip install --quiet confluent-kafka==2.16.2 && exec python /demo.py shardgate:19092
    volumes:
      - ./grafana/demo.py:/demo.py:ro

volumes:
  prometheus:
  shardgate:

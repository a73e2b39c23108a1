# shardgate's configuration in docker-compose.yml.
listen:
  kafka:
    # For the host, through the published port.
    - {address: "0.0.0.0:9092", advertise: "localhost:9092"}
    # For other containers, which are told the address that they reached.
    - 0.0.0.0:19092
  kinesis: 0.0.0.0:4567
  http: 0.0.0.0:9308
# Nobody is authenticated, which is why the ports are published on loopback only.
allow_anonymous: true

# This image has the C compiler that SQLite, zstd and the TLS library need.
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked \
    && install --strip target/release/shardgate /usr/local/bin/shardgate

FROM debian:bookworm-slim
# The roots for TLS to AWS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/shardgate /usr/local/bin/
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/shardgate shardgate \
    && install --directory --owner shardgate --group shardgate /var/lib/shardgate/data
USER 10001:10001
WORKDIR /var/lib/shardgate
EXPOSE 9092 4567 9308
ENTRYPOINT ["shardgate"]
# Flags, since variables would override the listeners of a mounted file.
CMD ["serve", "--allow-anonymous", "--kafka=0.0.0.0:9092", "--kinesis=0.0.0.0:4567", "--http=0.0.0.0:9308"]

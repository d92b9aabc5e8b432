FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin tickwheel

FROM debian:bookworm-slim
# curl serves the health check, and tini reaps what shell jobs leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home tickwheel
COPY --from=build /source/target/release/tickwheel /usr/local/bin/
USER 1000
WORKDIR /home/tickwheel
ENTRYPOINT ["tini", "--", "tickwheel"]

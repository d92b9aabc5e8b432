# docs/deploy.md says how to start this. The three secrets have no default, and go in `.env`.
name: tickwheel

x-nats-url: &nats-url nats://tickwheel:${NATS_PASSWORD:?set NATS_PASSWORD in .env, see docs/deploy.md}@nats:4222

x-scheduler: &scheduler
  build: .
  command: [scheduler]
  environment:
    TICKWHEEL_REDIS: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD in .env, see docs/deploy.md}@redis:6379
    TICKWHEEL_NATS: *nats-url
    TICKWHEEL_TOKEN: ${TICKWHEEL_TOKEN:?set TICKWHEEL_TOKEN in .env, see docs/deploy.md}
    TICKWHEEL_LISTEN: 0.0.0.0:8470
  networks: [store, bus]
  depends_on:
    redis: { condition: service_healthy }
    nats: { condition: service_healthy }
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8470/readyz"]
    interval: 5s
  restart: unless-stopped

services:
  redis:
    image: redis:7.4
    command:
      - redis-server
      - --port
      - "6379"
      - --requirepass
      - ${REDIS_PASSWORD}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --dir
      - /data
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    networks: [store]
    volumes: [redis-data:/data]
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  nats:
    image: nats:2.12-alpine
    command:
      - nats-server
      - --addr=0.0.0.0
      - --port=4222
      - --http_port=8222
      - --jetstream
      - --store_dir=/data
      - --user=tickwheel
      - --pass=${NATS_PASSWORD}
    networks: [bus]
    volumes: [nats-data:/data]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

  scheduler-1:
    <<: *scheduler
    ports: ["127.0.0.1:8470:8470"]

  scheduler-2:
    <<: *scheduler
    ports: ["127.0.0.1:8471:8470"]

  # A worker listens on no port and reconnects by itself, so it has no health check. `tickwheel workers` lists it.
  worker:
    build: .
    command: [worker, --group, default, --allow-shell, --allow-http]
    environment:
      TICKWHEEL_NATS: *nats-url
    networks: [bus]
    # The schedulers stop after the workers, whose last results they record.
    depends_on:
      scheduler-1: { condition: service_healthy }
      scheduler-2: { condition: service_healthy }
    deploy:
      replicas: 2
    stop_grace_period: 5m
    restart: unless-stopped

networks:
  store: { internal: true }
  bus: {}

volumes:
  redis-data:
  nats-data:

# Two masters on PostgreSQL, and a worker. docs/operations.md has the steps.
name: finback

x-master: &master
  image: finback
  command: [master, --listen, "0.0.0.0:7470", --http, "0.0.0.0:7471"]
  restart: unless-stopped
  networks: [database, workers]
  depends_on: [postgres]

x-database: &database
  FINBACK_DB: postgres://finback@postgres/finback
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    networks: [database]
    environment: {POSTGRES_USER: finback, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD}"}
    volumes: ["postgres:/var/lib/postgresql/data"]

  master1:
    <<: *master
    build: {context: .., dockerfile: packaging/Dockerfile}
    environment: {<<: *database, FINBACK_ADVERTISE: master1, FINBACK_URL: "https://localhost:7471"}
    ports: ["127.0.0.1:7471:7471"]
    volumes: ["master1:/data", "identity:/data/identity"]

  master2:
    <<: *master
    depends_on: [master1]
    environment: {<<: *database, FINBACK_ADVERTISE: master2, FINBACK_URL: "https://localhost:7472"}
    ports: ["127.0.0.1:7472:7471"]
    volumes: ["master2:/data", "identity:/data/identity"]

  worker:
    image: finback
    command: [worker, --name, worker]
    restart: unless-stopped
    networks: [workers]
    environment: {FINBACK_JOIN_TOKEN: "${FINBACK_JOIN_TOKEN:-}"}
    volumes: ["worker:/data"]
    # A stop lets running tasks finish.
    stop_grace_period: 10m

networks: {database: {internal: true}, workers: {}}
volumes: {postgres: {}, identity: {}, master1: {}, master2: {}, worker: {}}

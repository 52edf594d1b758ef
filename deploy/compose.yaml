# A pipeline into Postgres, for trying Orderly on one machine. It publishes no port.
name: orderly

x-orderly: &orderly
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    ORDERLY_BROKERS: kafka:9092
  depends_on:
    topic: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
  # Longer than --drain-timeout and a last commit.
  stop_grace_period: 45s

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 10s
      retries: 12

  topic:
    image: apache/kafka:4.1.0
    command: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic order-events --partitions 24
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, shop]
      interval: 2s
      retries: 30

  rekey:
    <<: *orderly
    command: [rekey, --source=order-events, --start=oldest]
    volumes: [rekey:/state]
    restart: on-failure

  apply:
    <<: *orderly
    command: [apply, "--sink=postgres://shop@postgres/shop"]
    environment:
      ORDERLY_BROKERS: kafka:9092
      ORDERLY_SINK_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: [apply:/state]
    restart: on-failure

  load:
    <<: *orderly
    profiles: [tools]
    command: [orderly, load, --topic=order-events, --events=100000]

  audit:
    <<: *orderly
    profiles: [tools]
    command: [orderly, audit, --source=order-events, "--sink=postgres://shop@postgres/shop"]
    environment:
      ORDERLY_BROKERS: kafka:9092
      ORDERLY_SINK_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}

volumes:
  kafka:
  postgres:
  rekey:
  apply:

# The API, two workers and PostgreSQL:
#   POSTGRES_PASSWORD=... SMC_API_KEY=... docker compose up --build
# The password becomes part of a URL, so keep it to letters and digits.

x-smc: &smc
  build: .
  restart: unless-stopped
  stop_grace_period: 30s # longer than SMC_DRAIN_SECONDS
  depends_on:
    database:
      condition: service_healthy

x-database-url: &database-url postgresql://smc:${POSTGRES_PASSWORD:?choose a password}@database/smc

services:
  api:
    <<: *smc
    ports:
      - "8000:8000"
    environment:
      SMC_DATABASE_URL: *database-url
      SMC_API_KEY: ${SMC_API_KEY:-} # if it is empty, the log shows a generated one
      SMC_RUN_JOBS: "false"

  worker:
    <<: *smc
    command: worker
    environment:
      SMC_DATABASE_URL: *database-url
    healthcheck:
      disable: true # a worker listens on no port; the API's /metrics counts the live ones
    deploy:
      replicas: 2

  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: smc
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "smc"]
      interval: 2s
      retries: 30

volumes:
  database:

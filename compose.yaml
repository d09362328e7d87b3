# Wardkey on PostgreSQL. docs/install.md has the steps.
name: wardkey

services:
  wardkey:
    build: .
    command:
      - serve
      - --config=/etc/wardkey/wardkey.toml
      - --data=/var/lib/wardkey
      - --listen=0.0.0.0:7341
      - --public-url=${WARDKEY_PUBLIC_URL:-http://localhost:7341}
    environment:
      # Off loopback, Wardkey asks for TLS unless told not to. This network has only these two containers.
      WARDKEY_DATABASE: postgres://wardkey@postgres/wardkey?sslmode=disable
      PGPASSWORD: ${POSTGRES_PASSWORD:?put a password in .env}
    ports:
      - 127.0.0.1:7341:7341
    volumes:
      - data:/var/lib/wardkey
      # The folder, because a mounted file would miss the saves of an editor that replaces it.
      - type: bind
        source: ./config
        target: /etc/wardkey
        read_only: true
        bind:
          create_host_path: false
    networks: [default, database]
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than the 25 seconds that Wardkey gives to requests in progress.
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:15-bookworm
    user: postgres
    environment:
      POSTGRES_USER: wardkey
      POSTGRES_DB: wardkey
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a password in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # Over TCP, because the server that sets a new database up answers on the socket, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=wardkey, --dbname=wardkey]
      interval: 5s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped

networks:
  database:
    internal: true

volumes:
  data:
  postgres:

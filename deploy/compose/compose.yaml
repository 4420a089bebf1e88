# Copy .env.example to .env, then: docker compose up --detach --build
# See docs/deployment.md.
name: pullwright

x-app: &app
  image: localhost/pullwright
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  volumes: ["data:/data"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  logging: &logging
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-settings: &settings
  env_file: .env
  environment:
    PULLWRIGHT_PUBLIC_URL: https://${DOMAIN:?Set DOMAIN in .env}
    PULLWRIGHT_REDIS_URL: ${PULLWRIGHT_REDIS_URL:-unix:///data/redis/redis.sock}

services:
  # It has no network and so needs no password: its socket is in the volume.
  redis:
    <<: *app
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      args: [BASE, PACKAGES, EXTRAS]
    network_mode: none
    command:
      - redis-server
      - --port 0
      - --unixsocket /data/redis/redis.sock
      - --unixsocketperm 600
      - --dir /data/redis
      - --appendonly yes
      - --appendfsync always
      - --maxmemory-policy noeviction
      - --save ""
    healthcheck:
      test: [CMD, redis-cli, -e, -s, /data/redis/redis.sock, ping]
      interval: 5s
      start_period: 5m

  receiver:
    <<: [*app, *settings]
    command: [pullwright, serve, --host, 0.0.0.0, --no-worker]
    # The setup page and the dashboard, for this machine and SSH tunnels alone.
    ports: ["127.0.0.1:${LOCAL_PORT:-8080}:8080"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python3, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
      interval: 10s
      start_period: 2m

  worker:
    <<: [*app, *settings]
    command: [pullwright, worker]
    deploy:
      replicas: ${WORKERS:-1}
    # What bubblewrap needs to make a sandbox. No capability, privileged mode or engine socket is among it.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined # to create namespaces
      - apparmor=unconfined # to mount in them
      - systempaths=unconfined # to mount a /proc of its own
    depends_on:
      receiver: {condition: service_healthy}

  caddy:
    image: caddy:2
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true"]
    logging: *logging
    ports: ["80:80", "443:443"]
    environment:
      DOMAIN: ${DOMAIN}
      EXPOSE: ${EXPOSE:-}
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    tmpfs: [/config]

volumes:
  data:
  certificates:

# The demo, with Prometheus and Grafana. Every port is published to this machine alone.
#   docker compose -f deploy/compose/compose.yaml up
services:
  tollbridge:
    build: ../..
    image: tollbridge
    pull_policy: build  # or Compose would first look for this name in a public registry
    command: [demo, --listen, "0.0.0.0:8080"]
    environment:
      - TOLLBRIDGE_ADMIN_TOKEN  # if it is not set, the demo makes one and prints it
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9560:9560"]
    read_only: true
    tmpfs: [/tmp]  # for the demo's captures
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards:/dashboards:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone may look, and nobody can log in, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/tollbridge.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/tollbridge.yml:ro
      - ../../dashboards:/dashboards:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

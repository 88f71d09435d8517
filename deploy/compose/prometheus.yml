global:
  scrape_interval: 5s
  evaluation_interval: 15s

# From here, or from /etc/prometheus to where compose.yaml mounts the folder.
rule_files: [../../dashboards/alerts.yml]

scrape_configs:
  - job_name: tollbridge
    static_configs:
      - targets: ["tollbridge:9560"]

# A proxy whose binary is replaced while people play. See docs/guides/upgrade.md.
#   tollbridge run config/upgrade.yaml
#   tollbridge upgrade

# This is the one key that an upgrade cannot change.
workers: 2
routes:
  game:
    listen: [udp://127.0.0.1:27961, ws://127.0.0.1:8348]
    upstream: udp://127.0.0.1:27960

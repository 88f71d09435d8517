# Keeps a line for each session, and finds closed sessions after a restart. See docs/guides/access-log.md.
#   tollbridge run config/access-log.yaml
access_log: logs/sessions.jsonl
routes:
  game:
    listen: [udp://127.0.0.1:27961, ws://127.0.0.1:8348]
    upstream: udp://127.0.0.1:27960
    # With a decoder, the proxy can measure a UDP player's loss.
    decoder: quake3

# Two OpenArena servers behind one port. One that stops answering gets no new players.
#   tollbridge run config/health.yaml
routes:
  arena:
    listen: udp://127.0.0.1:27960
    upstream: [udp://127.0.0.1:27961, udp://127.0.0.1:27962]
    fallback: udp://127.0.0.1:27980
    health: {probe: quake3, every: 2s, timeout: 1s}

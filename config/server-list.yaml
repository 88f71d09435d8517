# Clients choose among several servers, and can reach nothing else.
#   tollbridge run config/server-list.yaml
routes:
  # ws://127.0.0.1:8348/udp/127.0.0.1/7777, or /tcp/127.0.0.1/28900 for the master server
  by-path:
    listen: ws://127.0.0.1:8348
    upstream: path
    allow:
      - udp://127.0.0.1:7777-7778
      - tcp://127.0.0.1:28900

  # Every message starts with its server's IPv4 address and port.
  by-prefix:
    listen: ws://127.0.0.1:8348/prefixed
    upstream: prefix
    allow: [udp://127.0.0.1:7777-7778]
    limits: {destinations: 2}

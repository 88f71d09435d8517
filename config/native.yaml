# Native clients, with limits, in front of servers that have none.
#   tollbridge run config/native.yaml
routes:
  # Six servers. Port 27015 leads to 37015, 27016 to 37016, and so on.
  matches:
    listen: udp://127.0.0.1:27015-27020
    upstream: udp://127.0.0.1:37015-37020
    limits:
      sessions: 600
      sessions_per_ip: 8
      packets_per_second: 150
      packet_size: 1400

  # Two equal servers. A new session takes the less loaded one that is up.
  lobby:
    listen: tcp://127.0.0.1:27000
    upstream: [tcp://127.0.0.1:37000, tcp://127.0.0.1:37001]
    framing: u32le

# Carries a native UDP game over a WebSocket, for networks that pass only HTTP.
# In real use `near` runs beside the player and `far` beside the server.
#   tollbridge run config/tunnel.yaml
routes:
  near:
    listen: udp://127.0.0.1:27961
    upstream: ws://127.0.0.1:8348/game
  far:
    listen: ws://127.0.0.1:8348/game
    upstream: udp://127.0.0.1:27960

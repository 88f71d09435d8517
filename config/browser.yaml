# A browser build of a game reaches one native UDP server.
#   tollbridge run config/browser.yaml
routes:
  game:
    listen: ws://127.0.0.1:8348     # 0.0.0.0 to let the world in; then set `origins` to your site
    upstream: udp://${GAME:-127.0.0.1:27960}
    scripts:
      - file: quake3.lua
        with: {max_size: 1400}

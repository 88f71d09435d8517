# A LAN party: each link is a room, in which any page can host a game. `play lan` starts it.
routes:
  party:
    listen:
      - ws://${ADDRESS:-127.0.0.1}:8348
      - wt://${ADDRESS:-127.0.0.1}:8348
      - rtc://${ADDRESS:-127.0.0.1}:4434
    upstream: lan
    lan:
      members: ${MEMBERS:-8}
      servers: [udp://127.0.0.1:27960]    # the native server, which every room's search finds
    decoder: quake3
    scripts:
      - ../../config/quake3.lua           # refuses rcon, unknown commands and oversized packets
      - search.lua                        # makes the game's search wait for distant hosts
    capture: {dir: .cache/captures, mode: "${CAPTURE:-triggered}"}
    web: .cache/site

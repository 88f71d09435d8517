# Browsers and native clients reach one OpenArena server. `play` starts both it and the proxy.
routes:
  openarena:
    listen:
      - ws://${ADDRESS:-127.0.0.1}:8348
      - wt://${ADDRESS:-127.0.0.1}:8348
      - rtc://${ADDRESS:-127.0.0.1}:4434
      - udp://${ADDRESS:-127.0.0.1}:27961
    upstream: udp://127.0.0.1:27960
    decoder: quake3
    scripts:
      - ../../config/quake3.lua     # refuses rcon, unknown commands and oversized packets
      - filter.lua
    web: .cache/site

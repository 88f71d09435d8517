# Players connect to port 30000. The Minetest server listens on 127.0.0.1:30001.
store: file://state
lists:
  banned: banned.txt
  staff: staff.txt
  vips: vips.txt
routes:
  minetest:
    listen: udp://0.0.0.0:30000
    upstream: udp://127.0.0.1:30001
    decoder: minetest.lua
    limits: {idle: 30s}             # as long as the server waits for a silent player
    scripts:
      - file: login.lua
        messages: [set_peer_id, auth_accept, init, init2, chat, ping, command]
      - file: banned_names.lua
        messages: [init]
      - file: builtin:maintenance
        with: {list: staff}
        messages: [init]            # the client has given its name
      - file: builtin:reserved_slots
        with: {slots: 10, list: vips}
        messages: [init2]           # the server has accepted its password
      - file: chat_flood.lua
        messages: [chat]
      - file: builtin:strikes
        with: {kick_at: 3, ban_at: 5}
      - file: adapter.lua
        messages: [set_peer_id]

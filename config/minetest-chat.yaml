# Masks words in Minetest's chat, with a schema as the decoder. The server listens on port 30001.
#   tollbridge run config/minetest-chat.yaml
routes:
  minetest:
    listen: udp://0.0.0.0:30000
    upstream: udp://127.0.0.1:30001
    decoder: schemas/minetest.yaml
    scripts:
      - file: minetest_chat.lua
        messages: [Chat]
        with: {words: [darn, heck]}

# Masks words in OpenTTD's chat, with a schema as the decoder. The server listens on port 3980.
#   tollbridge run config/openttd-chat.yaml
routes:
  openttd:
    listen: tcp://0.0.0.0:3979
    upstream: tcp://127.0.0.1:3980
    framing: {length: u16le, adjust: -2}
    decoder: schemas/openttd.yaml
    scripts:
      - file: openttd_chat.lua
        messages: [Chat]
        with: {words: [darn, heck]}

# Two Minecraft servers on one port, chosen by the name that the player typed.
#   tollbridge run config/minecraft.yaml
routes:
  minecraft:
    listen: tcp://127.0.0.1:25565
    upstream: script
    allow: [tcp://127.0.0.1:25566-25567]
    decoder: minecraft
    scripts:
      - file: builtin:minecraft_router
        with:
          servers:
            survival.example.org: tcp://127.0.0.1:25566
            creative.example.org: tcp://127.0.0.1:25567

  # Only a route that lists its servers can probe them. No player uses this one.
  status:
    listen: tcp://127.0.0.1:0
    upstream: [tcp://127.0.0.1:25566, tcp://127.0.0.1:25567]
    health: {probe: minecraft}

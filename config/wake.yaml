# An OpenArena server that runs only while somebody plays.
#   webhook -ip 127.0.0.1 -port 9000 -hooks config/wake-hooks.json
#   tollbridge run config/wake.yaml
http: {allow: [http://127.0.0.1:9000]}
routes:
  arena:
    listen: udp://127.0.0.1:27961
    upstream: udp://127.0.0.1:27960
    decoder: quake3
    health: {probe: quake3, every: 2s, timeout: 1s}
    scripts:
      - file: builtin:wake
        with:
          start: http://127.0.0.1:9000/hooks/start
          stop: http://127.0.0.1:9000/hooks/stop
          idle: 600

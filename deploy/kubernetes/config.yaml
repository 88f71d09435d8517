# Together these must be less than the pod's terminationGracePeriodSeconds.
drain_delay: 15s  # for load balancers to stop sending new players
drain: 90s        # for those who are on to finish

routes:
  game:
    listen: [ws://0.0.0.0:8348, udp://0.0.0.0:7777]
    upstream: udp://${GAME_HOST:-game}:7777
    scripts:
      - file: builtin:rate_limit
        with: {packets_per_second: 200}

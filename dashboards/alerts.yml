# Alert rules for Prometheus. See docs/guides/monitoring.md. Each has a case in alerts_test.yml.
groups:
  - name: tollbridge
    rules:
      - alert: TollbridgeDown
        expr: up{job="tollbridge"} == 0 or absent(up{job="tollbridge"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "Every proxy" }} is out of reach of Prometheus'
          description: >-
            Run `tollbridge healthcheck` beside the proxy, and read the end of its log. If it is well, check that `admin.listen`
            can be reached from Prometheus, and that the scrape job is named tollbridge.

      - alert: TollbridgeRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) tollbridge_build_info
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in half an hour'
          description: >-
            Each restart ends its sessions. Ask its supervisor why it stopped: look for a memory limit or a failing probe.

      - alert: TollbridgeReloadFailed
        expr: tollbridge_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} could not reload, and runs its earlier config'
          description: >-
            The log's "not reloaded" line has the cause. Fix it before the next restart, which would fail the same way.

      - alert: TollbridgeTokenFileErrors
        expr: tollbridge_token_file_errors > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.route }} on {{ $labels.instance }} leaves out {{ $value }} lines or files of tokens'
          description: >-
            The other tokens work. The log and `tollbridge check` give the file and the line. Fix the program that writes it.

      - alert: TollbridgeListErrors
        expr: tollbridge_list_errors > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The list {{ $labels.list }} on {{ $labels.instance }} has bad lines, or cannot be read'
          description: >-
            Its other entries apply, or its last good ones. The log and `tollbridge check` give the cause.

      - alert: TollbridgeCertificateExpiring
        expr: tollbridge_certificate_expiry_timestamp_seconds - time() < 7 * 86400 > 0
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ or $labels.route "the rendezvous" }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}'
          description: >-
            Renew it, and the proxy reloads its files by itself. If it has been renewed, look in the log for "not reloaded", and
            at the dates of the rest of its chain.

      - alert: TollbridgeCertificateExpired
        expr: tollbridge_certificate_expiry_timestamp_seconds <= time()
        labels: {severity: critical}
        annotations:
          summary: 'The certificate of {{ or $labels.route "the rendezvous" }} on {{ $labels.instance }} has expired'
          description: >-
            Live sessions go on, but new clients refuse it. Renew it, and the proxy reloads its files by itself.

      - alert: TollbridgeCertificateOrderFailing
        expr: tollbridge_acme_last_order_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot obtain a certificate for {{ $labels.domains }}'
          description: >-
            Any certificate that it has serves on until it expires. Look in the log for "cannot obtain a certificate".

      - alert: TollbridgePanicked
        expr: increase(tollbridge_panics_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has hit a bug in its own code'
          description: >-
            Each panic costs one session. The log's "own code failed" line has the place, which is what a bug report needs.

      - alert: TollbridgeUpstreamFailing
        expr: sum without (reason) (increase(tollbridge_upstream_errors_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} keeps failing to reach a server of {{ $labels.route }}'
          description: >-
            The log's "upstream failed" lines name the server and the cause. Start it, or take it out of `upstream`.

      - alert: TollbridgeServerDown
        # Every script has a series of errors from the start, which tells the routes whose servers sleep on purpose.
        expr: |
          tollbridge_server_up == 0
            unless tollbridge_server_drained == 1
            unless on (job, instance, route) tollbridge_script_errors_total{script="builtin:wake"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.server }} of {{ $labels.route }} does not answer the probes of {{ $labels.instance }}'
          description: >-
            It gets no new sessions. `tollbridge servers` and the inspector say why its probes fail. Restart it, or drain it
            if it is meant to be off.

      - alert: TollbridgeNoServerUp
        expr: |
          max without (server) (tollbridge_server_up * (1 - tollbridge_server_drained)) == 0
            unless on (job, instance, route) tollbridge_script_errors_total{script="builtin:wake"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Every server of {{ $labels.route }} on {{ $labels.instance }} is down or drained'
          description: >-
            New players cannot get in. `tollbridge servers` and the inspector say why. Start a server, or put a drained one
            back. If the servers are running, check the route's `health`.

      - alert: TollbridgeServerListFailed
        expr: tollbridge_server_list_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot read the list of servers of {{ $labels.route }}'
          description: >-
            The log has the cause. If it is a file, the route keeps its last good list, but a restart would not. If it is an
            SRV name with no record, the route has only its fallback.

      - alert: TollbridgeSessionsNearCap
        expr: tollbridge_sessions_active / tollbridge_sessions_max > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.route }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full'
          description: >-
            Add a proxy, or raise `limits.sessions` or `ulimit -n`, whichever sets the cap. If the sessions are not
            players, `tollbridge sessions` shows where they come from.

      - alert: TollbridgeFull
        expr: increase(tollbridge_sessions_refused_total{reason=~"session_limit|table_full"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.route }} on {{ $labels.instance }} turns clients away as {{ $labels.reason }}'
          description: >-
            For session_limit, add a proxy, or raise `limits.sessions` or `ulimit -n`. For table_full, look in the log for a flood from many
            addresses, and filter it ahead of the proxy.

      - alert: TollbridgeDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) tollbridge_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors'
          description: >-
            Raise the hard limit on open files (`LimitNOFILE`, `--ulimit nofile`) and restart, or add a proxy.

      - alert: TollbridgeCpuHigh
        expr: rate(process_cpu_seconds_total[5m]) / tollbridge_workers > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The workers of {{ $labels.instance }} are {{ $value | humanizePercentage }} busy'
          description: >-
            Packets will soon queue. Look for a slow script under "Script time" on the security dashboard. Otherwise add
            cores and `workers`, or a proxy.

      - alert: TollbridgeScriptErrors
        expr: increase(tollbridge_script_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.script }} fails on {{ $labels.route }} of {{ $labels.instance }}'
          description: >-
            The log and the inspector have the line and the error. Fix the script; saving it reloads it.

      - alert: TollbridgeDropsHigh
        # More than one in twenty, and more than one a second.
        expr: |
          sum without (from, reason) (rate(tollbridge_dropped_packets_total{reason!~"port_message|session_closed|impaired"}[5m])) > 1
            > sum without (from) (rate(tollbridge_packets_total[5m])) / 19
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.route }} on {{ $labels.instance }} drops over 5% of its packets'
          description: >-
            "Packets dropped" on the security dashboard has the reason, and the log the clients. Ban a few that flood. If
            it is everyone, a limit, script or schema no longer fits the game.

      - alert: TollbridgeLossHigh
        # More than one in twenty, and more than one a second.
        expr: |
          rate(tollbridge_link_lost_packets_total[5m]) > 1
            > ignoring (from) label_replace(rate(tollbridge_packets_total[5m]), "side", "$1", "from", "(.*)") / 19
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The {{ $labels.side }} links of {{ $labels.route }} on {{ $labels.instance }} lose over 5% of packets'
          description: >-
            `tollbridge sessions` shows whether it is a few players or all. If all, check the host's network, and
            `nstat UdpRcvbufErrors` for socket buffers that overflow.

      - alert: TollbridgePingHigh
        # Each active session gives a sample a second, so this takes about five of them.
        expr: |
          histogram_quantile(0.5, rate(tollbridge_link_rtt_seconds_bucket[5m])) > 0.15
            and rate(tollbridge_link_rtt_seconds_count[5m]) > 4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The median {{ $labels.side }} ping of {{ $labels.route }} on {{ $labels.instance }} is {{ $value | humanizeDuration }}'
          description: >-
            On the server side, check the game server's load and the path to it. On the client side, check the host's
            uplink, and whether players are sent to a distant region.

      - alert: TollbridgeCaptureLosing
        expr: increase(tollbridge_capture_lost_packets_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The capture of {{ $labels.route }} on {{ $labels.instance }} loses packets to {{ $labels.reason }}'
          description: >-
            Players are not affected. For write_error, free the disk or lower `capture.max_size`. For slow_disk, use a
            faster one or `mode: triggered`.

      - alert: TollbridgeAccessLogLosing
        expr: increase(tollbridge_access_log_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The access log of {{ $labels.instance }} is missing sessions'
          description: >-
            Players are not affected. If the log says "cannot write the access log", free the disk or mend the path.
            Otherwise the disk is too slow, or there is a flood of short sessions.

      - alert: TollbridgeStoreDown
        expr: tollbridge_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot save its store to the disk or to Redis'
          description: >-
            Play goes on, but a restart would lose new bans. Without Redis they do not spread, and single-use tickets are
            refused. The log has the cause. Free the disk or bring Redis back, and the proxy catches up by itself.

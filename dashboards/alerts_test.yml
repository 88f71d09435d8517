# For `promtool test rules`. In each case the proxy `bad` has the trouble, and `good` comes near it and must stay quiet.
# The cases ask for ALERTS, so that they need not repeat the annotations.
rule_files: [alerts.yml]
tests:
  - name: a proxy stops answering, and another misses one scrape
    interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="tollbridge"}', values: 1 1 0x4 1x3}
      - {series: 'up{instance="good", job="tollbridge"}', values: 1 1 1 1 0 1x5}
      - {series: 'up{instance="other", job="node"}', values: 0x10}
    promql_expr_test:
      - {eval_time: 3m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDown", alertstate="firing"})', exp_samples: []}
      - eval_time: 4m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDown", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", job="tollbridge", severity="critical"}', value: 1}]
      - {eval_time: 8m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDown", alertstate="firing"})', exp_samples: []}

  - name: the job loses its last target
    interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="tollbridge"}', values: 1 1 stale}
    promql_expr_test:
      - {eval_time: 3m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDown", alertstate="firing"})', exp_samples: []}
      - eval_time: 4m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDown", alertstate="firing"})'
        exp_samples: [{labels: '{job="tollbridge", severity="critical"}', value: 1}]

  - name: a proxy restarts three times, and another twice
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="bad"}', values: 1 2 3 4x40}
      - {series: 'process_start_time_seconds{instance="good"}', values: 1 2 3x40}
      - {series: 'tollbridge_build_info{instance="bad"}', values: 1x40}
      - {series: 'tollbridge_build_info{instance="good"}', values: 1x40}
      - {series: 'process_start_time_seconds{instance="other"}', values: 1+1x40}
    promql_expr_test:
      - {eval_time: 2m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeRestarting", alertstate="firing"})', exp_samples: []}
      - eval_time: 3m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeRestarting", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="critical"}', value: 1}]
      - {eval_time: 35m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeRestarting", alertstate="firing"})', exp_samples: []}

  - name: a wrong config stays, and another is soon fixed
    interval: 1m
    input_series:
      - {series: 'tollbridge_last_reload_failed{instance="bad"}', values: 0 1x8 0}
      - {series: 'tollbridge_last_reload_failed{instance="good"}', values: 0 1 1 0x8}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeReloadFailed", alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeReloadFailed", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="warning"}', value: 1}]
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeReloadFailed", alertstate="firing"})', exp_samples: []}

  - name: a proxy panics once, and another did so long ago
    interval: 1m
    input_series:
      - {series: 'tollbridge_panics_total{instance="bad"}', values: 0 0 1x15}
      - {series: 'tollbridge_panics_total{instance="good"}', values: 1x17}
    promql_expr_test:
      - eval_time: 3m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgePanicked", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="warning"}', value: 1}]
      - {eval_time: 14m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgePanicked", alertstate="firing"})', exp_samples: []}

  - name: a server stays down, and another restarts
    interval: 1m
    input_series:
      - {series: 'tollbridge_upstream_errors_total{instance="bad", route="game", reason="upstream_refused"}', values: 0+1x10 10x5}
      - {series: 'tollbridge_upstream_errors_total{instance="good", route="game", reason="upstream_refused"}', values: 0 50 90x13}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeUpstreamFailing", alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeUpstreamFailing", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="critical"}', value: 1}]
      - {eval_time: 14m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeUpstreamFailing", alertstate="firing"})', exp_samples: []}

  - name: a route fills up
    interval: 1m
    input_series:
      - {series: 'tollbridge_sessions_active{instance="bad", route="game"}', values: 95x10}
      - {series: 'tollbridge_sessions_active{instance="good", route="game"}', values: 85x10}
      - {series: 'tollbridge_sessions_max{instance="bad", route="game"}', values: 100x10}
      - {series: 'tollbridge_sessions_max{instance="good", route="game"}', values: 100x10}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeSessionsNearCap", alertstate="firing"})', exp_samples: []}
      - eval_time: 5m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeSessionsNearCap", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="warning"}', value: 1}]

  - name: one client finds no room
    interval: 1m
    input_series:
      - {series: 'tollbridge_sessions_refused_total{instance="bad", route="game", reason="session_limit"}', values: 0 0 1x10}
      - {series: 'tollbridge_sessions_refused_total{instance="good", route="game", reason="session_limit"}', values: 0x12}
      - {series: 'tollbridge_sessions_refused_total{instance="good", route="game", reason="banned"}', values: 0+9x12}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeFull", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeFull", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", reason="session_limit", severity="critical"}', value: 1}]
      - {eval_time: 9m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeFull", alertstate="firing"})', exp_samples: []}

  - name: a script's first error after a start, with the 0 that the proxy gives a scraper and without it
    interval: 1m
    input_series:
      - {series: 'tollbridge_script_errors_total{instance="zeroed", route="game", script="a.lua"}', values: _ 0 1x5}
      - {series: 'tollbridge_script_errors_total{instance="plain", route="game", script="a.lua"}', values: _ 1 1x5}
    promql_expr_test:
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeScriptErrors", alertstate="firing"})'
        exp_samples: [{labels: '{instance="zeroed", route="game", script="a.lua", severity="warning"}', value: 1}]

  - name: descriptors run short
    interval: 1m
    input_series:
      - {series: 'process_open_fds{instance="bad"}', values: 850x10}
      - {series: 'process_open_fds{instance="good"}', values: 750x10}
      - {series: 'process_max_fds{instance="bad"}', values: 1000x10}
      - {series: 'process_max_fds{instance="good"}', values: 1000x10}
      - {series: 'tollbridge_build_info{instance="bad"}', values: 1x40}
      - {series: 'tollbridge_build_info{instance="good"}', values: 1x40}
      - {series: 'process_open_fds{instance="other"}', values: 999x10}
      - {series: 'process_max_fds{instance="other"}', values: 1000x10}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDescriptorsLow", alertstate="firing"})', exp_samples: []}
      - eval_time: 5m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDescriptorsLow", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="warning"}', value: 1}]

  - name: the same load is too much for two workers, and not for three
    interval: 1m
    input_series:
      - {series: 'process_cpu_seconds_total{instance="bad"}', values: 0+110x20}
      - {series: 'process_cpu_seconds_total{instance="good"}', values: 0+110x20}
      - {series: 'tollbridge_workers{instance="bad"}', values: 2x20}
      - {series: 'tollbridge_workers{instance="good"}', values: 3x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCpuHigh", alertstate="firing"})', exp_samples: []}
      - eval_time: 16m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCpuHigh", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="warning"}', value: 1}]

  - name: a script fails once
    interval: 1m
    input_series:
      - {series: 'tollbridge_script_errors_total{instance="bad", route="game", script="a.lua"}', values: 0 0 1x15}
      - {series: 'tollbridge_script_errors_total{instance="good", route="game", script="a.lua"}', values: 7x17}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeScriptErrors", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeScriptErrors", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", script="a.lua", severity="warning"}', value: 1}]
      - {eval_time: 14m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeScriptErrors", alertstate="firing"})', exp_samples: []}

  - name: 6% are dropped, against 4% with more on purpose, and most of next to nothing
    interval: 1m
    input_series:
      - {series: 'tollbridge_dropped_packets_total{instance="bad", route="game", from="client", reason="packet_rate"}', values: 0+600x20}
      - {series: 'tollbridge_dropped_packets_total{instance="good", route="game", from="client", reason="packet_rate"}', values: 0+400x20}
      - {series: 'tollbridge_packets_total{instance="bad", route="game", from="client"}', values: 0+9400x20}
      - {series: 'tollbridge_packets_total{instance="good", route="game", from="client"}', values: 0+9600x20}
      - {series: 'tollbridge_dropped_packets_total{instance="good", route="game", from="client", reason="impaired"}', values: 0+5000x20}
      - {series: 'tollbridge_dropped_packets_total{instance="quiet", route="game", from="client", reason="malformed"}', values: 0+30x20}
      - {series: 'tollbridge_packets_total{instance="quiet", route="game", from="client"}', values: 0+1x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDropsHigh", alertstate="firing"})', exp_samples: []}
      - eval_time: 16m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeDropsHigh", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="warning"}', value: 1}]

  - name: 6% are lost, against 4%, and most of next to nothing
    interval: 1m
    input_series:
      - {series: 'tollbridge_link_lost_packets_total{instance="bad", route="game", side="client"}', values: 0+600x20}
      - {series: 'tollbridge_link_lost_packets_total{instance="good", route="game", side="client"}', values: 0+400x20}
      - {series: 'tollbridge_packets_total{instance="bad", route="game", from="client"}', values: 0+9400x20}
      - {series: 'tollbridge_packets_total{instance="good", route="game", from="client"}', values: 0+9600x20}
      - {series: 'tollbridge_packets_total{instance="bad", route="game", from="server"}', values: 0+90000x20}
      - {series: 'tollbridge_packets_total{instance="good", route="game", from="server"}', values: 0+1x20}
      - {series: 'tollbridge_link_lost_packets_total{instance="quiet", route="game", side="client"}', values: 0+30x20}
      - {series: 'tollbridge_packets_total{instance="quiet", route="game", from="client"}', values: 0+1x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeLossHigh", alertstate="firing"})', exp_samples: []}
      - eval_time: 16m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeLossHigh", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", side="client", severity="warning"}', value: 1}]

  - name: most of ten players have a long ping, against a few of ten, and a lone one
    interval: 1m
    input_series:
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="bad", route="game", side="client", le="0.15"}', values: 0+120x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="bad", route="game", side="client", le="0.25"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="bad", route="game", side="client", le="+Inf"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_count{instance="bad", route="game", side="client"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="good", route="game", side="client", le="0.15"}', values: 0+400x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="good", route="game", side="client", le="0.25"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="good", route="game", side="client", le="+Inf"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_count{instance="good", route="game", side="client"}', values: 0+600x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="quiet", route="game", side="client", le="0.15"}', values: 0+0x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="quiet", route="game", side="client", le="0.25"}', values: 0+60x20}
      - {series: 'tollbridge_link_rtt_seconds_bucket{instance="quiet", route="game", side="client", le="+Inf"}', values: 0+60x20}
      - {series: 'tollbridge_link_rtt_seconds_count{instance="quiet", route="game", side="client"}', values: 0+60x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgePingHigh", alertstate="firing"})', exp_samples: []}
      - eval_time: 16m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgePingHigh", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", side="client", severity="warning"}', value: 1}]

  - name: a capture loses one packet
    interval: 1m
    input_series:
      - {series: 'tollbridge_capture_lost_packets_total{instance="bad", route="game", reason="slow_disk"}', values: 0 0 1x15}
      - {series: 'tollbridge_capture_lost_packets_total{instance="good", route="game", reason="slow_disk"}', values: 7x17}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCaptureLosing", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCaptureLosing", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", reason="slow_disk", severity="warning"}', value: 1}]
      - {eval_time: 14m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCaptureLosing", alertstate="firing"})', exp_samples: []}

  - name: Redis stays away from one proxy, and blinks for another
    interval: 1m
    input_series:
      - {series: 'tollbridge_store_up{instance="bad"}', values: 1 0 0 0 1}
      - {series: 'tollbridge_store_up{instance="good"}', values: 1 1 0 1 1}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeStoreDown", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeStoreDown", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="critical"}', value: 1}]
      - {eval_time: 4m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeStoreDown", alertstate="firing"})', exp_samples: []}

  - name: a bad token line stays on one proxy, and is soon put right on another
    interval: 1m
    input_series:
      - {series: 'tollbridge_token_file_errors{instance="bad", route="game"}', values: 0 2x6 0}
      - {series: 'tollbridge_token_file_errors{instance="good", route="game"}', values: 0 1 1 0x5}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeTokenFileErrors", alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeTokenFileErrors", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="warning"}', value: 1}]
      - {eval_time: 8m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeTokenFileErrors", alertstate="firing"})', exp_samples: []}

  - name: a bad line in a list stays on one proxy, and is soon put right on another
    interval: 1m
    input_series:
      - {series: 'tollbridge_list_errors{instance="bad", list="vips"}', values: 0 2x6 0}
      - {series: 'tollbridge_list_errors{instance="good", list="vips"}', values: 0 1 1 0x5}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeListErrors", alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeListErrors", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", list="vips", severity="warning"}', value: 1}]
      - {eval_time: 8m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeListErrors", alertstate="firing"})', exp_samples: []}

  - name: orders of one certificate keep failing, and another's succeed at the second try
    interval: 1m
    input_series:
      - {series: 'tollbridge_acme_last_order_failed{instance="bad", domains="a.example"}', values: 1x20}
      - {series: 'tollbridge_acme_last_order_failed{instance="good", domains="b.example"}', values: 1x2 0x18}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateOrderFailing", alertstate="firing"})', exp_samples: []}
      - eval_time: 16m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateOrderFailing", alertstate="firing"})'
        exp_samples: [{labels: '{domains="a.example", instance="bad", severity="warning"}', value: 1}]

  - name: one certificate nears its end, one expires and is renewed, and one has months left
    interval: 1m
    input_series:
      - {series: 'tollbridge_certificate_expiry_timestamp_seconds{instance="soon", route="game"}', values: 604890x2 9000000x6}
      - {series: 'tollbridge_certificate_expiry_timestamp_seconds{instance="bad", route="game"}', values: _x4 200x2 9000000}
      - {series: 'tollbridge_certificate_expiry_timestamp_seconds{instance="good", route="game"}', values: 9000000x9}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpiring", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpiring", alertstate="firing"})'
        exp_samples: [{labels: '{instance="soon", route="game", severity="warning"}', value: 1}]
      - {eval_time: 2m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpired", alertstate="firing"})', exp_samples: []}
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpiring", alertstate="firing"})', exp_samples: []}
      - eval_time: 5m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpired", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="critical"}', value: 1}]
      - {eval_time: 8m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeCertificateExpired", alertstate="firing"})', exp_samples: []}

  - name: one server stays down, one restarts, one is drained and one sleeps
    interval: 1m
    input_series:
      - {series: 'tollbridge_server_up{instance="bad", route="game", server="a"}', values: 1 0x3 1 1}
      - {series: 'tollbridge_server_drained{instance="bad", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_script_errors_total{instance="bad", route="game", script="chat.lua"}', values: 0x6}
      - {series: 'tollbridge_server_up{instance="good", route="game", server="a"}', values: 1 0 0 1x3}
      - {series: 'tollbridge_server_drained{instance="good", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_up{instance="good", route="game", server="b"}', values: 0x6}
      - {series: 'tollbridge_server_drained{instance="good", route="game", server="b"}', values: 1x6}
      - {series: 'tollbridge_server_up{instance="asleep", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_drained{instance="asleep", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_script_errors_total{instance="asleep", route="game", script="builtin:wake"}', values: 0x6}
    promql_expr_test:
      - {eval_time: 2m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerDown", alertstate="firing"})', exp_samples: []}
      - eval_time: 3m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerDown", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", server="a", severity="warning"}', value: 1}]
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerDown", alertstate="firing"})', exp_samples: []}

  - name: a route's only running server is drained, another has one left, and a third sleeps
    interval: 1m
    input_series:
      - {series: 'tollbridge_server_up{instance="bad", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_drained{instance="bad", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_up{instance="bad", route="game", server="b"}', values: 1x6}
      - {series: 'tollbridge_server_drained{instance="bad", route="game", server="b"}', values: 0 1 1 1 0x2}
      - {series: 'tollbridge_server_up{instance="good", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_drained{instance="good", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_up{instance="good", route="game", server="b"}', values: 1x6}
      - {series: 'tollbridge_server_drained{instance="good", route="game", server="b"}', values: 0x6}
      - {series: 'tollbridge_server_up{instance="asleep", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_server_drained{instance="asleep", route="game", server="a"}', values: 0x6}
      - {series: 'tollbridge_script_errors_total{instance="asleep", route="game", script="builtin:wake"}', values: 0x6}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeNoServerUp", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeNoServerUp", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="critical"}', value: 1}]
      - {eval_time: 4m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeNoServerUp", alertstate="firing"})', exp_samples: []}

  - name: a server file stays unusable on one proxy, and is soon put right on another
    interval: 1m
    input_series:
      - {series: 'tollbridge_server_list_failed{instance="bad", route="game"}', values: 0 1x6 0}
      - {series: 'tollbridge_server_list_failed{instance="good", route="game"}', values: 0 1 1 0x5}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerListFailed", alertstate="firing"})', exp_samples: []}
      - eval_time: 6m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerListFailed", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", route="game", severity="warning"}', value: 1}]
      - {eval_time: 8m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeServerListFailed", alertstate="firing"})', exp_samples: []}

  - name: an access log loses one line, and another did so long ago
    interval: 1m
    input_series:
      - {series: 'tollbridge_access_log_lost_total{instance="bad"}', values: 0 0 1x15}
      - {series: 'tollbridge_access_log_lost_total{instance="good"}', values: 7x17}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeAccessLogLosing", alertstate="firing"})', exp_samples: []}
      - eval_time: 2m
        expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeAccessLogLosing", alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad", severity="warning"}', value: 1}]
      - {eval_time: 14m, expr: 'count without (alertname, alertstate) (ALERTS{alertname="TollbridgeAccessLogLosing", alertstate="firing"})', exp_samples: []}

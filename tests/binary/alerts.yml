# For `promtool test rules`, at Prometheus's default intervals of one minute.
rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: each alert fires
    interval: 1m
    input_series:
      - { series: 'limiter_protected', values: '0x20' }
      - { series: 'limiter_packets_total{rule="a",verdict="dropped"}', values: '0+1200000x20' }
      - { series: 'limiter_flood{rule="a",per="all"}', values: '0 1x19' }
      - { series: 'limiter_flood_unchecked_packet_rate', values: '0 24000x19' }
      - { series: 'limiter_flood_known_passing_ratio{rule="a",per="all"}', values: '_ 0.5x19' }
      - { series: 'limiter_reason_packets_total{reason="total_limit"}', values: '0+600x20' }
      - { series: 'limiter_evictions_in_debt_total', values: '0+6000x20' }
      - { series: 'limiter_connection_overflows_total', values: '0+5x20' }
      - { series: 'limiter_policy_stale', values: '1x20' }
      - { series: 'limiter_unsaved', values: '1x20' }
      - { series: 'limiter_list_stale{path="a"}', values: '1x20' }
      - { series: 'limiter_dry_run', values: '1x1500' }
      - { series: 'limiter_cluster_sync_age_seconds', values: '60x20' }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="LimiterConnectionsFull"}', value: 1 }
          - { labels: '{alertname="LimiterFlood"}', value: 1 }
          - { labels: '{alertname="LimiterFloodPassing"}', value: 1 }
          - { labels: '{alertname="LimiterKnownClientsLosing"}', value: 1 }
          - { labels: '{alertname="LimiterPolicyStale"}', value: 1 }
          - { labels: '{alertname="LimiterSharedLimitFlooded"}', value: 1 }
          - { labels: '{alertname="LimiterUnprotected"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="LimiterClusterOutOfSync"}', value: 1 }
          - { labels: '{alertname="LimiterConnectionsFull"}', value: 1 }
          - { labels: '{alertname="LimiterFlood"}', value: 1 }
          - { labels: '{alertname="LimiterFloodPassing"}', value: 1 }
          - { labels: '{alertname="LimiterKnownClientsLosing"}', value: 1 }
          - { labels: '{alertname="LimiterListStale"}', value: 1 }
          - { labels: '{alertname="LimiterPolicyStale"}', value: 1 }
          - { labels: '{alertname="LimiterSharedLimitFlooded"}', value: 1 }
          - { labels: '{alertname="LimiterTableTooSmall"}', value: 1 }
          - { labels: '{alertname="LimiterTotalLimitReached"}', value: 1 }
          - { labels: '{alertname="LimiterUnprotected"}', value: 1 }
          - { labels: '{alertname="LimiterUnsaved"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1450m
        exp_samples:
          - { labels: '{alertname="LimiterDryRun"}', value: 1 }

  - name: a flood of one scrape that harms nobody pages nobody
    interval: 1m
    input_series:
      - { series: 'limiter_flood{rule="a",per="none"}', values: '0 1 0x8' }
      - { series: 'limiter_flood_known_passing_ratio{rule="a",per="none"}', values: '_ 1 stale' }
      - { series: 'limiter_flood_unchecked_packet_rate', values: '0 900 0x8' }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[10m])
        eval_time: 9m
        exp_samples: []

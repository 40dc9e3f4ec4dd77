groups:
  - name: limiter
    rules:
      - alert: LimiterUnprotected
        expr: limiter_protected == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not protected"
          description: "Run `limiter status {{ $labels.interface }}`, and `systemctl --failed` if a unit attaches it."

      - alert: LimiterFlood
        expr: sum without (rule) (rate(limiter_packets_total{verdict="dropped"}[2m])) > 10000
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} drops {{ $value | humanize }} packets a second"
          description: "Run `limiter watch {{ $labels.interface }}` to see from whom."

      # The average also catches a flood that comes in pulses.
      - alert: LimiterSharedLimitFlooded
        expr: avg_over_time(limiter_flood{per!="none"}[2m]) > 0.3
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: "A flood drains a shared limit of the rule {{ $labels.rule }} on {{ $labels.interface }}"
          description: "Run `limiter status {{ $labels.interface }}` to see what it is."

      - alert: LimiterFloodPassing
        expr: limiter_flood_unchecked_packet_rate > 0
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: "A flood of {{ $value | humanize }} packets a second passes on {{ $labels.interface }}"
          description: "Run `limiter status {{ $labels.interface }}`, which names the command that stops it."

      - alert: LimiterKnownClientsLosing
        expr: avg_over_time(limiter_flood_known_passing_ratio[2m]) < 0.9
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of known clients' traffic passes on {{ $labels.interface }}"
          description: "Run `limiter watch {{ $labels.interface }}`. The limit may be too low for them."

      - alert: LimiterTotalLimitReached
        expr: rate(limiter_reason_packets_total{reason="total_limit"}[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A total limit on {{ $labels.interface }} has been refusing packets for five minutes"
          description: "Run `limiter status {{ $labels.interface }}` to see who drains it."

      - alert: LimiterTableTooSmall
        expr: rate(limiter_evictions_in_debt_total[5m]) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} forgets sources before their buckets have refilled"
          description: "Run `limiter upgrade {{ $labels.interface }} --max-sources N` with a larger N."

      - alert: LimiterConnectionsFull
        expr: rate(limiter_connection_overflows_total[5m]) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} has no room to track some new connections"
          description: "Look for a host behind {{ $labels.instance }} that scans or floods."

      - alert: LimiterPolicyStale
        expr: limiter_policy_stale == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} goes by its last good policy"
          description: "Run `limiter status {{ $labels.interface }}` to see what is wrong with the file."

      - alert: LimiterUnsaved
        expr: limiter_unsaved == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A reboot of {{ $labels.instance }} would lose bans or usage of {{ $labels.interface }}"
          description: "Run `limiter save {{ $labels.interface }}` to see what is wrong with the disk."

      - alert: LimiterListStale
        expr: limiter_list_stale == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} goes by an old copy of {{ $labels.path }}"
          description: "Run `limiter status {{ $labels.interface }}` to see what is wrong with the file."

      - alert: LimiterDryRun
        expr: limiter_dry_run == 1
        for: 1d
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.interface }} has dropped nothing for a day, as it is in a dry run"
          description: "End it with `limiter set {{ $labels.interface }} --no-dry-run`."

      - alert: LimiterClusterOutOfSync
        expr: limiter_cluster_sync_age_seconds > 5 or limiter_cluster_differing_peers > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has lost Redis, or a peer has another policy"
          description: "The log of `limiter serve` says which."

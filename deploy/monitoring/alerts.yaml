# Prometheus alert rules for rekey and apply, scraped at --listen. See docs/telemetry.md.
groups:
  - name: orderly
    rules:
      - alert: OrderlyDown
        expr: up == 0 and on (job, instance) last_over_time(orderly_ready[1h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} no longer answers."
          description: A stage that stops by itself says why in the last line of its log.
      - alert: OrderlyNotReady
        expr: orderly_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not running its stages."
          description: Its /readyz says what it waits for.
      - alert: OrderlyWatermarkStuck
        expr: max by (group, partition) (orderly_oldest_unfinished_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} cannot commit partition {{ $labels.partition }}."
          description: The stage's log and /status name the offset, the order and the error.
      - alert: OrderlyLagGrowing
        expr: max by (group, partition) (orderly_lag > 10000 and deriv(orderly_lag[10m]) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is falling behind in partition {{ $labels.partition }}."
          description: Run orderly diagnose with the group and its input topic.
      - alert: OrderlyLatencyHigh
        expr: histogram_quantile(0.99, sum by (group, le) (rate(orderly_latency_seconds_bucket[5m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events take over a minute from the source through {{ $labels.group }}."
          description: Look at the first stage that shows it; the later ones inherit the delay.
      - alert: OrderlyOrdersBlocked
        expr: sum by (group) (orderly_blocked_keys) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} orders wait behind a failure in {{ $labels.group }}."
          description: Run orderly orders --status parked.
      - alert: OrderlyEventsHeld
        expr: sum by (group) (min_over_time(orderly_held[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has had events waiting for a missing version for half an hour."
          description: Run orderly orders --status held.
      - alert: OrderlyQuarantined
        expr: sum by (group) (increase(orderly_quarantined_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has quarantined records."
          description: Run orderly quarantine list.
      - alert: OrderlyCommitsFailing
        expr: sum by (group) (increase(orderly_aborts_total[10m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} keeps starting over from its last commit."
          description: Nothing is lost. The log has the broker's error.
      - alert: OrderlySinkPaused
        expr: max by (group) (orderly_sink_paused) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The destination of {{ $labels.group }} rejects every event."
          description: Nothing is lost, and delivery resumes by itself. The log and /status have the destination's answer.
      - alert: OrderlyThrottled
        expr: max by (group) (rate(orderly_throttled_seconds_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A broker's quota keeps {{ $labels.group }} waiting for over half of the time."
          description: Raise the quota of its user or --client-id if the lag grows.

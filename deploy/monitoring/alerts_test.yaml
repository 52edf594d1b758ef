# Each alert must keep quiet at first, and then fire for the faulty series alone. scripts/check-deploy runs these.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  # A stage stops answering. Another job's target is down too.
  - interval: 1m
    input_series:
      - {series: 'up{job="orderly", instance="a"}', values: 1x4 0x10}
      - {series: 'orderly_ready{job="orderly", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="other", instance="b"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 6m, alertname: OrderlyDown, exp_alerts: []}
      - eval_time: 8m
        alertname: OrderlyDown
        exp_alerts:
          - exp_labels: {severity: critical, job: orderly, instance: a}
            exp_annotations:
              summary: a no longer answers.
              description: A stage that stops by itself says why in the last line of its log.
  # One instance never gets ready. Another takes five minutes.
  - interval: 1m
    input_series:
      - {series: 'orderly_ready{instance="a"}', values: 0x15}
      - {series: 'orderly_ready{instance="b"}', values: 0x5 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: OrderlyNotReady, exp_alerts: []}
      - eval_time: 11m
        alertname: OrderlyNotReady
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is not running its stages.
              description: Its /readyz says what it waits for.
  # One partition's oldest record ages.
  - interval: 1m
    input_series:
      - {series: 'orderly_oldest_unfinished_seconds{group="orders.apply.main", partition="3"}', values: 0+60x10}
      - {series: 'orderly_oldest_unfinished_seconds{group="orders.apply.main", partition="4"}', values: 30x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: OrderlyWatermarkStuck, exp_alerts: []}
      - eval_time: 5m
        alertname: OrderlyWatermarkStuck
        exp_alerts:
          - exp_labels: {severity: critical, group: orders.apply.main, partition: "3"}
            exp_annotations:
              summary: orders.apply.main cannot commit partition 3.
              description: The stage's log and /status name the offset, the order and the error.
  # One lag grows. A larger one drains, and a small one grows.
  - interval: 1m
    input_series:
      - {series: 'orderly_lag{group="orders.apply.main", partition="0"}', values: 20000+1000x20}
      - {series: 'orderly_lag{group="orders.apply.main", partition="1"}', values: 900000-1000x20}
      - {series: 'orderly_lag{group="orders.apply.main", partition="2"}', values: 0+10x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: OrderlyLagGrowing, exp_alerts: []}
      - eval_time: 12m
        alertname: OrderlyLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main, partition: "0"}
            exp_annotations:
              summary: orders.apply.main is falling behind in partition 0.
              description: Run orderly diagnose with the group and its input topic.
  # One group's events take minutes, and another's seconds.
  - interval: 1m
    input_series:
      - {series: 'orderly_latency_seconds_bucket{group="orders.apply.main", le="60"}', values: 0x20}
      - {series: 'orderly_latency_seconds_bucket{group="orders.apply.main", le="300"}', values: 0+100x20}
      - {series: 'orderly_latency_seconds_bucket{group="orders.apply.main", le="+Inf"}', values: 0+100x20}
      - {series: 'orderly_latency_seconds_bucket{group="orders.sequence", le="60"}', values: 0+100x20}
      - {series: 'orderly_latency_seconds_bucket{group="orders.sequence", le="300"}', values: 0+100x20}
      - {series: 'orderly_latency_seconds_bucket{group="orders.sequence", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: OrderlyLatencyHigh, exp_alerts: []}
      - eval_time: 12m
        alertname: OrderlyLatencyHigh
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: Events take over a minute from the source through orders.apply.main.
              description: Look at the first stage that shows it; the later ones inherit the delay.
  # Orders stay parked in two partitions. Another group's retry succeeds.
  - interval: 1m
    input_series:
      - {series: 'orderly_blocked_keys{group="orders.apply.main", partition="0"}', values: 2x15}
      - {series: 'orderly_blocked_keys{group="orders.apply.main", partition="1"}', values: 1x15}
      - {series: 'orderly_blocked_keys{group="orders.sequence", partition="0"}', values: 1x3 0x12}
    alert_rule_test:
      - {eval_time: 9m, alertname: OrderlyOrdersBlocked, exp_alerts: []}
      - eval_time: 11m
        alertname: OrderlyOrdersBlocked
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: 3 orders wait behind a failure in orders.apply.main.
              description: Run orderly orders --status parked.
  # One gap stays open. Another group's gaps come and go.
  - interval: 1m
    input_series:
      - {series: 'orderly_held{group="orders.apply.main", partition="0"}', values: 4x40}
      - {series: 'orderly_held{group="orders.sequence", partition="0"}', values: 3x9 0 5x9 0 2x19}
    alert_rule_test:
      - {eval_time: 29m, alertname: OrderlyEventsHeld, exp_alerts: []}
      - eval_time: 31m
        alertname: OrderlyEventsHeld
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: orders.apply.main has had events waiting for a missing version for half an hour.
              description: Run orderly orders --status held.
  # A record is quarantined. Another group's entries are old.
  - interval: 1m
    input_series:
      - {series: 'orderly_quarantined_total{group="orders.apply.main"}', values: 0x4 1x10}
      - {series: 'orderly_quarantined_total{group="orders.sequence"}', values: 7x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrderlyQuarantined, exp_alerts: []}
      - eval_time: 6m
        alertname: OrderlyQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: orders.apply.main has quarantined records.
              description: Run orderly quarantine list.
  # One group aborts again and again, and another once.
  - interval: 1m
    input_series:
      - {series: 'orderly_aborts_total{group="orders.apply.main"}', values: 0+2x20}
      - {series: 'orderly_aborts_total{group="orders.sequence"}', values: 0x3 1x17}
    alert_rule_test:
      - {eval_time: 5m, alertname: OrderlyCommitsFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: OrderlyCommitsFailing
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: orders.apply.main keeps starting over from its last commit.
              description: Nothing is lost. The log has the broker's error.
  # One destination stays paused. Another recovers in a minute.
  - interval: 1m
    input_series:
      - {series: 'orderly_sink_paused{group="orders.apply.main"}', values: 1x10}
      - {series: 'orderly_sink_paused{group="orders.apply.web"}', values: 1x1 0x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: OrderlySinkPaused, exp_alerts: []}
      - eval_time: 4m
        alertname: OrderlySinkPaused
        exp_alerts:
          - exp_labels: {severity: critical, group: orders.apply.main}
            exp_annotations:
              summary: The destination of orders.apply.main rejects every event.
              description: Nothing is lost, and delivery resumes by itself. The log and /status have the destination's answer.
  # One group waits for 80% of the time, and another for 10%.
  - interval: 1m
    input_series:
      - {series: 'orderly_throttled_seconds_total{group="orders.apply.main"}', values: 0+48x25}
      - {series: 'orderly_throttled_seconds_total{group="orders.sequence"}', values: 0+6x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: OrderlyThrottled, exp_alerts: []}
      - eval_time: 20m
        alertname: OrderlyThrottled
        exp_alerts:
          - exp_labels: {severity: warning, group: orders.apply.main}
            exp_annotations:
              summary: A broker's quota keeps orders.apply.main waiting for over half of the time.
              description: Raise the quota of its user or --client-id if the lag grows.

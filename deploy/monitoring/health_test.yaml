# Each alert must keep quiet at first, and then fire for the faulty series alone. scripts/check-deploy runs these.
rule_files: [health.yaml]
evaluation_interval: 1m
tests:
  # A sink stays down. A stage restarts within a minute, and a gap is no outage.
  - interval: 1m
    input_series:
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.apply.main", cause="sink_down", state="unwell"}', values: 1x10}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.rekey", cause="stage_down", state="unwell"}', values: 1 stale}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.sequence", cause="gap", state="unwell"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: OrderlyStopped, exp_alerts: []}
      - eval_time: 3m
        alertname: OrderlyStopped
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: orders, group: orders.apply.main, cause: sink_down}
            exp_annotations:
              summary: "orders.apply.main does not deliver: sink_down."
              description: Run orderly status --name orders.
  # Retention comes near after three minutes of lag.
  - interval: 1m
    input_series:
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.rekey", cause="retention", state="unwell"}', values: _x3 1x5}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.rekey", cause="lagging", state="unwell"}', values: 1x8}
    alert_rule_test:
      - {eval_time: 2m, alertname: OrderlyLosingEvents, exp_alerts: []}
      - eval_time: 3m
        alertname: OrderlyLosingEvents
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: orders, group: orders.rekey, cause: retention}
            exp_annotations:
              summary: "Kafka has deleted, or may soon delete, input of orders.rekey: retention."
              description: Run orderly status --name orders.
  # An order stays parked. A quota passes, and an outage has its own alert.
  - interval: 1m
    input_series:
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.apply.main", cause="parked", state="unwell"}', values: 1x15}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.apply.main", cause="quota", state="unwell"}', values: 1x5 stale}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.rekey", cause="stage_down", state="unwell"}', values: 1x15}
      - {series: 'orderly_health_finding{pipeline="orders", group="orders.sequence", cause="unchecked", state="unknown"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: OrderlyNeedsAttention, exp_alerts: []}
      - eval_time: 11m
        alertname: OrderlyNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: orders, group: orders.apply.main, cause: parked}
            exp_annotations:
              summary: "orders.apply.main is not well: parked."
              description: Run orderly status --name orders.
  # Kafka stays out of reach. Another pipeline only rebalances.
  - interval: 1m
    input_series:
      - {series: 'orderly_health_finding{pipeline="orders", group="", cause="unreachable", state="unknown"}', values: 1x10}
      - {series: 'orderly_health_finding{pipeline="other", group="other.rekey", cause="unchecked", state="unknown"}', values: 1 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrderlyHealthUnknown, exp_alerts: []}
      - eval_time: 6m
        alertname: OrderlyHealthUnknown
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: orders}
            exp_annotations:
              summary: "The health of orders cannot be checked, in whole or part."
              description: Run orderly status --name orders.
  # One pipeline's server stops.
  - interval: 1m
    input_series:
      - {series: 'orderly_health_state{pipeline="orders", state="well"}', values: 1x2 stale}
      - {series: 'orderly_health_state{pipeline="other", state="well"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 7m, alertname: OrderlyHealthMissing, exp_alerts: []}
      - eval_time: 9m
        alertname: OrderlyHealthMissing
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: orders}
            exp_annotations:
              summary: "No server reports the health of orders any more."
              description: Start orderly serve again. Until then the other health alerts cannot fire.

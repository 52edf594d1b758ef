# Prometheus alert rules for the health verdict, scraped at /metrics of `orderly serve`. See docs/status.md.
groups:
  - name: orderly-health
    rules:
      - alert: OrderlyStopped
        expr: max by (pipeline, group, cause) (orderly_health_finding{cause=~"sink_down|stage_down|workers_down|workers_failing|stalled"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} does not deliver: {{ $labels.cause }}."
          description: Run orderly status --name {{ $labels.pipeline }}.
      - alert: OrderlyLosingEvents
        expr: max by (pipeline, group, cause) (orderly_health_finding{cause=~"data_lost|retention"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Kafka has deleted, or may soon delete, input of {{ $labels.group }}: {{ $labels.cause }}."
          description: Run orderly status --name {{ $labels.pipeline }}.
      # Every other cause, so that a new one is never silent.
      - alert: OrderlyNeedsAttention
        expr: >-
          max by (pipeline, group, cause) (orderly_health_finding{state="unwell",
          cause!~"sink_down|stage_down|workers_down|workers_failing|stalled|data_lost|retention"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is not well: {{ $labels.cause }}."
          description: Run orderly status --name {{ $labels.pipeline }}.
      - alert: OrderlyHealthUnknown
        expr: max by (pipeline) (orderly_health_finding{state="unknown"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The health of {{ $labels.pipeline }} cannot be checked, in whole or part."
          description: Run orderly status --name {{ $labels.pipeline }}.
      - alert: OrderlyHealthMissing
        expr: max by (pipeline) (last_over_time(orderly_health_state[1d])) unless max by (pipeline) (orderly_health_state)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No server reports the health of {{ $labels.pipeline }} any more."
          description: Start orderly serve again. Until then the other health alerts cannot fire.

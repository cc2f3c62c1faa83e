# Prometheus alert rules. A fleet is one scrape job; docs/metrics.md explains the metrics.
groups:
  - name: paceline
    rules:
      - alert: PacelineFleetBackingOff
        expr: avg by (job) (paceline_backing_off) > 0.3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job }}'s clients are backing off"

      # A breaker probes only when called, so an idle client's stays open after the outage.
      - alert: PacelineBreakerOpen
        expr: |
          count by (job, upstream) (
            sum without (state) (paceline_breaker_state{state!="closed"}) > 0
            and rate(paceline_calls_total[5m]) + paceline_queued > 0
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.upstream }} is down for {{ $value }} of {{ $labels.job }}'s clients"

      # A permanent error is mostly the caller's own 4xx.
      - alert: PacelineCallsGivenUp
        expr: |
          sum by (job, upstream) (rate(paceline_give_ups_total{reason!="permanent"}[5m]))
            / sum by (job, upstream) (rate(paceline_calls_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.upstream }} are lost"

      - alert: PacelineMemberOnItsOwn
        expr: count by (job, fleet) (paceline_fleet_connected == 0)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Redis is out of reach for {{ $value }} of the fleet {{ $labels.fleet }}"

      - alert: PacelineGatewayShedding
        expr: |
          sum by (job, upstream) (rate(paceline_gateway_shed_total[5m]))
            / sum by (job, upstream) (
              rate(paceline_gateway_shed_total[5m]) + rate(paceline_gateway_forwarded_total[5m])
            ) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} are shed"

      - alert: PacelineKeyStoreFailing
        expr: sum by (job, upstream) (increase(paceline_gateway_store_errors_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The store of idempotency keys for {{ $labels.upstream }} is failing"

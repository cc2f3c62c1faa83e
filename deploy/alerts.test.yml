# Run with `promtool test rules deploy/alerts.test.yml`.
rule_files: [alerts.yml]
tests:
  - name: the share in backoff must pass 30% and stay there
    interval: 1m
    input_series:
      - { series: 'paceline_backing_off{job="app",instance="a"}', values: 1x9 }
      - { series: 'paceline_backing_off{job="app",instance="b"}', values: 0 1 0 0 1 1 1 0 0 0 }
      - { series: 'paceline_backing_off{job="app",instance="c"}', values: 0x9 }
      - { series: 'paceline_backing_off{job="app",instance="d"}', values: 0x9 }
      - { series: 'paceline_backing_off{job="other",instance="e"}', values: 0x9 }
    alert_rule_test:
      - { eval_time: 1m, alertname: PacelineFleetBackingOff }
      - { eval_time: 3m, alertname: PacelineFleetBackingOff }
      - eval_time: 5m
        alertname: PacelineFleetBackingOff
        exp_alerts:
          - exp_labels: { job: app, severity: warning }
            exp_annotations: { summary: "50% of app's clients are backing off" }
      - { eval_time: 7m, alertname: PacelineFleetBackingOff }

  - name: a breaker counts while it probes, but not on an idle client
    interval: 1m
    input_series:
      - series: 'paceline_breaker_state{job="app",instance="busy",upstream="api",state="open"}'
        values: 0 0 1 0 1
      - series: 'paceline_breaker_state{job="app",instance="busy",upstream="api",state="half_open"}'
        values: 0 0 0 1 0
      - series: 'paceline_breaker_state{job="app",instance="busy",upstream="api",state="closed"}'
        values: 1 1 0 0 0
      - { series: 'paceline_calls_total{job="app",instance="busy",upstream="api"}', values: 0+9x4 }
      - { series: 'paceline_queued{job="app",instance="busy",upstream="api"}', values: 0x4 }
      - series: 'paceline_breaker_state{job="app",instance="idle",upstream="api",state="open"}'
        values: 1x4
      - { series: 'paceline_calls_total{job="app",instance="idle",upstream="api"}', values: 9x4 }
      - { series: 'paceline_queued{job="app",instance="idle",upstream="api"}', values: 0x4 }
    alert_rule_test:
      - { eval_time: 2m, alertname: PacelineBreakerOpen }
      - eval_time: 3m
        alertname: PacelineBreakerOpen
        exp_alerts:
          - exp_labels: { job: app, upstream: api, severity: critical }
            exp_annotations: { summary: "api is down for 1 of app's clients" }

  - name: lost calls count, and the caller's own errors do not
    interval: 1m
    input_series:
      - { series: 'paceline_calls_total{job="app",upstream="api"}', values: 0+100x10 }
      - series: 'paceline_give_ups_total{job="app",upstream="api",reason="max_wait"}'
        values: 0+5x10
      - { series: 'paceline_calls_total{job="app",upstream="search"}', values: 0+100x10 }
      - series: 'paceline_give_ups_total{job="app",upstream="search",reason="permanent"}'
        values: 0+50x10
    alert_rule_test:
      - eval_time: 10m
        alertname: PacelineCallsGivenUp
        exp_alerts:
          - exp_labels: { job: app, upstream: api, severity: critical }
            exp_annotations: { summary: 5% of calls to api are lost }

  - name: a member without Redis is reported until it rejoins
    interval: 1m
    input_series:
      - { series: 'paceline_fleet_connected{job="app",instance="a",fleet="eu"}', values: 1 0 0 1 }
      - { series: 'paceline_fleet_connected{job="app",instance="b",fleet="eu"}', values: 1x3 }
    alert_rule_test:
      - { eval_time: 1m, alertname: PacelineMemberOnItsOwn }
      - eval_time: 2m
        alertname: PacelineMemberOnItsOwn
        exp_alerts:
          - exp_labels: { job: app, fleet: eu, severity: warning }
            exp_annotations: { summary: Redis is out of reach for 1 of the fleet eu }
      - { eval_time: 3m, alertname: PacelineMemberOnItsOwn }

  - name: a gateway that sheds, and whose store fails
    interval: 1m
    input_series:
      - { series: 'paceline_gateway_forwarded_total{job="edge",upstream="api"}', values: 0+90x10 }
      - { series: 'paceline_gateway_shed_total{job="edge",upstream="api"}', values: 0+10x10 }
      - series: 'paceline_gateway_store_errors_total{job="edge",upstream="api"}'
        values: 0 0 1x8
    alert_rule_test:
      - { eval_time: 1m, alertname: PacelineGatewayShedding }
      - eval_time: 10m
        alertname: PacelineGatewayShedding
        exp_alerts:
          - exp_labels: { job: edge, upstream: api, severity: warning }
            exp_annotations: { summary: 10% of requests to api are shed }
      - eval_time: 2m
        alertname: PacelineKeyStoreFailing
        exp_alerts:
          - exp_labels: { job: edge, upstream: api, severity: critical }
            exp_annotations: { summary: The store of idempotency keys for api is failing }
      - { eval_time: 10m, alertname: PacelineKeyStoreFailing }

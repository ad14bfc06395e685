rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a daemon that stays away is reported, but neither a reboot nor another exporter is
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1 1 stale}
      - {series: 'up{job="smid", instance="a"}', values: 1 1 0x40}
      - {series: 'smid_info{job="smid", instance="b", node="gpu-b", leaf="su1"}', values: 1 1 stale _x11 1x30}
      - {series: 'up{job="smid", instance="b"}', values: 1 1 0x11 1x30}
      - {series: 'up{job="other", instance="c"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 12m, alertname: SmidDown}
      - eval_time: 30m
        alertname: SmidDown
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1}
            exp_annotations:
              summary: "smid on gpu-a does not answer, so nothing watches that node."
              runbook: docs/runbook.md#smiddown

  - name: readings that stop are reported, except in maintenance
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x400}
      - {series: 'smid_info{job="smid", instance="b", node="gpu-b", leaf="su1"}', values: 1x400}
      - {series: 'smid_info{job="smid", instance="c", node="gpu-c", leaf="su1"}', values: 1x400}
      - {series: 'smid_last_reading_timestamp_seconds{job="smid", instance="a"}', values: 0x20}
      - {series: 'smid_last_reading_timestamp_seconds{job="smid", instance="b"}', values: 0+60x20}
      - {series: 'smid_last_reading_timestamp_seconds{job="smid", instance="c"}', values: 0x20}
      - {series: 'smid_maintenance{job="smid", instance="c"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: SmidReadingsStale}
      - eval_time: 15m
        alertname: SmidReadingsStale
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1}
            exp_annotations:
              summary: "smid on gpu-a has stopped reading its host, or that host's clock is wrong."
              runbook: docs/runbook.md#smidreadingsstale

  - name: a faulty node is one alert across an upgrade, and ends with the fault
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1", version="1"}', values: 1x3}
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1", version="2"}', values: _x3 1x20}
      - {series: 'smid_node_verdict{job="smid", instance="a", verdict="faulty"}', values: 1x9 0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: SmidNodeFaulty}
      - eval_time: 5m
        alertname: SmidNodeFaulty
        exp_alerts:
          - exp_labels: {source: smid, severity: critical, job: smid, instance: a, node: gpu-a, leaf: su1, verdict: faulty}
            exp_annotations:
              summary: "gpu-a is faulty. `smid` there says why."
              runbook: docs/runbook.md#smidnodefaulty
      - {eval_time: 12m, alertname: SmidNodeFaulty}

  - name: a faulty node that a person holds calls nobody
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x20}
      - {series: 'smid_node_verdict{job="smid", instance="a", verdict="faulty"}', values: 1x20}
      - {series: 'smid_repair_held_by_hand{job="smid", instance="a"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SmidNodeFaulty}

  - name: a node that cannot be judged is reported, except in maintenance
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x400}
      - {series: 'smid_info{job="smid", instance="b", node="gpu-b", leaf="su1"}', values: 1x400}
      - {series: 'smid_node_verdict{job="smid", instance="a", verdict="unknown"}', values: 1x20}
      - {series: 'smid_node_verdict{job="smid", instance="b", verdict="unknown"}', values: 1x20}
      - {series: 'smid_maintenance{job="smid", instance="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SmidNodeUnknown}
      - eval_time: 20m
        alertname: SmidNodeUnknown
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1, verdict: unknown}
            exp_annotations:
              summary: "smid cannot judge gpu-a. `smid` there says which check cannot look."
              runbook: docs/runbook.md#smidnodeunknown

  - name: a node that stays out of service is reported
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x400}
      - {series: 'smid_repair_out_of_service{job="smid", instance="a"}', values: 1x400}
    alert_rule_test:
      - {eval_time: 5h, alertname: SmidNodeOutOfServiceLong}
      - eval_time: 6h5m
        alertname: SmidNodeOutOfServiceLong
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1}
            exp_annotations:
              summary: "gpu-a has been out of service for 6 hours."
              runbook: docs/runbook.md#smidnodeoutofservicelong

  - name: an exhausted budget is one alert
    interval: 1m
    input_series:
      - {series: 'smid_repair_waiting_for_budget{job="smid", instance="a"}', values: 0x9 1x10}
      - {series: 'smid_repair_waiting_for_budget{job="smid", instance="b"}', values: 0x9 1x10}
      - {series: 'smid_repair_waiting_for_budget{job="smid", instance="c"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: SmidBudgetExhausted}
      - eval_time: 18m
        alertname: SmidBudgetExhausted
        exp_alerts:
          - exp_labels: {source: smid, severity: critical, job: smid}
            exp_annotations:
              summary: "The budget is used up. Nodes that wait for it: 2."
              runbook: docs/runbook.md#smidbudgetexhausted

  - name: three faulty nodes of four are many, and two are not
    interval: 1m
    input_series:
      - {series: 'smid_node_verdict{job="smid", instance="a", verdict="faulty"}', values: 1x20}
      - {series: 'smid_node_verdict{job="smid", instance="b", verdict="faulty"}', values: 1x20}
      - {series: 'smid_node_verdict{job="smid", instance="c", verdict="faulty"}', values: 0x9 1x10}
      - {series: 'smid_node_verdict{job="smid", instance="d", verdict="faulty"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: SmidManyNodesFaulty}
      - eval_time: 18m
        alertname: SmidManyNodesFaulty
        exp_alerts:
          - exp_labels: {source: smid, severity: critical, job: smid}
            exp_annotations:
              summary: "3 nodes are faulty, over a fifth of all. Look for one cause, such as a rollout."
              runbook: docs/runbook.md#smidmanynodesfaulty

  - name: a part that keeps failing is reported
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x400}
      - {series: 'smid_problem{job="smid", instance="a", part="webhook"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: SmidPartFailing}
      - eval_time: 20m
        alertname: SmidPartFailing
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1, part: webhook}
            exp_annotations:
              summary: "smid on gpu-a cannot use its webhook. `smid` there says why."
              runbook: docs/runbook.md#smidpartfailing

  - name: new losses are reported for an hour, and old ones never
    interval: 1m
    input_series:
      - {series: 'smid_info{job="smid", instance="a", node="gpu-a", leaf="su1"}', values: 1x400}
      - {series: 'smid_outbox_dropped_events_total{job="smid", instance="a", output="webhook"}', values: 7x9 9x90}
      - {series: 'smid_elasticsearch_rejected_events_total{job="smid", instance="a"}', values: 7x9 9x90}
    alert_rule_test:
      - {eval_time: 9m, alertname: SmidEventsDropped}
      - {eval_time: 9m, alertname: SmidEventsRejected}
      - eval_time: 12m
        alertname: SmidEventsDropped
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1, output: webhook}
            exp_annotations:
              summary: "The store on gpu-a dropped events before webhook had them."
              runbook: docs/runbook.md#smideventsdropped
      - eval_time: 12m
        alertname: SmidEventsRejected
        exp_alerts:
          - exp_labels: {source: smid, severity: warning, job: smid, instance: a, node: gpu-a, leaf: su1}
            exp_annotations:
              summary: "Elasticsearch rejects events of gpu-a. See elasticsearch-rejected.jsonl there."
              runbook: docs/runbook.md#smideventsrejected
      - {eval_time: 80m, alertname: SmidEventsDropped}
      - {eval_time: 80m, alertname: SmidEventsRejected}

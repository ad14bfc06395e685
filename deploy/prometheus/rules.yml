# Alert rules for smid's metrics, under any job name. `promtool test rules rules_test.yml` tests them.
# Each `runbook` is a path in smid's repository. docs/alerts.md says how to make links of them.
groups:
  - name: smid
    rules:
      # Gives each alert its node, even while the daemon is down. Two series of smid_info overlap after an upgrade.
      - record: instance:smid_node:info
        expr: |
          group by (job, instance, node, leaf, nvlink_domain) (
            topk by (job, instance) (1, smid_info)
            or on (job, instance) topk by (job, instance) (1, last_over_time(smid_info[1d]))
          )

      - alert: SmidDown
        expr: (up == 0) * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 20m # longer than a reboot
        labels: {source: smid, severity: warning}
        annotations:
          summary: "smid on {{ $labels.node }} does not answer, so nothing watches that node."
          runbook: docs/runbook.md#smiddown

      - alert: SmidReadingsStale
        expr: |
          (time() - smid_last_reading_timestamp_seconds > 300 unless on (job, instance) smid_maintenance == 1)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 5m
        labels: {source: smid, severity: warning}
        annotations:
          summary: "smid on {{ $labels.node }} has stopped reading its host, or that host's clock is wrong."
          runbook: docs/runbook.md#smidreadingsstale

      - alert: SmidNodeFaulty
        expr: |
          (smid_node_verdict{verdict="faulty"} == 1 unless on (job, instance) smid_repair_held_by_hand == 1)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 2m
        labels: {source: smid, severity: critical}
        annotations:
          summary: "{{ $labels.node }} is faulty. `smid` there says why."
          runbook: docs/runbook.md#smidnodefaulty

      - alert: SmidNodeUnknown
        expr: |
          (smid_node_verdict{verdict="unknown"} == 1 unless on (job, instance) smid_maintenance == 1)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 15m
        labels: {source: smid, severity: warning}
        annotations:
          summary: "smid cannot judge {{ $labels.node }}. `smid` there says which check cannot look."
          runbook: docs/runbook.md#smidnodeunknown

      - alert: SmidNodeOutOfServiceLong
        expr: |
          (smid_repair_out_of_service == 1)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 6h
        labels: {source: smid, severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been out of service for 6 hours."
          runbook: docs/runbook.md#smidnodeoutofservicelong

      - alert: SmidBudgetExhausted
        expr: sum by (job) (smid_repair_waiting_for_budget) > 0
        for: 5m
        labels: {source: smid, severity: critical}
        annotations:
          summary: "The budget is used up. Nodes that wait for it: {{ $value }}."
          runbook: docs/runbook.md#smidbudgetexhausted

      - alert: SmidManyNodesFaulty
        expr: |
          sum by (job) (smid_node_verdict{verdict="faulty"}) >= 3
          and avg by (job) (smid_node_verdict{verdict="faulty"}) > 0.2
        for: 5m
        labels: {source: smid, severity: critical}
        annotations:
          summary: "{{ $value }} nodes are faulty, over a fifth of all. Look for one cause, such as a rollout."
          runbook: docs/runbook.md#smidmanynodesfaulty

      - alert: SmidPartFailing
        expr: (smid_problem == 1) * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        for: 15m
        labels: {source: smid, severity: warning}
        annotations:
          summary: "smid on {{ $labels.node }} cannot use its {{ $labels.part }}. `smid` there says why."
          runbook: docs/runbook.md#smidpartfailing

      - alert: SmidEventsDropped
        expr: |
          (increase(smid_outbox_dropped_events_total[1h]) > 0)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        labels: {source: smid, severity: warning}
        annotations:
          summary: "The store on {{ $labels.node }} dropped events before {{ $labels.output }} had them."
          runbook: docs/runbook.md#smideventsdropped

      - alert: SmidEventsRejected
        expr: |
          (increase(smid_elasticsearch_rejected_events_total[1h]) > 0)
          * on (job, instance) group_left (node, leaf, nvlink_domain) instance:smid_node:info
        labels: {source: smid, severity: warning}
        annotations:
          summary: "Elasticsearch rejects events of {{ $labels.node }}. See elasticsearch-rejected.jsonl there."
          runbook: docs/runbook.md#smideventsrejected

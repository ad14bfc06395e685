# Routes for smid's alerts, whether the daemons send them or the rules in rules.yml do.
# Merge the route and the inhibitions into your own configuration, and name your own receiver.
route:
  receiver: on-call
  routes:
    - matchers: [source="smid"]
      receiver: on-call
      group_wait: 45s # longer than it takes the nodes of one outage to report; under 5m, or a drill is lost
      group_interval: 5m
      repeat_interval: 12h
      # An exhausted budget, a failing output or silent daemons: one page for the cluster.
      group_by: [alertname, event]
      routes:
        - matchers: [alertname="SmidDrill"]
          group_by: [alertname, incident]
        # An NVLink switch tray takes its whole domain with it, on whichever leaves that is.
        - matchers: [alertname="SmidIncident", check="nvlink", nvlink_domain!=""]
          group_by: [nvlink_domain]
        # One page for a leaf. Nodes that have no leaf share one.
        - matchers: ['alertname=~"SmidIncident|SmidNodeHeld|SmidNodeFaulty"']
          group_by: [leaf]

inhibit_rules:
  # The budget's page names the incidents of the nodes that wait, so they do not page leaf by leaf as well.
  - source_matchers: [alertname="SmidWaitingForBudget", severity="critical"]
    target_matchers: ['alertname=~"SmidIncident|SmidNodeHeld|SmidNodeFaulty"']
    equal: [node]
  # What a daemon has said itself, Prometheus need not say again.
  - source_matchers: [alertname="SmidIncident", severity="critical"]
    target_matchers: [alertname="SmidNodeFaulty"]
    equal: [node]
  - source_matchers: [alertname="SmidWaitingForBudget"]
    target_matchers: [alertname="SmidBudgetExhausted"]

receivers:
  - name: on-call
    webhook_configs:
      - url: http://127.0.0.1:5001/

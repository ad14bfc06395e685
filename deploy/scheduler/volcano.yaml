# Replaces Volcano's scheduler configuration. It needs Volcano 1.11, for hierarchical queues and network topology.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-scheduler-configmap
  namespace: volcano-system
data:
  volcano-scheduler.conf: |
    actions: "enqueue, allocate, backfill, reclaim"
    tiers:
      # Against the starvation of large jobs: one that has waited this long keeps what comes free until it fits.
      # It has a tier to itself, because gang would veto that in the same tier.
      - plugins:
          - name: sla
            enableJobOrder: false
            arguments:
              sla-waiting-time: 1h
      - plugins:
          - name: priority
          - name: gang
          - name: conformance
          - name: drf
          - name: capacity
            enableHierarchy: true
          - name: predicates
          - name: nodeorder
            arguments:
              leastrequested.weight: 0
          - name: network-topology-aware
          - name: extender
            arguments:
              extender.urlPrefix: http://smid-scorer.smid.svc:9836/volcano
              # One call for each task and node. Where no pools are used and smid cordons, leave it out.
              extender.predicateVerb: predicate
              extender.prioritizeVerb: prioritize
              extender.httpTimeout: 2s
              # Under Volcano 1.8 and 1.9, a refusal holds only if this is false.
              extender.ignorable: true

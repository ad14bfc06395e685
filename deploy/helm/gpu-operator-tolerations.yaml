# Values for NVIDIA's gpu-operator chart, not for smid's. A node that smid has tainted needs its driver to get well, and
# a new one needs its labels to get a daemon. Each list replaces the chart's own, whose entries come first here.
daemonsets:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: smid.io/faulty, operator: Exists}
    - {key: smid.io/starting, operator: Exists}
    - {key: startup-taint.cluster-autoscaler.kubernetes.io/smid, operator: Exists}
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: smid.io/faulty, operator: Exists}
      - {key: smid.io/starting, operator: Exists}
      - {key: startup-taint.cluster-autoscaler.kubernetes.io/smid, operator: Exists}

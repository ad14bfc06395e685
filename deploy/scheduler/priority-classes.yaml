apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: smid-high
value: 1000
preemptionPolicy: PreemptLowerPriority
description: Preempts low-priority pods of its own namespace, and those that borrow its owner's nodes.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: smid-medium
value: 0
preemptionPolicy: Never
description: Neither preempts nor is preempted.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: smid-low
# Below -10, the Cluster Autoscaler would add no node for it.
value: -10
preemptionPolicy: Never
description: May borrow pooled nodes, and may be preempted.

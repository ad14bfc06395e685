# For kube-scheduler's --config, where you run the control plane. On a managed cluster, use second-scheduler.yaml.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# Otherwise the scorer sees a sample of a large cluster, and can neither pack it nor find a gang its leaf.
percentageOfNodesToScore: 100
# The address is of a scorer on the same host. A static pod cannot resolve a Service's name: give its cluster IP.
extenders:
  # Every pod. The scheduler can tell only by resource names which pods are the scorer's business, and a DRA claim has
  # none. So all wait for this one, and hence not for long. List any other extender before it.
  - urlPrefix: http://127.0.0.1:9836
    filterVerb: choose
    preemptVerb: preempt
    nodeCacheCapable: true
    httpTimeout: 200ms
    # While the scorer is down, pods still schedule.
    ignorable: true
  # Pods that name an accelerator get a second, longer try. After an answer above, it changes nothing.
  - urlPrefix: http://127.0.0.1:9836
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # A step of the scorer's ten is then worth 500 points, which outvotes the scheduler's own spreading.
    weight: 50
    nodeCacheCapable: true
    httpTimeout: 700ms
    ignorable: true
    managedResources:
      - name: nvidia.com/gpu
      - name: nvidia.com/gpu.shared
      - name: huawei.com/Ascend910
      - name: huawei.com/npu

# For kube-scheduler's --config, where you run the control plane. On a managed cluster, use second-scheduler.yaml.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# Otherwise the scorer sees a sample of a large cluster, and can neither pack it nor find a gang its leaf.
percentageOfNodesToScore: 100
extenders:
  # A scorer on the same host. A static pod cannot resolve a Service's name: for one in the cluster, give its cluster IP.
  - urlPrefix: http://127.0.0.1:9836
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # A step of the scorer's ten is then worth 500 points, which outvotes the scheduler's own spreading.
    weight: 50
    nodeCacheCapable: true
    httpTimeout: 5s
    # While the scorer is down, pods still schedule, without its rules.
    ignorable: true

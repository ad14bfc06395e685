# Build it from the Containerfile, and push it where your nodes can pull it.
# Give each build a tag of its own: an upgrade to the same tag restarts nothing.
image:
  repository: smid
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # [{name: ...}]

# observe: report, and record what would be done. cordon: also take out of service. repair: also drain and repair.
mode: observe

# The text of smid.toml (docs/settings.md). The chart sets mode, host.root and kubernetes.namespace over it.
settings: ""

# A Secret to mount at /etc/smid-secrets, for the settings that name a file.
secret: ""

daemon:
  # Turn it off where smid runs as a systemd service: its permissions and their policy stay.
  enabled: true
  # A daemon runs on each node that has one of these labels, with one of its values ([] is any), and stays once it has
  # seen an accelerator there. With null, it runs on every node.
  acceleratorLabels:
    nvidia.com/gpu.present: ["true"] # the GPU Operator's; set it yourself on a node that has none of these
    feature.node.kubernetes.io/pci-10de.present: ["true"] # Node Feature Discovery's, for NVIDIA
    feature.node.kubernetes.io/pci-0300_10de.present: ["true"]
    feature.node.kubernetes.io/pci-0302_10de.present: ["true"]
    feature.node.kubernetes.io/pci-1200_19e5.present: ["true"] # and for Ascend
    accelerator: [huawei-Ascend910, huawei-Ascend310P]
    cloud.google.com/gke-accelerator: []
    eks.amazonaws.com/instance-gpu-manufacturer: [nvidia]
    karpenter.k8s.aws/instance-gpu-manufacturer: [nvidia]
  # A label that you add here, or an affinity, chooses the nodes instead. Take one that stays when a GPU is lost.
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  priorityClassName: system-node-critical
  maxUnavailable: 10%
  podAnnotations: {}
  # No limits: a throttled or killed daemon watches nothing.
  resources:
    requests: {cpu: 20m, memory: 160Mi}

metrics:
  # Serve them on port 9835 of the node, and tell Prometheus: by the pods' annotations, and by a PodMonitor or GKE's
  # PodMonitoring where the cluster has that kind. [metrics] listen in the settings chooses another address.
  scrape: true
  monitorLabels: {} # kube-prometheus-stack wants {release: ITS_RELEASE}

# A ResourceQuota for the system priority classes, without which GKE admits no pod of smid's. A cluster whose version
# says that it is GKE gets it in any case.
priorityQuota: false

# Confines each daemon to its own node and to smid's own fields.
admissionPolicy: true

# It has no effect until a scheduler is told of it: see deploy/scheduler.
scorer:
  enabled: true
  replicas: 2
  policy: hybrid # or compact, spread
  cpuReserve: 0 # thousandths of a core that pods without a GPU must leave for each free GPU
  clusterIP: "" # fix one for a scheduler on the host's network, which has no cluster DNS
  tlsSecret: "" # a kubernetes.io/tls Secret, to serve HTTPS
  verifyClients: false # against that Secret's ca.crt
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# After `helm uninstall`, a Job takes smid's labels, conditions, taints and Leases away. A faulty node stays cordoned.
cleanup: true

# Build it from the Containerfile, and push it where your nodes can pull it.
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
  # Choose GPU nodes by a label that stays when a GPU is lost, such as the node pool's.
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  priorityClassName: system-node-critical
  maxUnavailable: 10%
  podAnnotations: {}
  # No limits: a throttled or killed daemon watches nothing.
  resources:
    requests: {cpu: 20m, memory: 160Mi}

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

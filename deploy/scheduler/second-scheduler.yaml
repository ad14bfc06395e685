# A kube-scheduler of your own, for clusters whose control plane is managed. Pods choose it with `schedulerName: smid`.
# Set the image's tag to the cluster's version. It expects the scorer behind the Service smid-scorer in namespace smid.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: smid-scheduler
  namespace: smid
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: smid-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: smid-scheduler, namespace: smid}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: smid-scheduler-volumes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: smid-scheduler, namespace: smid}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: smid-scheduler
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: smid-scheduler, namespace: smid}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: smid-scheduler
  namespace: smid
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: false
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: smid
    # kube-scheduler.yaml explains these.
    extenders:
      - urlPrefix: http://smid-scorer.smid.svc:9836
        filterVerb: choose
        preemptVerb: preempt
        nodeCacheCapable: true
        httpTimeout: 200ms
        ignorable: true
      - urlPrefix: http://smid-scorer.smid.svc:9836
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        weight: 50
        nodeCacheCapable: true
        httpTimeout: 700ms
        ignorable: true
        managedResources:
          - name: nvidia.com/gpu
          - name: nvidia.com/gpu.shared
          - name: huawei.com/Ascend910
          - name: huawei.com/npu
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: smid-scheduler
  namespace: smid
spec:
  # There is no election, so two must never run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: smid-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: smid-scheduler}
    spec:
      serviceAccountName: smid-scheduler
      containers:
        - name: kube-scheduler
          image: kube-scheduler:v1.34.1  # put your registry in front, and match your cluster's version
          command: [kube-scheduler, --config=/etc/smid-scheduler/config.yaml, --feature-gates=SchedulerAsyncPreemption=false]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/smid-scheduler, readOnly: true}
      volumes:
        - name: config
          configMap: {name: smid-scheduler}

# Beside NVIDIA's GPU Operator: helm install smid deploy/helm/smid --values deploy/helm/values/gpu-operator.yaml ...
# Give the Operator's own chart ../gpu-operator-tolerations.yaml.
# A node that the Operator is told to leave out gets no driver, and so no daemon.
daemon:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
              - {key: nvidia.com/gpu.deploy.operands, operator: NotIn, values: ["false"]}
          # The Operator's label goes when the last GPU is lost. smid's own counts that one too.
          - matchExpressions:
              - {key: smid.io/gpu.count, operator: Gt, values: ["0"]}
              - {key: nvidia.com/gpu.deploy.operands, operator: NotIn, values: ["false"]}

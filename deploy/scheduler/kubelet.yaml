# Merge into the kubelet's configuration on GPU nodes. The scorer prefers a node whose free GPUs share a NUMA node;
# these settings make the kubelet give the pod those GPUs, and cores beside them.
# To change the CPU policy: drain the node, stop the kubelet, and remove /var/lib/kubelet/cpu_manager_state.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Guaranteed pods that ask for whole CPUs get cores of their own.
cpuManagerPolicy: static
# The static policy needs some CPU kept for the system.
reservedSystemCPUs: "0,1"
# single-numa-node would fail every pod that needs more GPUs than one NUMA node has.
topologyManagerPolicy: best-effort
topologyManagerScope: pod
topologyManagerPolicyOptions:
  prefer-closest-numa-nodes: "true"

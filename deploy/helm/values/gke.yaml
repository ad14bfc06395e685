# GKE Standard: helm install smid deploy/helm/smid --values deploy/helm/values/gke.yaml ...
# GKE labels its GPU nodes, and the image finds its driver in /home/kubernetes/bin/nvidia. Autopilot admits no
# privileged pod.
priorityQuota: true

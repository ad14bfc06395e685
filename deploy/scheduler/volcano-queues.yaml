# An example for 256 GPUs in three levels: organisation, team, project. Jobs go to the projects.
# A queue may borrow up to its capability, and gives back what is above its deserved share when others need it.
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  parent: root
  reclaimable: true
  deserved: {nvidia.com/gpu: 192}
  capability: {nvidia.com/gpu: 256}
  guarantee:
    resource: {nvidia.com/gpu: 32}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: language
spec:
  parent: research
  reclaimable: true
  deserved: {nvidia.com/gpu: 128}
  capability: {nvidia.com/gpu: 256}
  guarantee:
    resource: {nvidia.com/gpu: 32}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: pretraining
spec:
  parent: language
  reclaimable: true
  deserved: {nvidia.com/gpu: 96}
  capability: {nvidia.com/gpu: 256}
  guarantee:
    resource: {nvidia.com/gpu: 32}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: fine-tuning
spec:
  parent: language
  reclaimable: true
  deserved: {nvidia.com/gpu: 32}
  capability: {nvidia.com/gpu: 128}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
spec:
  parent: research
  reclaimable: true
  deserved: {nvidia.com/gpu: 64}
  capability: {nvidia.com/gpu: 128}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: detection
spec:
  parent: vision
  reclaimable: true
  deserved: {nvidia.com/gpu: 64}
  capability: {nvidia.com/gpu: 128}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: product
spec:
  parent: root
  reclaimable: true
  deserved: {nvidia.com/gpu: 64}
  capability: {nvidia.com/gpu: 128}
  guarantee:
    resource: {nvidia.com/gpu: 32}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: serving
spec:
  parent: product
  reclaimable: true
  deserved: {nvidia.com/gpu: 64}
  capability: {nvidia.com/gpu: 128}
  guarantee:
    resource: {nvidia.com/gpu: 32}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: inference
spec:
  parent: serving
  reclaimable: true
  deserved: {nvidia.com/gpu: 64}
  capability: {nvidia.com/gpu: 128}
  guarantee:
    resource: {nvidia.com/gpu: 32}

"""The placement scorer: which node, and which of its GPUs, a pod should get."""

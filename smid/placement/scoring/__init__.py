"""Scores nodes and GPUs for a pod, with no scheduler in sight."""

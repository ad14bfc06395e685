"""Serves the scorer to kube-scheduler and Volcano."""

"""Kubernetes as the scheduler."""

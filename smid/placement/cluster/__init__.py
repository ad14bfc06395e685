"""Follows a Kubernetes cluster's nodes and pods for the scorer."""

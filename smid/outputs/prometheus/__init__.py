"""Serves metrics."""

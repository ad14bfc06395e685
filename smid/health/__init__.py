"""Findings into incidents and verdicts."""

"""Plumbing that knows nothing of GPUs: child processes, deadlines, HTTP, secrets and the settings file."""

"""Follows the running kernel's log."""
